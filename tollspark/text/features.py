"""The feature space."""

import numpy as np

from tollspark.text.tokens import Texts, post_keys, tokenize


def text_keys(texts: Texts) -> np.ndarray:
    """A hash of each normalised text: copies that differ in case, links, handles or `RT @handle:` share it."""
    tokens = tokenize(texts)
    return post_keys(tokens.post_starts, tokens.words, tokens.hashes)
