"""Measures of agreement with true labels. Each takes a confusion matrix: true class by predicted class."""

import numpy as np


def confusion(truth: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """The counts (K, K) of true ranks (n,) by predicted ranks (n,)."""
    cells = np.asarray(truth, np.int64) * n_classes + np.asarray(predicted, np.int64)
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def accuracy(matrix: np.ndarray) -> float:
    """The share of right labels."""
    return float(np.trace(matrix) / matrix.sum())


def macro_f1(matrix: np.ndarray) -> float:
    """Over the classes that are true or predicted at least once."""
    sizes = matrix.sum(axis=0) + matrix.sum(axis=1)
    return float(np.mean(2 * np.diag(matrix)[sizes > 0] / sizes[sizes > 0]))


def balanced_mae(matrix: np.ndarray) -> float:
    """Error in steps of the scale, averaged over the true classes."""
    ranks, sizes = np.arange(len(matrix)), matrix.sum(axis=1)
    steps = (matrix * np.abs(ranks[:, None] - ranks)).sum(axis=1)
    return float(np.mean(steps[sizes > 0] / sizes[sizes > 0]))


def share_error(truth: np.ndarray, estimate: np.ndarray) -> float:
    """Earth mover's distance between two sets of class shares, in steps of the scale."""
    return float(np.abs(np.cumsum(truth - estimate)).sum())


def calibration_error(confidence: np.ndarray, correct: np.ndarray, n_bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins of confidence."""
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(confidence))
