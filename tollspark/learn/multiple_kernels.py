"""TOLL's multiple-kernel problem: max over d of min over α of Σ_t d_t αᵀ(G ∘ y_t y_tᵀ)α.

G is never formed. A candidate's value is ‖Σ α_ik y_ik x_i‖² + Σ_k (Σ_i α_ik y_ik)², two passes over sparse rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.text.compiled import add_scaled, compiled, registers
from tollspark.text.product import csr_arrays

# Candidates are evaluated this many at a time, in loops that the compiler can unroll.
_BLOCK = 4
_LANES = (0,) * _BLOCK


class Solution(NamedTuple):
    """The candidates' weights, and the best `alpha` (u, K-1) for them."""

    weights: np.ndarray
    """d, one per candidate."""
    alpha: np.ndarray
    values: np.ndarray
    """αᵀ(G ∘ y_t y_tᵀ)α for each candidate."""

    @property
    def value(self) -> float:
        """The weighted sum of the candidates' values."""
        return float(self.weights @ self.values)


def solve_kernels(
    rows: sparse.csr_matrix,
    signs: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray,
    cap: float,
    tolerance: float,
    max_steps: int,
) -> Solution:
    """Alternate α and the group-lasso update of d, from a warm start. `signs` is (u, K-1, candidates)."""
    arrays, padding = csr_arrays(rows), -len(weights) % _BLOCK
    blocks = np.pad(signs, [(0, 0), (0, 0), (0, padding)]).reshape(*alpha.shape, -1, _BLOCK)
    blocks = np.ascontiguousarray(np.moveaxis(blocks, 2, 0), np.float32)

    def best_alpha(weights: np.ndarray, start: np.ndarray) -> Solution:
        padded = np.pad(weights, (0, padding))
        found, values = _minimise(*arrays, rows.shape[1], blocks, padded, start, cap, tolerance, 4 * max_steps)
        return Solution(weights, found, values[: len(weights)])

    current, power = best_alpha(weights, alpha), 1.0
    for _ in range(max_steps):
        if current.values.max() <= (1 + tolerance) * current.value:
            break
        # The paper's update is power 1. It crawls when values are close, so the power grows while that helps.
        moved = np.maximum(current.weights * (current.values / current.values.max()) ** (power / 2), 1e-9)
        trial = best_alpha(moved / moved.sum(), current.alpha)
        overshot = (trial.weights - current.weights) @ trial.values < 0
        if not overshot or trial.value >= current.value or power == 1:
            current = trial
        power = max(1.0, power / 3) if overshot else min(2 * power, 1e4)
    return current


@compiled
def _project(point: np.ndarray, cap: float, out: np.ndarray) -> None:
    """The nearest point with entries in [0, cap] that sum to one, by safeguarded Newton steps on the shift."""
    low, high, total = np.inf, -np.inf, 0.0
    for value in point:
        low, high, total = min(low, value - cap), max(high, value), total + value
    shift = (total - 1) / len(point)
    for _ in range(100):
        total, inside = 0.0, 0
        for index in range(len(point)):
            out[index] = min(max(point[index] - shift, 0.0), cap)
            total += out[index]
            inside += (out[index] > 0) & (out[index] < cap)
        if abs(total - 1) < 1e-11:
            break
        low, high = (shift, high) if total > 1 else (low, shift)
        shift += (total - 1) / max(inside, 1)
        if inside == 0 or not low < shift < high:
            shift = (low + high) / 2


@compiled
def _evaluate(
    starts: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray,
    normals: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Each candidate's value at α; half the gradient of their weighted sum goes to `gradient`."""
    n_blocks, n_posts, n_thresholds, _ = signs.shape
    values, sums = np.zeros(n_blocks * _BLOCK), registers(_LANES)
    gradient.fill(0.0)
    for block in range(n_blocks):
        own, first, balance = signs[block], block * _BLOCK, np.zeros((n_thresholds, _BLOCK))
        normals.fill(0.0)
        for post in range(np.uint64(n_posts)):
            for t in range(_BLOCK):
                sums[t] = 0
            for k in range(np.uint64(n_thresholds)):
                share = alpha[post * np.uint64(n_thresholds) + k]
                for t in range(_BLOCK):
                    sums[t] += share * own[post, k, t]
                    balance[k, t] += share * own[post, k, t]
            for entry in range(np.uint64(starts[post]), np.uint64(starts[post + np.uint64(1)])):
                add_scaled(normals, columns[entry] * _BLOCK, sums, 0, entries[entry], _LANES)
        for post in range(np.uint64(n_posts)):
            for t in range(_BLOCK):
                sums[t] = 0
            for entry in range(np.uint64(starts[post]), np.uint64(starts[post + np.uint64(1)])):
                add_scaled(sums, 0, normals, columns[entry] * _BLOCK, entries[entry], _LANES)
            for k in range(np.uint64(n_thresholds)):
                place, total = post * np.uint64(n_thresholds) + k, 0.0
                for t in range(_BLOCK):
                    margin = own[post, k, t] * (sums[t] + balance[k, t])
                    values[np.uint64(first + t)] += alpha[place] * margin
                    total += weights[np.uint64(first + t)] * margin
                gradient[place] += total
    return values


@compiled
def _minimise(
    starts: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    width: int,
    signs: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray,
    cap: float,
    tolerance: float,
    max_steps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The best α for fixed d: projected gradient with Barzilai-Borwein steps, in a quadratic's closed form."""
    alpha, size = start.ravel().copy(), start.size
    normals = np.empty((width, _BLOCK), np.float32)
    gradient, moved, trial, trial_gradient = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    values = _evaluate(starts, columns, entries, signs, weights, alpha, normals, gradient)
    step, slow_steps, highest = 0.2 / np.sqrt(size), 0, np.inf
    for iteration in range(max_steps):
        value = slope = length = bend = 0.0
        for index in range(size):
            value += alpha[index] * gradient[index]
            moved[index] = alpha[index] - step * gradient[index]
        _project(moved, cap, trial)
        _evaluate(starts, columns, entries, signs, weights, trial, normals, trial_gradient)
        for index in range(size):
            change = trial[index] - alpha[index]
            slope += change * gradient[index]
            length += change * change
            bend += change * (trial_gradient[index] - gradient[index])
        if bend <= 0 or slope >= 0:
            break
        # Full steps may go uphill for a while, which is what makes them fast; never above a recent value.
        highest = value if iteration % 8 == 0 else highest
        fraction = 1.0 if value + 2 * slope + bend <= highest else min(1.0, -slope / bend)
        for index in range(size):
            alpha[index] += fraction * (trial[index] - alpha[index])
            gradient[index] += fraction * (trial_gradient[index] - gradient[index])
        step = length / bend
        slow_steps = slow_steps + 1 if -slope < 0.1 * tolerance * value else 0
        if slow_steps == 4:
            break
    values = _evaluate(starts, columns, entries, signs, weights, alpha, normals, gradient)
    return alpha.reshape(start.shape), values
