"""Which of a target's posts are not about it."""

import functools
from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.batch import Batch
from tollspark.model.linear import Linear
from tollspark.text.phrases import Phrases, inflected, spelt, spread


@stored("relevance", "include exclude keys feature_version linear")
@dataclass(frozen=True)
class Relevance:
    """A label decides first, then a word to `include`, then one to `exclude`, and last the classifier."""

    include: list[str]
    exclude: list[str]
    keys: np.ndarray
    """The sorted text keys of the posts that were labelled irrelevant."""
    feature_version: int
    linear: Linear | None = None
    """Its one output is positive for an off-topic post."""

    @functools.cached_property
    def _phrases(self) -> Phrases:
        return Phrases([form for word in words for form in inflected(word)] for words in (self.include, self.exclude))

    def by_words(self, batch: Batch, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these posts (len(rows),) hold a word to include, and which one to exclude."""
        held = np.zeros((2, len(rows)), bool)
        if self.include or self.exclude:
            found = self._phrases.find(batch.tokens, rows)
            held[found.groups, found.posts] = True
        return held[0], held[1]

    def without_words(self, batch: Batch) -> Batch:
        """The same posts, less the words to include or exclude."""
        tokens, rows = batch.tokens, np.arange(len(batch.keys))
        found, kept = self._phrases.find(tokens, rows), np.ones(len(tokens.words), bool)
        kept[spread(found.starts, found.ends)[1]] = False
        cuts = np.append(0, np.cumsum(kept))[tokens.post_starts]
        return batch.standing_for(rows, spelt(tokens, tokens.words[kept], cuts), with_subjects=True)

    def off_topic(self, batch: Batch, rows: np.ndarray, has_label: np.ndarray) -> np.ndarray:
        """Marks (len(rows),) these posts. One that `has_label` for its sentiment is on topic."""
        included, excluded = self.by_words(batch, rows)
        if self.linear:
            excluded |= self.linear.apply(batch.reading(self.feature_version), rows, batch.keys[rows])[:, 0] > 0
        return np.isin(batch.keys[rows], self.keys) | (excluded & ~included & ~has_label)
