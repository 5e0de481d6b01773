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
        tokens, (pairs, which) = batch.tokens, np.unique(found.posts << 32 | found.groups, return_inverse=True)
        starts, ends = clauses_around(tokens, found.posts, found.starts, found.ends)
        is_part = (ends - starts < np.diff(tokens.post_starts)[found.posts]).any(axis=0)
        read = np.flatnonzero(np.bincount(which, is_part, len(pairs))[which] > 0)
        spans, firsts, clause = np.unique(starts[:, read] << 32 | ends[:, read], return_index=True, return_inverse=True)
        starts, ends, owners = spans >> 32, spans & 2**32 - 1, np.tile(found.posts[read], 2)[firsts]
        mention = np.tile(which[read], 2)
        weights = sparse.csr_matrix(
            (1 / np.bincount(mention, minlength=1)[mention], (mention, clause.ravel())), (len(pairs), len(spans))
        )
        texts = spelt(tokens, tokens.words[spread(starts, ends)[1]], np.append(0, np.cumsum(ends - starts)))
        return cls(pairs >> 32, pairs & 2**32 - 1, weights, batch.standing_for(owners, texts), owners)

    def texts(self, batch: Batch) -> dict[tuple[int, int], str]:
        """By post and theme: all that is read for a mention."""
        whole, clauses = batch.texts.take(self.posts).to_pylist(), self.clauses.texts.to_pylist()
        parts = np.split(self.weights.indices, self.weights.indptr[1:-1])
        texts = (" ".join(clauses[one] for one in own) or post for own, post in zip(parts, whole, strict=False))
        return dict(zip(zip(self.posts.tolist(), self.themes.tolist(), strict=True), texts, strict=True))
