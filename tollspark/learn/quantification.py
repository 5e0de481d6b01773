"""Class shares without labels, and their correction by a few labels."""

import numpy as np

from tollspark.model.decisions import class_shares, decide, softmax
from tollspark.model.shares import COUNTED_WEIGHT, EM_PULL, Z_90, arcsine


def estimate_shares(log_odds: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """From calibrated, class-balanced log-odds (n, K), and the mix of the most similar sources."""
    odds, prior = softmax(log_odds), expected
    for _ in range(30):
        mean = _mean_posterior(odds, prior)
        prior = (1 - EM_PULL) * mean + EM_PULL * expected
    return COUNTED_WEIGHT * class_shares(decide(log_odds), len(expected)) + (1 - COUNTED_WEIGHT) * mean


def _mean_posterior(odds: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return prior * ((1 / (odds @ prior)) @ odds) / len(odds)


def offsets_for(log_odds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Per-class offsets that make the mean probability equal `shares`."""
    odds, wanted = softmax(log_odds), np.maximum(shares, 1e-4)
    prior = wanted
    for _ in range(100):
        prior = prior * wanted / np.maximum(_mean_posterior(odds, prior), 1e-12)
        prior = np.maximum(prior / prior.sum(), 1e-6)
    return np.log(prior)


def powered_by_labels(
    shares: np.ndarray, error: np.ndarray, probabilities: np.ndarray, drawn: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Prediction-powered shares and their error, from the true `labels` of randomly `drawn` rows.

    The labels' mean is corrected by how the model's probabilities on those rows differ from all rows, with the
    coefficient that minimises variance (PPI++). The label-free estimate joins in by inverse variance.
    """
    truth, predicted = np.eye(len(shares))[labels], probabilities[drawn]
    covariance = ((truth - truth.mean(axis=0)) * (predicted - predicted.mean(axis=0))).mean(axis=0)
    trust = np.clip(covariance / np.maximum(predicted.var(axis=0), 1e-9), 0, 1)
    powered = truth.mean(axis=0) + trust * (probabilities.mean(axis=0) - predicted.mean(axis=0))
    left = ((truth - trust * predicted).var(axis=0) + 1 / len(labels)) / (truth.var(axis=0) + 1 / len(labels))
    variance, free_variance = left / (4 * len(labels)), (error / Z_90) ** 2
    # Where the labels contradict the label-free estimate, its error is evidently larger than was thought.
    free_variance = np.maximum(free_variance, (arcsine(powered) - arcsine(shares)) ** 2 - variance)
    weight = free_variance / (free_variance + variance)
    combined = np.maximum(weight * powered + (1 - weight) * shares, 0)
    return combined / combined.sum(), Z_90 * np.sqrt(weight * variance)
