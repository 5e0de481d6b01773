"""A team's own words. A post is read with a plain word in the place of each, so every view obeys and negates it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.batch import Batch
from tollspark.text.phrases import Found, Phrases, spelt, spread

STAND_INS = {"negative": "awful", "neutral": "\u00b7", "positive": "excellent"}
"""Saved models depend on these. No source has an opinion of a middle dot."""


@stored("ownwords", "words")
@dataclass(frozen=True)
class OwnWords:
    """`words` gives each word or phrase one of the keys of STAND_INS."""

    words: dict[str, str]

    @functools.cached_property
    def _phrases(self) -> Phrases:
        return Phrases([word, f"{word.strip()}'s"] for word in self.words)

    def find(self, batch: Batch, rows: np.ndarray) -> Found:
        """Their places in these posts. Of overlapping ones, the first and then the longest counts."""
        found = self._phrases.find(batch.tokens, rows)
        found = found.take(np.lexsort((-found.ends, found.starts, found.posts)))
        ends = (found.posts << 32) + found.ends
        is_free = (found.posts << 32) + found.starts >= np.maximum.accumulate(np.append(0, ends))[:-1]
        return found.take(is_free & (found.ends > found.starts))

    def rewritten(self, batch: Batch, rows: np.ndarray) -> tuple[np.ndarray, Batch | None]:
        """The places among `rows` of the posts that hold one, and those posts as they are to be read."""
        if not len((found := self.find(batch, rows)).posts):
            return found.posts, None
        tokens, places = batch.tokens, np.unique(found.posts)
        words, kinds = tokens.words.copy(), np.array([list(STAND_INS).index(one) for one in self.words.values()])
        words[spread(found.starts, found.ends)[1]] = -1
        words[found.starts] = len(tokens.hashes) + kinds[found.groups]
        posts, own = spread(tokens.post_starts[rows[places]], tokens.post_starts[rows[places] + 1])
        kept = words[own] >= 0
        cuts = np.searchsorted(posts[kept], np.arange(len(places) + 1))
        texts = spelt(tokens, words[own][kept], cuts, list(STAND_INS.values()))
        return places, batch.standing_for(rows[places], texts)

    def spellings(self, batch: Batch) -> dict[str, Iterator[str]]:
        """For each stand-in, what it stands for in turn in the batch's first post."""
        found, names = self.find(batch, np.arange(1)), list(self.words)
        read = [(word, word) for word in batch.tokens.of_post(0)]
        for group, start, end in zip(found.groups[::-1], found.starts[::-1], found.ends[::-1], strict=True):
            read[start:end] = [(STAND_INS[self.words[names[group]]], f"{names[group]} (your word)")]
        return {one: iter([shown for word, shown in read if word == one]) for one in STAND_INS.values()}
