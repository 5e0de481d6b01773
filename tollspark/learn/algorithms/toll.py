"""Transfer ordinal label learning (Seah, Tsang and Ong 2013)."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from tollspark.learn.algorithms.candidates import Candidate, LabelSpace
from tollspark.learn.algorithms.multiple_kernels import solve_kernels
from tollspark.learn.algorithms.ordinal import to_ranks
from tollspark.text.columns import ColumnIndex, column_counts


class TOLL(BaseEstimator):
    """Labels a target by the mix of its members' rankings that separates it with the widest margin.

    The margin cannot tell a ranking from its reverse, so check each member's sign first.

    Parameters
    ----------
    n_classes : K, the length of the ordered scale.
    shares : the class shares that candidates are centred on; equal by default.
    band : class sizes may be (1 ± band) times those shares: the paper's β.
    cost : c > 1; each α is at most c / (u (K-1)).
    max_rounds : the most cutting planes.
    tolerance : relative violation at which the cutting planes and the solver stop.
    max_steps : the most updates of d for each cutting plane.

    Attributes
    ----------
    labels_ : (u,) label ranks, from 0.
    member_weights_ : (members,) each member's d, summed over its candidates.
    candidates_, weights_ : the active candidates and their d.
    objective_ : the value of the paper's min-max problem.
    converged_ : whether it stopped because no candidate was violated.
    """

    def __init__(
        self,
        n_classes: int = 2,
        shares: np.ndarray | None = None,
        band: float = 0.4,
        cost: float = 2.0,
        max_rounds: int = 12,
        tolerance: float = 0.01,
        max_steps: int = 5,
    ) -> None:
        self.n_classes = n_classes
        self.shares = shares
        self.band = band
        self.cost = cost
        self.max_rounds = max_rounds
        self.tolerance = tolerance
        self.max_steps = max_steps

    def fit(self, X: sparse.csr_matrix, scores: np.ndarray, known: np.ndarray | None = None) -> "TOLL":
        """X is the target (u, d). `scores` (members, u) rank its posts. `known` (u,) holds label ranks, or NaN."""
        X, scores = sparse.csr_matrix(X), np.atleast_2d(scores)
        known = np.full(X.shape[0], np.nan) if known is None else np.asarray(known, float)
        if self.cost <= 1:
            raise ValueError("cost must be above 1, or no α sums to one.")
        if not scores.shape[1] == len(known) == X.shape[0] > 0:
            raise ValueError("X, scores and known must describe the same posts, and at least one.")
        if not np.isin(known[~np.isnan(known)], np.arange(self.n_classes)).all():
            raise ValueError("known must hold label ranks from 0 to n_classes - 1, or NaN.")
        shares = np.ones(self.n_classes) if self.shares is None else np.asarray(self.shares, float)
        if shares.shape != (self.n_classes,) or shares.min() < 0 or not shares.sum() > 0:
            raise ValueError("shares must hold a number for each class, none negative and not all zero.")
        rows = ColumnIndex.of(column_counts(X)[0], X.shape[1]).select(X)
        space = LabelSpace(scores, shares / shares.sum(), self.band, known)

        signs = self._cut_planes(rows, space)
        members = [candidate.member for candidate in self.candidates_]
        self.member_weights_ = np.bincount(members, self.weights_, len(scores))
        self.labels_ = to_ranks(_recover(signs[:, 0], self.weights_) if self.n_classes == 2 else signs @ self.weights_)
        self._bounds = np.array([_bounds(scores, space, candidate) for candidate in self.candidates_])
        return self

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """The d-weighted vote for other posts, given the same members' scores (members, n)."""
        members = [candidate.member for candidate in self.candidates_]
        passes = np.atleast_2d(scores)[members][:, :, None] >= self._bounds[:, None, :]
        return to_ranks(np.tensordot(self.weights_, 2.0 * passes - 1, axes=1))

    def _cut_planes(self, rows: sparse.csr_matrix, space: LabelSpace) -> np.ndarray:
        size = rows.shape[0] * (self.n_classes - 1)
        alpha = np.full((rows.shape[0], self.n_classes - 1), 1 / size)
        self.candidates_: list[Candidate] = []
        signs, weights, value = np.zeros((*alpha.shape, 0), np.float32), np.zeros(0), -np.inf
        self.converged_ = False
        for _ in range(self.max_rounds):
            candidate, violation = space.most_violated(rows, alpha)
            if violation <= value * (1 + self.tolerance):
                self.converged_ = True
                break
            if candidate not in self.candidates_:
                self.candidates_.append(candidate)
                signs = np.dstack([signs, space.signs(candidate).astype(np.float32)])
                # A weight of zero would stay zero.
                weights = np.append(weights * len(weights), 1) / (len(weights) + 1)
            solution = solve_kernels(rows, signs, weights, alpha, self.cost / size, self.tolerance, self.max_steps)
            weights, alpha, value = solution.weights, solution.alpha, solution.value
        self.weights_, self.objective_ = weights, -value / 2
        return signs


def _recover(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The top eigenvector of Σ d_t y_t y_tᵀ, turned to agree with the members, as (u, 1)."""
    scaled = signs * np.sqrt(weights)
    vector = scaled @ np.linalg.eigh(scaled.T @ scaled)[1][:, -1]
    return (vector if vector @ (signs @ weights) >= 0 else -vector)[:, None]


def _bounds(scores: np.ndarray, space: LabelSpace, candidate: Candidate) -> np.ndarray:
    """The lowest score above each of the candidate's cuts."""
    ranked = scores[candidate.member, space.rankings[candidate.member]]
    return np.append(ranked, np.inf)[list(candidate.cuts)]
