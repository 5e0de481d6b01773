"""Class shares without labels, their intervals, and their correction by a few labels.

Intervals live on the arcsine scale, where an error means about the same for a rare class as for a common one.
"""

from dataclasses import dataclass

import numpy as np

from tollspark.learn.decisions import class_shares, decide
from tollspark.learn.logistic import softmax
from tollspark.stored import stored

Z_90 = 1.645
# Left free, EM slides towards a single class; it is pulled this far back to the similar sources' mix at each step.
_PULL = 0.2
# Counting and EM err in different ways, and their mean beats both.
_COUNTED = 0.5


def estimate_shares(log_odds: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """From calibrated, class-balanced log-odds (n, K), and the mix of the most similar sources."""
    odds, prior = softmax(log_odds), expected
    for _ in range(30):
        mean = _mean_posterior(odds, prior)
        prior = (1 - _PULL) * mean + _PULL * expected
    return _COUNTED * class_shares(decide(log_odds), len(expected)) + (1 - _COUNTED) * mean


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


def arcsine(shares: np.ndarray) -> np.ndarray:
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def _from_arcsine(angles: np.ndarray) -> np.ndarray:
    return np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


@stored("estimator", "shares counted mean_probability response error")
@dataclass(frozen=True)
class ShareEstimator:
    """The estimator of one target, linearised round its sample so that any group of posts needs only two means.

    `error` (K,) is the half-width of the 90% interval on the arcsine scale, before sampling error.
    """

    shares: np.ndarray
    counted: np.ndarray
    mean_probability: np.ndarray
    response: np.ndarray
    error: np.ndarray

    @classmethod
    def around(
        cls, shares: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, error: np.ndarray
    ) -> "ShareEstimator":
        mean = probabilities.mean(axis=0)
        # How the mean probability follows the prior; EM amplifies a change by the sum of its powers.
        follows = np.eye(len(mean)) - probabilities.T @ probabilities / len(probabilities) / np.maximum(mean, 1e-9)
        response = np.linalg.inv(np.eye(len(mean)) - (1 - _PULL) * follows)
        return cls(shares, class_shares(labels, len(shares)), mean, response, error)

    def estimate(self, label_counts: np.ndarray, probability_sums: np.ndarray) -> tuple[np.ndarray, ...]:
        """The shares of a group of posts, and the low and high ends of their 90% intervals."""
        n_posts = label_counts.sum()
        if n_posts == 0:
            return self.shares, np.zeros_like(self.shares), np.ones_like(self.shares)
        by_count = label_counts / n_posts - self.counted
        by_probability = self.response @ (probability_sums / n_posts - self.mean_probability)
        shares = np.maximum(self.shares + _COUNTED * by_count + (1 - _COUNTED) * by_probability, 0)
        shares /= shares.sum()
        half_width = np.sqrt(self.error**2 + Z_90**2 / (4 * n_posts))
        return shares, _from_arcsine(arcsine(shares) - half_width), _from_arcsine(arcsine(shares) + half_width)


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
