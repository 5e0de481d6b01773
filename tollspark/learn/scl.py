"""Structural correspondence learning (Blitzer, McDonald and Pereira 2006; Blitzer, Dredze and Pereira 2007)."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from tollspark.learn.pivots import choose_pivots, presence
from tollspark.text.product import ColumnIndex, column_counts


class SCL(TransformerMixin, BaseEstimator):
    """Features shared by two collections: terms that predict the same pivots land close together.

    Parameters
    ----------
    n_pivots : how many terms, frequent in both collections, to predict.
    n_components : how many singular vectors of the pivot predictors to keep.
    min_count : the fewest posts of each collection that must hold a pivot.
    penalty : the ridge penalty of the pivot predictors.
    n_steps : conjugate-gradient steps of the one ridge fit that serves all pivots.

    Attributes
    ----------
    pivots_ : (n_pivots,) columns, most informative first.
    columns_ : (d,) the columns that the projection reads.
    components_ : (d, n_components) the projection, scaled so that projected rows have mean square length 1.
    """

    def __init__(
        self, n_pivots: int = 300, n_components: int = 30, min_count: int = 3, penalty: float = 20.0, n_steps: int = 2
    ) -> None:
        self.n_pivots = n_pivots
        self.n_components = n_components
        self.min_count = min_count
        self.penalty = penalty
        self.n_steps = n_steps

    def fit(self, X: sparse.csr_matrix, y: np.ndarray, X_target: sparse.csr_matrix) -> "SCL":
        """X is the source (n, terms) with labels y; X_target is the unlabelled target (u, terms)."""
        X, X_target = sparse.csr_matrix(X), sparse.csr_matrix(X_target)
        both = sparse.vstack([X, X_target], format="csr")
        self.columns_, counts = column_counts(both, self.min_count)
        terms = ColumnIndex.of(self.columns_, X.shape[1]).select(both)
        pivots = choose_pivots(terms[: X.shape[0]], np.asarray(y), terms[X.shape[0] :], self.n_pivots, self.min_count)
        self.pivots_ = self.columns_[pivots]
        if len(pivots) == 0:
            self.components_ = np.zeros((len(self.columns_), 0), np.float32)
            return self
        rarity = np.log((both.shape[0] + 1) / counts).astype(np.float32)
        rarity /= max(rarity.mean(), 1e-6)
        terms.data *= rarity[terms.indices]
        directions = self._directions(terms, pivots)
        spread = np.sqrt((terms @ directions).var(axis=0).sum())
        self.components_ = (directions * rarity[:, None] / max(spread, 1e-12)).astype(np.float32)
        return self

    def transform(self, X: sparse.csr_matrix) -> np.ndarray:
        """(n, n_components)."""
        return ColumnIndex.of(self.columns_, X.shape[1]).select(sparse.csr_matrix(X)) @ self.components_

    def _directions(self, terms: sparse.csr_matrix, pivots: np.ndarray) -> np.ndarray:
        """The projection (d, n_components) in the space of `terms`."""
        predictors = np.maximum(self._fit_predictors(terms, pivots), 0)
        return top_directions(predictors, self.n_components)

    def _fit_predictors(self, terms: sparse.csr_matrix, pivots: np.ndarray) -> np.ndarray:
        held = presence(terms)
        wanted = held[:, pivots].toarray()
        allowed = may_predict(held, pivots, held.T @ wanted)
        wanted -= wanted.mean(axis=0)
        wanted /= wanted.std(axis=0)
        return _masked_ridge(terms, wanted, allowed, self.penalty, self.n_steps)


def may_predict(held: sparse.csr_matrix, pivots: np.ndarray, together: np.ndarray) -> np.ndarray:
    """Which terms may predict which pivots, given how many posts hold each such pair (terms, pivots)."""
    counts = np.bincount(held.indices, minlength=held.shape[1]).astype(np.float32)
    # A term that contains a pivot, or is part of it, never occurs without the other: it would give the answer away.
    return together < np.minimum(counts[:, None], counts[pivots])


def top_directions(matrix: np.ndarray, count: int) -> np.ndarray:
    """The leading left singular vectors of a tall matrix, without those of zero weight."""
    squares, vectors = np.linalg.eigh((matrix.T @ matrix).astype(np.float64))
    best = [index for index in np.argsort(-squares)[:count] if squares[index] > 1e-6 * squares[-1] > 0]
    return matrix @ (vectors[:, best] / np.sqrt(squares[best])).astype(np.float32)


def _masked_ridge(
    rows: sparse.csr_matrix, wanted: np.ndarray, allowed: np.ndarray, penalty: float, n_steps: int
) -> np.ndarray:
    """Ridge regression for all columns of `wanted` at once, each on its own allowed terms."""
    squares = np.bincount(rows.indices, rows.data**2, rows.shape[1])
    scaling = allowed / (squares + penalty).astype(np.float32)[:, None]
    residual = rows.T @ wanted
    direction = scaling * residual
    weights, size = np.zeros_like(direction), np.einsum("ij,ij->j", residual, direction)
    for steps_left in reversed(range(n_steps)):
        predicted = rows @ direction
        predicted -= predicted.mean(axis=0)
        bend = np.einsum("ij,ij->j", predicted, predicted) + penalty * np.einsum("ij,ij->j", direction, direction)
        step = size / np.maximum(bend, 1e-20)
        weights += step * direction
        if not steps_left:
            break
        residual -= step * (rows.T @ predicted + np.float32(penalty) * direction)
        scaled = scaling * residual
        size, last_size = np.einsum("ij,ij->j", residual, scaled), size
        direction = scaled + size / np.maximum(last_size, 1e-20) * direction
    return weights


class SFA(SCL):
    """Spectral feature alignment (Pan et al. 2010): a spectral embedding of the graph between terms and pivots."""

    def _directions(self, terms: sparse.csr_matrix, pivots: np.ndarray) -> np.ndarray:
        held = presence(terms)
        together = (held.T @ held[:, pivots]).toarray()
        together *= may_predict(held, pivots, together)
        together[pivots] = 0
        degrees = np.outer(together.sum(axis=1), together.sum(axis=0))
        return top_directions(together / np.sqrt(np.maximum(degrees, 1)), self.n_components)


class MVPCA(SCL):
    """Multi-view PCA, after Ji et al. (2011): pivots are one view of a post, and the other terms a second.

    The directions are those of the second view that covary most with the first.
    """

    def _directions(self, terms: sparse.csr_matrix, pivots: np.ndarray) -> np.ndarray:
        pivot_view = terms[:, pivots].toarray()
        covariance = terms.T @ (pivot_view - pivot_view.mean(axis=0))
        held = presence(terms)
        covariance *= may_predict(held, pivots, (held.T @ held[:, pivots]).toarray())
        covariance[pivots] = 0
        return top_directions(covariance, self.n_components)


REPRESENTATIONS: dict[str, type[SCL]] = {"scl": SCL, "sfa": SFA, "mvpca": MVPCA}
