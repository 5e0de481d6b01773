"""TOLL's label space: every way to cut a member's ranking into classes of allowed sizes (Algorithm 1)."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.learn.algorithms.ordinal import to_signs
from tollspark.text.columns import csr_arrays
from tollspark.text.compiled import compiled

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
