"""Pivots: the words and word pairs that two collections both use often."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from tollspark.text.features import FIRST_PAIR, FIRST_WORD, N_FEATURES
from tollspark.text.product import ColumnIndex, column_counts


def block_of(rows: sparse.csr_matrix, first: int, last: int) -> sparse.csr_matrix:
    """The entries in a range of columns, which keep their numbers."""
    inside = np.flatnonzero((rows.indices >= first) & (rows.indices < last))
    parts = rows.data[inside], rows.indices[inside], np.searchsorted(inside, rows.indptr)
    return sparse.csr_matrix(parts, shape=rows.shape)


def terms_of(rows: sparse.csr_matrix) -> sparse.csr_matrix:
    """Words and word pairs only."""
    return block_of(rows, FIRST_WORD, N_FEATURES)


def words_of(rows: sparse.csr_matrix) -> sparse.csr_matrix:
    """The entries of rows (n, N_FEATURES) that stand for single words."""
    return block_of(rows, FIRST_WORD, FIRST_PAIR)


def presence(rows: sparse.csr_matrix) -> sparse.csr_matrix:
    """The same rows with 1 for every entry."""
    parts = np.ones(rows.nnz, np.float32), rows.indices.copy(), rows.indptr.copy()
    return sparse.csr_matrix(parts, shape=rows.shape)


def class_counts(rows: sparse.csr_matrix, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """(columns, K): how many posts of each class hold each column."""
    held = sparse.csr_matrix((np.ones(rows.nnz, np.float32), rows.indices, rows.indptr), shape=rows.shape)
    return held.T @ np.eye(n_classes, dtype=np.float32)[labels]


@dataclass(frozen=True)
class PivotStatistics:
    """One collection's frequent terms: how many posts hold each, in all (d,) and per class (d, K)."""

    n_posts: int
    terms: np.ndarray
    counts: np.ndarray
    counts_by_class: np.ndarray

    @classmethod
    def of(
        cls, terms: sparse.csr_matrix, labels: np.ndarray | None = None, n_classes: int = 0, min_count: int = 2
    ) -> "PivotStatistics":
        """Count the terms that `min_count` posts of (n, terms) hold. With label ranks (n,), also by class."""
        columns, counts = column_counts(terms, min_count)
        by_class = np.zeros((len(columns), 0), np.float32)
        if labels is not None:
            by_class = class_counts(ColumnIndex.of(columns, terms.shape[1]).select(terms), labels, n_classes)
        return cls(terms.shape[0], columns, counts, by_class)

    def most_frequent(self, count: int) -> "PivotStatistics":
        """The statistics of only the `count` most frequent terms."""
        kept = np.sort(np.argsort(-self.counts, kind="stable")[:count])
        return PivotStatistics(self.n_posts, self.terms[kept], self.counts[kept], self.counts_by_class[kept])

    def frequent_with(self, other: "PivotStatistics", count: int) -> np.ndarray:
        """The terms most frequent in both collections. It needs no labels."""
        shared, mine, theirs = np.intersect1d(self.terms, other.terms, assume_unique=True, return_indices=True)
        frequency = np.minimum(self.counts[mine] / self.n_posts, other.counts[theirs] / other.n_posts)
        return shared[np.argsort(-frequency, kind="stable")[:count]]


def mutual_information(counts_by_class: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Between holding each term and the label, in nats."""
    joint = np.stack([counts_by_class, class_sizes - counts_by_class], axis=1) / class_sizes.sum()
    independent = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
    return (xlogy(joint, joint) - xlogy(joint, independent)).sum(axis=(1, 2))


def choose_pivots(
    source: sparse.csr_matrix, labels: np.ndarray, target: sparse.csr_matrix, count: int, min_count: int
) -> np.ndarray:
    """Columns that both collections use, by their mutual information with the source's label."""
    classes, ranks = np.unique(labels, return_inverse=True)
    by_class = class_counts(source, ranks, len(classes))
    in_source, in_target = by_class.sum(axis=1), np.bincount(target.indices, minlength=target.shape[1])
    # A term in every post has no variance to predict.
    varies = in_source + in_target < source.shape[0] + target.shape[0]
    candidates = np.flatnonzero((np.minimum(in_source, in_target) >= min_count) & varies)
    information = mutual_information(by_class[candidates], np.bincount(ranks))
    return candidates[np.argsort(-information, kind="stable")[:count]]
