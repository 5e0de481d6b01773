"""The pooled classifier as it is stored. Scoring imports this, and so none of what training needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.linear import Linear
from tollspark.text.lexicon import WordTable, valence_table
from tollspark.text.tokens import WORD, Tokens


@stored("pooled", "linear class_mix vocabulary languages common_columns common_shares feature_version")
@dataclass(frozen=True)
class Pooled:
    """The classifier on all sources, and what else a target's model needs to know about them."""

    linear: Linear
    class_mix: np.ndarray
    vocabulary: np.ndarray
    """Sorted hashes of the words that the sources use."""
    languages: list[str]
    common_columns: np.ndarray
    common_shares: np.ndarray
    """The share of source posts that hold each of `common_columns`; all other columns are rare."""
    feature_version: int = 1

    def knows(self, tokens: Tokens) -> np.ndarray:
        """For each distinct word, whether the sources or the lexicon have it."""
        return self._words.look_up(tokens) | (valence_table(self.feature_version).look_up(tokens) != 0)

    @cached_property
    def _words(self) -> WordTable:
        return WordTable(self.vocabulary, np.ones(len(self.vocabulary), bool))


def meaningful(tokens: Tokens) -> np.ndarray:
    """For each distinct word, whether it is more than a link, a handle or plain punctuation."""
    return (tokens.kinds == WORD) | (tokens.spellings[tokens.spelling_starts[:-1]] >= 0x2100)
