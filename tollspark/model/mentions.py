"""What a post says of each theme that it mentions: the sentiment of the clauses round the theme's keywords.

A clause may or may not end at a comma or an "and", so it is cut in both ways, and the log-odds are averaged.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.model.batch import Batch
from tollspark.text.names import clauses_around
from tollspark.text.phrases import Found, spelt, spread


class Mentions(NamedTuple):
    """The post and the theme (n,) of each mention, in that order, and the `clauses` that are to be scored for them."""

    posts: np.ndarray
    themes: np.ndarray
    weights: sparse.csr_matrix
    """(n, clauses). The row of a mention whose clauses are all of its post is empty."""
    clauses: Batch
    owners: np.ndarray
    """The post (clauses,) of each clause."""

    @classmethod
    def of(cls, batch: Batch, found: Found) -> "Mentions":
        """From the keywords that were found in a batch, whose `groups` are their themes."""
        tokens, (starts, ends) = batch.tokens, clauses_around(batch.tokens, found.posts, found.starts, found.ends)
        if batch.subjects and len(found.posts):  # What a post says of a rival's crew, it does not say of ours.
            ours = ~_clauses(batch, found.posts, starts[0], ends[0]).about_rivals()
            found, starts, ends = found.take(ours), starts[:, ours], ends[:, ours]
        pairs, which = np.unique(found.posts << 32 | found.groups, return_inverse=True)
        # In "The crew? Terrible.", the verdict follows. With one theme, it can be about no other.
        is_alone = np.bincount(pairs >> 32, minlength=1)[found.posts] == 1
        starts[1, is_alone], ends[1, is_alone] = (tokens.post_starts[found.posts[is_alone] + end] for end in (0, 1))
        is_part = (ends - starts < np.diff(tokens.post_starts)[found.posts]).any(axis=0)
        read = np.flatnonzero(np.bincount(which, is_part, len(pairs))[which] > 0)
        spans, firsts, clause = np.unique(starts[:, read] << 32 | ends[:, read], return_index=True, return_inverse=True)
        starts, ends, owners = spans >> 32, spans & 2**32 - 1, np.tile(found.posts[read], 2)[firsts]
        mention = np.tile(which[read], 2)
        weights = sparse.csr_matrix(
            (1 / np.bincount(mention, minlength=1)[mention], (mention, clause.ravel())), (len(pairs), len(spans))
        )
        return cls(pairs >> 32, pairs & 2**32 - 1, weights, _clauses(batch, owners, starts, ends), owners)

    def texts(self, batch: Batch) -> dict[tuple[int, int], str]:
        """By post and theme: all that is read for a mention."""
        whole, clauses = batch.texts.take(self.posts).to_pylist(), self.clauses.texts.to_pylist()
        parts = np.split(self.weights.indices, self.weights.indptr[1:-1])
        texts = (" ".join(clauses[one] for one in own) or post for own, post in zip(parts, whole, strict=False))
        return dict(zip(zip(self.posts.tolist(), self.themes.tolist(), strict=True), texts, strict=True))


def _clauses(batch: Batch, owners: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Batch:
    words, cuts = batch.tokens.words[spread(starts, ends)[1]], np.append(0, np.cumsum(ends - starts))
    return batch.standing_for(owners, spelt(batch.tokens, words, cuts))
