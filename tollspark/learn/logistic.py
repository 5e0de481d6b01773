"""Logistic regression on sparse rows: multinomial, and on ordinal labels as binary rows (TOLL paper, section II-B).

scikit-learn's has neither soft targets nor per-row offsets, and every classifier here needs one of them.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg.blas import saxpy

from tollspark.model.decisions import centred
from tollspark.text.compiled import add_scaled, compiled, registers
from tollspark.text.product import csr_arrays

_HISTORY = 6
_PRECONDITIONING = 0.02

# A large value for the threshold columns leaves the thresholds almost unpenalised.
_THRESHOLD_VALUE = 5.0


def fit_logistic(
    rows: sparse.csr_matrix,
    targets: np.ndarray,
    penalty: float,
    offsets: np.ndarray | None = None,
    start: np.ndarray | None = None,
    tolerance: float = 3e-4,
    max_steps: int = 150,
) -> np.ndarray:
    """Minimise cross-entropy(targets, softmax(rows @ W + offsets)) + penalty / 2 * |W|², and return W.

    `rows` is (n, d), `targets` and `offsets` are (n, K), and W is (d, K). A row of `targets` sums to that
    post's weight. An intercept is a constant column of `rows`.
    """
    shape = (rows.shape[1], targets.shape[1])
    targets = np.ascontiguousarray(targets, np.float32)
    offsets = np.zeros_like(targets) if offsets is None else np.ascontiguousarray(offsets, np.float32)
    starts, columns, values = csr_arrays(rows)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.float32(penalty) * flat
        loss = _cross_entropy(starts, columns, values, targets, offsets, flat, gradient, (0,) * shape[1])
        return loss + 0.5 * penalty * float(flat @ flat), gradient

    # Frequent terms curve the loss far more than rare ones; the steps allow for part of that.
    curvature = _column_squares(starts, columns, values, targets.sum(axis=1), shape[0])
    scaling = np.repeat(1 / (penalty + _PRECONDITIONING * curvature), shape[1]).astype(np.float32)
    first = np.zeros(shape, np.float32) if start is None else start.astype(np.float32)
    return _lbfgs(objective, first.ravel(), scaling, tolerance, max_steps).reshape(shape)


def _lbfgs(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    point: np.ndarray,
    scaling: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> np.ndarray:
    """Single precision and a diagonal preconditioner, neither of which SciPy's L-BFGS offers."""
    loss, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY)
    losses = [loss]
    for _ in range(max_steps):
        direction = _direction(gradient, history, scaling)
        slope, step = float(gradient @ direction), 1.0
        if not slope < 0:
            break
        while True:
            move = np.float32(step) * direction
            new_loss, new_gradient = objective(point + move)
            if new_loss <= loss + 1e-4 * step * slope:
                break
            if step < 1e-8:
                return point
            step *= max(0.1, min(0.5, -0.5 * step * slope / (new_loss - loss - step * slope)))
        change = new_gradient - gradient
        if (bend := float(move @ change)) > 0:
            history.append((move, change, bend))
        point, loss, gradient = point + move, new_loss, new_gradient
        losses.append(loss)
        if len(losses) > 3 and losses[-4] - loss <= 3 * tolerance * loss:
            break
    return point


def _direction(gradient: np.ndarray, history: deque, scaling: np.ndarray) -> np.ndarray:
    direction, factors = -gradient, []
    for move, change, bend in reversed(history):
        factors.append(float(move @ direction) / bend)
        direction = saxpy(change, direction, a=-factors[-1])
    direction *= scaling
    if history:
        _, change, bend = history[-1]
        direction *= bend / float(change @ (scaling * change))
    for (move, change, bend), factor in zip(history, reversed(factors), strict=True):
        direction = saxpy(move, direction, a=factor - float(change @ direction) / bend)
    return direction


@compiled
def _column_squares(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, weights: np.ndarray, width: int
) -> np.ndarray:
    squares = np.zeros(width, np.float32)
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            squares[columns[entry]] += weights[row] * values[entry] * values[entry]
    return squares


@compiled
def _cross_entropy(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    classes: tuple,
) -> float:
    """The loss, with its gradient added to `gradient`. The tuple's length makes K a constant to the compiler."""
    width = np.uint64(len(classes))
    scores = registers(classes)
    loss = 0.0
    for row in range(len(targets)):
        mass, top, total = 0.0, -np.inf, 0.0
        for k in range(len(classes)):
            mass += targets[row, k]
            scores[k] = offsets[row, k]
        if mass == 0:
            continue
        row_columns, row_values = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        for entry in range(len(row_columns)):
            add_scaled(scores, 0, weights, row_columns[entry] * width, row_values[entry], classes)
        for k in range(len(classes)):
            top = max(top, scores[k])
        for k in range(len(classes)):
            total += np.exp(scores[k] - top)
        normaliser = top + np.log(total)
        for k in range(len(classes)):
            loss += targets[row, k] * (normaliser - scores[k])
            scores[k] = mass * np.exp(scores[k] - normaliser) - targets[row, k]
        for entry in range(len(row_columns)):
            add_scaled(gradient, row_columns[entry] * width, scores, 0, row_values[entry], classes)
    return loss


def to_signs(ranks: np.ndarray, n_classes: int) -> np.ndarray:
    """(n, K-1): +1 where the label passes threshold k, else -1."""
    return np.where(np.asarray(ranks)[:, None] > np.arange(n_classes - 1), 1.0, -1.0)


def to_ranks(signs: np.ndarray) -> np.ndarray:
    """The number of thresholds passed."""
    return (signs > 0).sum(axis=-1)


def fit_ordinal(
    rows: sparse.csr_matrix, ranks: np.ndarray, n_classes: int, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """One weight vector and K-1 thresholds, returned as class log-odds: weights (d, K) and intercepts (K,).

    Class k's log-odds is the sum of the first k margins, so the most probable class is the number of thresholds passed.
    """
    n_thresholds = n_classes - 1
    which = sparse.kron(sparse.identity(n_thresholds), np.full((len(ranks), 1), _THRESHOLD_VALUE))
    extended = sparse.hstack([sparse.vstack([rows] * n_thresholds), which], format="csr", dtype=np.float32)
    passes = to_signs(ranks, n_classes).T.ravel() > 0
    fitted = fit_logistic(extended, np.stack([~passes, passes], axis=1), penalty)
    margin = fitted[:, 1] - fitted[:, 0]
    intercepts = np.concatenate([[0], np.cumsum(_THRESHOLD_VALUE * margin[-n_thresholds:])])
    weights = np.outer(margin[:-n_thresholds], np.arange(n_classes))
    return centred(weights).astype(np.float32), centred(intercepts).astype(np.float32)
