"""A batch of posts, read once for any number of models."""

import copy
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from tollspark.core.subjects import keys_with_subjects, split_rivals, with_rivals
from tollspark.encoder.checkpoint import Checkpoint
from tollspark.encoder.runtime import with_subjects
from tollspark.model.linear import Pooled, meaningful
from tollspark.text.features import FEATURE_VERSION, Reading, keys_of, read
from tollspark.text.language import PostLanguages
from tollspark.text.names import placeholders, with_placeholders
from tollspark.text.product import holds_marked
from tollspark.text.strings import Texts, as_arrow
from tollspark.text.tokens import tokenize

STATUSES = ("ok", "no_known_words", "unsupported_language", "off_topic")
OK, NO_KNOWN_WORDS, UNSUPPORTED_LANGUAGE, OFF_TOPIC = range(4)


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
        self.texts, (self.subjects, self._rivals) = as_arrow(texts), split_rivals(subjects)
        self.tokens = tokenize(self.texts)
        self.keys = keys_with_subjects(keys_of(self.tokens), subjects)
        self.languages = PostLanguages.of(self.tokens, stated_languages)
        self.names: Texts | None = None
        self._readings: dict[int, Reading] = {}
        self._seen: dict[int, tuple[Pooled, np.ndarray, np.ndarray]] = {}

    def masking(self, names: str | Texts) -> "Batch":
        """The same posts, in which these names count for nothing. They are given for all posts, or for each."""
        masked = copy.copy(self)
        masked.names = [names] * len(self.keys) if isinstance(names, str) else names
        masked._readings, masked._seen = {}, {}
        return masked

    def standing_for(self, rows: np.ndarray, texts: pa.Array) -> "Batch":
        """Other texts, which keep the language, the subjects and the masked names of these posts."""
        batch, (codes, detected, stated) = Batch(texts), self.languages
        batch.languages = PostLanguages(codes, detected[rows], stated[rows])
        batch.names = None if self.names is None else as_arrow(self.names).take(rows)
        batch.subjects, batch._rivals = (own and [own[row] for row in rows] for own in (self.subjects, self._rivals))
        return batch

    def about_rivals(self) -> np.ndarray:
        """Which posts (n,) name one of their other subjects, and not their own."""
        tokens = with_placeholders(self.tokens, self.subjects, self._rivals)
        own, other = (holds_marked(*tokens[:2], tokens.hashes == one) for one in placeholders().hashes[:2])
        return other & ~own

    def reading(self, version: int = FEATURE_VERSION) -> Reading:
        """The posts' features in one version of the feature space."""
        if version not in self._readings:
            self._readings[version] = read(self.tokens, version, self.subjects, with_rivals(self.names, self._rivals))
        return self._readings[version]

    def against(self, pooled: Pooled) -> tuple[np.ndarray, np.ndarray]:
        """Every post's status (n,) and pooled log-odds (n, K). Many targets share one pooled classifier."""
        if id(pooled) not in self._seen:
            tokens = (reading := self.reading(pooled.feature_version)).tokens
            unknown = ~holds_marked(tokens.post_starts, tokens.words, pooled.knows(tokens))
            status = np.where(self.languages.outside(pooled.languages), UNSUPPORTED_LANGUAGE, unknown * NO_KNOWN_WORDS)
            self._seen[id(pooled)] = pooled, status, pooled.linear.apply(reading, np.arange(tokens.n_posts), self.keys)
        return self._seen[id(pooled)][1:]

    def only_in(self, languages: Sequence[str], pooled: Pooled) -> np.ndarray:
        """Which posts (n,) are in one of these languages, and in none that the sources have."""
        unsupported = self.against(pooled)[0] == UNSUPPORTED_LANGUAGE
        return unsupported & ~self.languages.outside([*pooled.languages, *languages])

    def known_word_share(self, pooled: Pooled) -> float:
        """The share of the batch's words that the sources or the lexicon have."""
        tokens = self.reading(pooled.feature_version).tokens
        words = meaningful(tokens)[tokens.words]
        return float(pooled.knows(tokens)[tokens.words][words].mean()) if words.any() else 0.0

    def read(self, spec: Spec, rows: np.ndarray) -> np.ndarray:
        """A pretrained model's output (len(rows), d) for these rows. It reads equal texts once."""
        subjects = None if self.subjects is None else [self.subjects[row] for row in rows]
        texts = with_subjects(self.texts.take(rows).to_pylist(), subjects)
        distinct, which = np.unique(np.array(texts, object), return_inverse=True)
        return spec.read(distinct.tolist())[which]
