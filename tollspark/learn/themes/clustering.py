"""Clustering short posts by subject.

Two posts on one subject seldom share a word. So terms first get vectors from the terms that they occur with (positive
pointwise mutual information, reduced by SVD), and k-means clusters the posts' sums of those.
"""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

_DIMENSIONS, _STARTS = 60, 3
# How much a term counts for a theme through its vector, beside its own use in the theme's posts.
_BY_VECTOR = 0.1
_ENCODER_WEIGHT = 0.7


def cluster(
    posts: sparse.csr_matrix, count: int, seed: int, vectors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster posts (n, terms), whose rows have length 1, with an encoder's `vectors` (n, d) if there are some.

    Gives two arrays (terms, count): each cluster's mean post, and the centroids by which any post is assigned.
    """
    term_vectors = _term_vectors(posts.sign(), seed)
    points = normalize(posts @ term_vectors)
    points = joined = normalize(points - points.mean(axis=0))
    if vectors is not None:
        # Whitened, since in a tuned encoder the few directions of sentiment outweigh all others.
        axes = randomized_svd(vectors - vectors.mean(axis=0), _DIMENSIONS // 2, random_state=seed)[0]
        joined = np.hstack([points, _ENCODER_WEIGHT * normalize(axes)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Empty clusters are dropped later.
        labels = KMeans(count, n_init=_STARTS, random_state=seed).fit(joined.astype(np.float32)).labels_
    members = (labels[:, None] == np.arange(count)).astype(np.float32)
    means = normalize(posts.T @ members, axis=0)
    return means, means + _BY_VECTOR * term_vectors @ normalize(points.T @ members, axis=0)


def _term_vectors(posts: sparse.csr_matrix, seed: int) -> np.ndarray:
    together = (posts.T @ posts).toarray()
    counts = together.diagonal().copy()
    np.fill_diagonal(together, 0)
    totals = together.sum(axis=1)
    expected = np.outer(totals, totals / max(totals.sum(), 1))
    information = np.maximum(np.log((together + 0.5) / (expected + 0.5)), 0) * counts**0.25
    # Without its own count, a term that always stands alone would have no vector.
    np.fill_diagonal(information, counts**0.25)
    axes, sizes, _ = randomized_svd(information, _DIMENSIONS, n_iter=3, random_state=seed)
    return normalize(axes * sizes**0.75)
