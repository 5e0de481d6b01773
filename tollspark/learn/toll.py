"""Transfer ordinal label learning (Seah, Tsang and Ong 2013)."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from tollspark.learn.logistic import to_ranks, to_signs
from tollspark.learn.multiple_kernels import solve_kernels
from tollspark.text.compiled import compiled
from tollspark.text.product import ColumnIndex, column_counts, csr_arrays

# Up to these sizes the search is exact; past them, time and memory stay linear in the number of posts.
_GRID, _MAX_ENUMERATED = 16, 5000


class Candidate(NamedTuple):
    """One labelling of the target: a member's ranking, and where it is cut."""

    member: int
    cuts: tuple[int, ...]
    """For each threshold, how many of the ranked posts fall below it."""


class LabelSpace:
    """`scores` is (members, u). `known` (u,) holds label ranks, or NaN: known labels are fixed in every candidate."""

    def __init__(self, scores: np.ndarray, shares: np.ndarray, band: float, known: np.ndarray) -> None:
        self.n_classes = len(shares)
        free = np.flatnonzero(np.isnan(known))
        self.rankings = free[np.argsort(scores[:, free], axis=1, kind="stable")]
        self._fixed = np.where(np.isnan(known)[:, None], 0.0, to_signs(known, self.n_classes))
        self._n_free = size = len(free)

        centre = np.round(np.cumsum(shares) * size).astype(int)
        sizes = np.diff(centre, prepend=0)
        self._least = np.minimum(np.ceil((1 - band) * shares * size - 1e-9), sizes)
        self._most = np.maximum(np.floor((1 + band) * shares * size + 1e-9), sizes)
        low = np.maximum(np.cumsum(self._least), size - self._most.sum() + np.cumsum(self._most))
        high = np.minimum(np.cumsum(self._most), size - self._least.sum() + np.cumsum(self._least))
        grids = [
            np.union1d(np.linspace(low[k], high[k], _GRID).round(), [centre[k]]).astype(np.int64)
            for k in range(self.n_classes - 1)
        ]
        # A "point" is one grid position of one threshold; a choice of cuts is one point per threshold.
        self._positions = np.concatenate(grids)
        self._thresholds = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        self._points = [np.flatnonzero(self._thresholds == k) for k in range(len(grids))]
        self._centre = np.flatnonzero(self._positions == centre[self._thresholds])
        self._all_choices = None
        if math.prod(map(len, grids)) <= _MAX_ENUMERATED:
            self._all_choices = self._allowed(np.array(list(itertools.product(*self._points))))

    def signs(self, candidate: Candidate) -> np.ndarray:
        """The candidate's label vector, (u, K-1)."""
        signs = self._fixed.copy()
        places = np.arange(self._n_free)[:, None]
        signs[self.rankings[candidate.member]] = np.where(places >= np.array(candidate.cuts), 1.0, -1.0)
        return signs

    def most_violated(self, rows: sparse.csr_matrix, alpha: np.ndarray) -> tuple[Candidate, float]:
        """The candidate with the largest αᵀ(G ∘ yyᵀ)α, and that value."""
        best = Candidate(0, ()), -np.inf
        all_above = alpha * np.where(self._fixed == 0, 1, self._fixed)
        sums, totals = np.ascontiguousarray((rows.T @ all_above).T), all_above.sum(axis=0)
        arrays = csr_arrays(rows)
        for member, ranking in enumerate(self.rankings):
            vectors, balance = _cut_vectors(*arrays, alpha, ranking, self._positions, self._thresholds, sums, totals)
            choice, value = self._best_choice(vectors @ vectors.T + np.diag(balance**2))
            if value > best[1]:
                best = Candidate(member, tuple(self._positions[choice].tolist())), value
        return best

    def _allowed(self, choices: np.ndarray) -> np.ndarray:
        sizes = np.diff(self._positions[choices], prepend=0, append=self._n_free, axis=1)
        return choices[((sizes >= self._least) & (sizes <= self._most)).all(axis=1)]

    def _best_choice(self, products: np.ndarray) -> tuple[np.ndarray, float]:
        def best_of(choices: np.ndarray) -> tuple[np.ndarray, float]:
            values = products[choices[:, :, None], choices[:, None, :]].sum(axis=(1, 2))
            return choices[values.argmax()], float(values.max())

        if self._all_choices is not None:
            return best_of(self._all_choices)
        choice, value = best_of(self._centre[None])
        while True:
            before = value
            for threshold, points in enumerate(self._points):
                moves = np.tile(choice, (len(points), 1))
                moves[:, threshold] = points
                choice, value = best_of(self._allowed(moves))
            if value <= before:
                return choice, value


@compiled
def _cut_vectors(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    alpha: np.ndarray,
    ranking: np.ndarray,
    positions: np.ndarray,
    thresholds: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, Σ α y x and Σ α y over its threshold, found by moving posts below the cut one by one."""
    vectors, balance = np.empty((len(positions), sums.shape[1])), np.empty(len(positions))
    moved = 0
    for point in range(len(positions)):
        k = thresholds[point]
        if point == 0 or thresholds[point - 1] != k:
            previous, balance[point], moved = sums[k], totals[k], 0
        else:
            previous, balance[point] = vectors[point - 1], balance[point - 1]
        for column in range(len(previous)):
            vectors[point, column] = previous[column]
        for post in ranking[moved : positions[point]]:
            balance[point] -= 2 * alpha[post, k]
            for entry in range(starts[post], starts[post + 1]):
                vectors[point, columns[entry]] -= 2 * alpha[post, k] * values[entry]
        moved = positions[point]
    return vectors, balance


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
