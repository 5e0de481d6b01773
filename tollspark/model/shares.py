"""The class shares of any group of a target's posts, and their intervals.

Intervals live on the arcsine scale, where an error means about the same for a rare class as for a common one.
"""

from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.decisions import class_shares

Z_90 = 1.645
# Left free, EM slides towards a single class; it is pulled this far back to the similar sources' mix at each step.
EM_PULL = 0.2
# Counting and EM err in different ways, and their mean beats both.
COUNTED_WEIGHT = 0.5


def arcsine(shares: np.ndarray) -> np.ndarray:
    """Shares as angles from 0 to π/2."""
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
        """The estimator that gives `shares` (K,) for a sample with these labels (u,) and probabilities (u, K)."""
        mean = probabilities.mean(axis=0)
        # How the mean probability follows the prior; EM amplifies a change by the sum of its powers.
        follows = np.eye(len(mean)) - probabilities.T @ probabilities / len(probabilities) / np.maximum(mean, 1e-9)
        response = np.linalg.inv(np.eye(len(mean)) - (1 - EM_PULL) * follows)
        return cls(shares, class_shares(labels, len(shares)), mean, response, error)

    def estimate(self, label_counts: np.ndarray, probability_sums: np.ndarray) -> tuple[np.ndarray, ...]:
        """The shares of a group of posts, and the low and high ends of their 90% intervals."""
        n_posts = label_counts.sum()
        if n_posts == 0:
            return self.shares, np.zeros_like(self.shares), np.ones_like(self.shares)
        by_count = label_counts / n_posts - self.counted
        by_probability = self.response @ (probability_sums / n_posts - self.mean_probability)
        shares = np.maximum(self.shares + COUNTED_WEIGHT * by_count + (1 - COUNTED_WEIGHT) * by_probability, 0)
        shares /= shares.sum()
        half_width = np.sqrt(self.error**2 + Z_90**2 / (4 * n_posts))
        return shares, _from_arcsine(arcsine(shares) - half_width), _from_arcsine(arcsine(shares) + half_width)
