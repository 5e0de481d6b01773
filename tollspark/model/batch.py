"""A batch of posts, read once for any number of models."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from tollspark.core.subjects import keys_with_subjects
from tollspark.encoder.checkpoint import Checkpoint
from tollspark.model.pooled import Pooled, meaningful
from tollspark.text.features import keys_of, read
from tollspark.text.language import PostLanguages
from tollspark.text.product import holds_marked
from tollspark.text.tokens import Texts, as_arrow, tokenize

STATUSES = ("ok", "no_known_words", "unsupported_language")
OK, NO_KNOWN_WORDS, UNSUPPORTED_LANGUAGE = range(3)


class Spec(Protocol):
    """A pretrained model, with all that its output depends on."""

    @property
    def checkpoint(self) -> Checkpoint:
        """Its files."""

    @property
    def identity(self) -> str:
        """Equal for specs that give the same output."""

    def read(self, texts: Sequence[str]) -> np.ndarray:
        """A row of numbers per text."""


class Batch:
    """The tokens, text keys (n,) and languages of some texts. `stated_languages` is what their file said."""

    def __init__(
        self, texts: Texts, stated_languages: pa.Array | None = None, subjects: Sequence[str] | None = None
    ) -> None:
        self.texts, self.subjects = as_arrow(texts), subjects
        self.tokens = tokenize(self.texts)
        self.reading, self.keys = read(self.tokens), keys_with_subjects(keys_of(self.tokens), subjects)
        self.languages = PostLanguages.of(self.tokens, stated_languages)
        self._seen: dict[int, tuple[Pooled, np.ndarray, np.ndarray]] = {}

    def against(self, pooled: Pooled) -> tuple[np.ndarray, np.ndarray]:
        """Every post's status (n,) and pooled log-odds (n, K). Many targets share one pooled classifier."""
        if id(pooled) not in self._seen:
            tokens = self.tokens
            unknown = ~holds_marked(tokens.post_starts, tokens.words, pooled.knows(tokens))
            status = np.where(self.languages.outside(pooled.languages), UNSUPPORTED_LANGUAGE, unknown * NO_KNOWN_WORDS)
            log_odds = pooled.linear.apply(self.reading, np.arange(tokens.n_posts), self.keys)
            self._seen[id(pooled)] = pooled, status, log_odds
        return self._seen[id(pooled)][1:]

    def only_in(self, languages: Sequence[str], pooled: Pooled) -> np.ndarray:
        """Which posts (n,) are in one of these languages, and in none that the sources have."""
        unsupported = self.against(pooled)[0] == UNSUPPORTED_LANGUAGE
        return unsupported & ~self.languages.outside([*pooled.languages, *languages])

    def known_word_share(self, pooled: Pooled) -> float:
        """The share of the batch's words that the sources or the lexicon have."""
        words = meaningful(self.tokens)[self.tokens.words]
        return float(pooled.knows(self.tokens)[self.tokens.words][words].mean()) if words.any() else 0.0

    def read(self, spec: Spec, rows: np.ndarray) -> np.ndarray:
        """A pretrained model's output (len(rows), d) for these rows. It reads equal texts once."""
        distinct, which = np.unique(np.array(self.texts.take(rows).to_pylist(), object), return_inverse=True)
        return spec.read(distinct.tolist())[which]
