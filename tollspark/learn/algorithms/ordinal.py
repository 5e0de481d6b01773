"""Ordinal labels as binary rows (TOLL paper, section II-B)."""

import numpy as np
from scipy import sparse

from tollspark.learn.algorithms.logistic import fit_logistic
from tollspark.model.decisions import centred

# A large value for the threshold columns leaves the thresholds almost unpenalised.
_THRESHOLD_VALUE = 5.0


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
