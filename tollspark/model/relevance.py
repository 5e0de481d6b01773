"""Which of a target's posts are not about it."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tollspark.core.stored import stored
from tollspark.model.batch import Batch
from tollspark.model.themes import nearest_centroid
from tollspark.text.lexicon import WordTable
from tollspark.text.phrases import Phrases, inflected
from tollspark.text.tokens import Tokens


@stored("wordfilter", "hashes rarity weights intercept")
@dataclass(frozen=True)
class WordFilter:
    """A linear classifier on which words a post uses. The arrays are (words,), in the order of the sorted `hashes`."""

    hashes: np.ndarray
    rarity: np.ndarray
    weights: np.ndarray
    intercept: float

    @functools.cached_property
    def _table(self) -> WordTable:
        return WordTable(self.hashes, self.rarity)

    def marks(self, tokens: Tokens, rows: np.ndarray) -> np.ndarray:
        """Which of these posts (len(rows),) it takes to be off topic."""
        places = self._table.places(tokens)
        return nearest_centroid(*tokens[:2], places, rows, self.rarity, self.weights[:, None])[1] + self.intercept > 0


@stored("relevance", "include exclude keys classifier")
@dataclass(frozen=True)
class Relevance:
    """A label decides first, then a word to `include`, then one to `exclude`, and last the classifier."""

    include: list[str]
    exclude: list[str]
    keys: np.ndarray
    """The sorted text keys of the posts that were labelled irrelevant."""
    classifier: WordFilter | None = None

    @functools.cached_property
    def phrases(self) -> Phrases:
        """The words to include, and those to exclude."""
        return Phrases([form for word in words for form in inflected(word)] for words in (self.include, self.exclude))

    def by_words(self, batch: Batch, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these posts (len(rows),) hold a word to include, also in a handle, and which one to exclude."""
        held = np.zeros((2, len(rows)), bool)
        if self.include or self.exclude:
            found = self.phrases.find(batch.tokens, rows)
            held[found.groups, found.posts] = True
        names = (one.replace(" ", "") for one in self.include)
        if pattern := "|".join(name for name in names if name.isascii() and name.isalnum()):
            handles = pc.match_substring_regex(batch.texts.take(rows), f"@(?:{pattern})", ignore_case=True)
            held[0] |= handles.fill_null(False).to_numpy(zero_copy_only=False)
        return held[0], held[1]

    def off_topic(self, batch: Batch, rows: np.ndarray, has_label: np.ndarray) -> np.ndarray:
        """Marks (len(rows),) these posts. One that `has_label` for its sentiment is on topic."""
        included, excluded = self.by_words(batch, rows)
        if self.classifier:
            excluded |= self.classifier.marks(batch.tokens, rows)
        return np.isin(batch.keys[rows], self.keys) | (excluded & ~included & ~has_label)
