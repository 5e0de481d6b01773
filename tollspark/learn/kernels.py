"""TOLL's multiple-kernel problem: max over d of min over α of Σ_t d_t αᵀ(G ∘ y_t y_tᵀ)α.

G is never formed. A candidate's value is ‖Σ α_ik y_ik x_i‖² + Σ_k (Σ_i α_ik y_ik)², two passes over sparse rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.text.columns import csr_arrays
from tollspark.text.compiled import compiled


class Solution(NamedTuple):
    weights: np.ndarray
    """d, one per candidate."""
    alpha: np.ndarray
    values: np.ndarray
    """αᵀ(G ∘ y_t y_tᵀ)α for each candidate."""

    @property
    def value(self) -> float:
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
    arrays, signs = csr_arrays(rows), np.ascontiguousarray(signs, np.float32)

    def best_alpha(weights: np.ndarray, start: np.ndarray) -> Solution:
        found = _minimise(*arrays, rows.shape[1], signs, weights, start, cap, tolerance, 4 * max_steps)
        return Solution(weights, *found)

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
    n_posts, n_thresholds, n_candidates = signs.shape
    balance, scratch = np.zeros((n_thresholds, n_candidates)), np.empty(n_candidates)
    normals.fill(0.0)
    for post in range(n_posts):
        scratch.fill(0.0)
        for k in range(n_thresholds):
            for t in range(n_candidates):
                signed = alpha[post * n_thresholds + k] * signs[post, k, t]
                scratch[t] += signed
                balance[k, t] += signed
        for entry in range(starts[post], starts[post + 1]):
            for t in range(n_candidates):
                normals[columns[entry], t] += entries[entry] * scratch[t]
    values = np.zeros(n_candidates)
    for post in range(n_posts):
        scratch.fill(0.0)
        for entry in range(starts[post], starts[post + 1]):
            for t in range(n_candidates):
                scratch[t] += entries[entry] * normals[columns[entry], t]
        for k in range(n_thresholds):
            total = 0.0
            for t in range(n_candidates):
                margin = signs[post, k, t] * (scratch[t] + balance[k, t])
                values[t] += alpha[post * n_thresholds + k] * margin
                total += weights[t] * margin
            gradient[post * n_thresholds + k] = total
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
    normals = np.empty((width, len(weights)))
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
