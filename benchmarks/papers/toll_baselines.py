"""The methods that the TOLL paper compares itself with, all with a linear kernel."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.stats import rankdata
from sklearn.svm import LinearSVC

from tollspark.learn.logistic import to_ranks, to_signs
from tollspark.learn.multiple_kernels import solve_kernels

SVM_COST = 10.0
TCA_COMPONENTS = 50


class OrdinalSVM:
    """One weight vector and K-1 thresholds. With two classes it is a plain linear SVM."""

    def __init__(self, rows: Any, ranks: np.ndarray, n_classes: int, weights: np.ndarray | None = None) -> None:
        n_thresholds = n_classes - 1
        which = sparse.kron(sparse.identity(n_thresholds), np.ones((len(ranks), 1)))
        extended = sparse.hstack([sparse.vstack([sparse.csr_matrix(rows)] * n_thresholds), which], format="csr")
        svm = LinearSVC(C=SVM_COST, fit_intercept=False, dual=False, tol=1e-3)
        svm.fit(
            extended, to_signs(ranks, n_classes).T.ravel(), None if weights is None else np.tile(weights, n_thresholds)
        )
        self.direction, self.offsets = np.split(svm.coef_[0], [-n_thresholds])

    def scores(self, rows: Any) -> np.ndarray:
        return rows @ self.direction

    def predict(self, rows: Any) -> np.ndarray:
        return to_ranks(self.scores(rows)[:, None] + self.offsets)


def equal_classes(scores: np.ndarray, n_classes: int) -> np.ndarray:
    """Cut a ranking into classes of one size."""
    return (rankdata(scores, "ordinal").astype(int) - 1) * n_classes // len(scores)


def dense_equivalent(rows: sparse.csr_matrix) -> np.ndarray:
    """(n, n) rows with the same inner products, for code that cannot take wide sparse ones."""
    gram = (rows @ rows.T).toarray().astype(np.float64)
    return linalg.cholesky(gram + 1e-5 * np.eye(len(gram)), lower=True)


def _domains(n_posts: int, n_source: int) -> np.ndarray:
    return np.where(np.arange(n_posts) < n_source, 1, -1)


def kmm_weights(both: np.ndarray, n_source: int) -> np.ndarray:
    """Kernel mean matching (Huang et al. 2007). `both` holds the source's rows, then the target's."""
    from skada import KMMReweightAdapter

    adapter = KMMReweightAdapter(kernel="linear")
    weights = np.maximum(adapter.fit(both, sample_domain=_domains(len(both), n_source)).source_weights_, 0)
    return weights / weights.mean()


def transfer_components(both: np.ndarray, n_source: int) -> np.ndarray:
    """Transfer component analysis (Pan et al. 2011): the rows of `both`, centred and of mean square length 1."""
    from skada import TransferComponentAnalysisAdapter

    adapter = TransferComponentAnalysisAdapter(kernel="linear", n_components=TCA_COMPONENTS)
    projected = adapter.fit_transform(both, sample_domain=_domains(len(both), n_source))
    return (projected - projected.mean(axis=0)) / np.sqrt(projected.var(axis=0).sum())


def lg_mmc(rows: sparse.csr_matrix, band: float, cost: float, max_rounds: int = 12) -> np.ndarray:
    """Label-generating maximum margin clustering (Li et al. 2009): two clusters, found without any label.

    It is TOLL's problem over all labellings within the band, and so shares TOLL's multiple-kernel solver.
    """
    points = dense_equivalent(rows)
    points -= points.mean(axis=0)
    n_posts, gram, centred = len(points), points @ points.T, sparse.csr_matrix(points)
    alpha, signs, weights = np.full((n_posts, 1), 1 / n_posts), np.zeros((n_posts, 1, 0)), np.zeros(0)
    value = 0.0
    for _ in range(max_rounds):
        labels, violation = _violated_labelling(gram * (alpha @ alpha.T), band)
        if violation <= 1.01 * value:
            break
        signs = np.dstack([signs, labels[:, None]])
        weights = np.append(weights * len(weights), 1) / (len(weights) + 1)
        solution = solve_kernels(centred, signs, weights, alpha, cost / n_posts, 0.01, 5)
        weights, alpha, value = solution.weights, solution.alpha, solution.value
    return (np.linalg.svd(signs[:, 0] * np.sqrt(weights), full_matrices=False)[0][:, 0] > 0).astype(int)


def _violated_labelling(matrix: np.ndarray, band: float) -> tuple[np.ndarray, float]:
    """A local maximum of yᵀMy, climbed to from M's top eigenvector.

    Li et al. sort the posts by a single feature, which says nothing of most posts when the features are words.
    """
    n_posts = len(matrix)
    least = int(np.ceil((1 - band) * n_posts / 2))
    scores = linalg.eigh(matrix, subset_by_index=[n_posts - 1] * 2)[1][:, 0]
    for _ in range(20):
        n_below = np.clip(np.sum(scores < 0), least, n_posts - least)
        labels = np.where(rankdata(scores, "ordinal") > n_below, 1.0, -1.0)
        scores = matrix @ labels
    return labels, float(labels @ scores)
