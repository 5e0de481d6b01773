"""The class shares of a target's posts and of any group of them, their change, and the intervals of both.

A model's sample is the anchor, whose shares are estimated once, at fitting, with any random labels. A group's shares
are the anchor's plus a change, which follows from how far the group's mean probabilities moved. The anchor's error
lives on the arcsine scale, where it means about the same for a rare class as for a common one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.decisions import class_shares, decide, softmax

Z_90 = 1.645
# The variance of a share between groups, as a part of its variance between posts, before a group is read.
_SWING_VARIANCE = 0.3
# A change of topic moves a group's mean probabilities as much as drawing only this many posts would.
_TOPIC_POSTS = 500
# The standard error of a change, as a part of its size, for a model whose probabilities are right.
_SLOPE_ERROR = 0.1
# Left free, EM slides towards a single class; it is pulled this far back to the similar sources' mix at each step.
_EM_PULL = 0.2
# Before their posts are compared: the odds that random labels were drawn from a period in another mood.
_SHIFT_ODDS = 0.25

Group = tuple[np.ndarray, np.ndarray]
"""Some posts' label counts (K,) and summed probabilities (K,)."""


class Estimate(NamedTuple):
    """A value for each class (K,), and the ends of its 90% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def arcsine(shares: np.ndarray) -> np.ndarray:
    """Shares as angles from 0 to π/2."""
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def _from_arcsine(angles: np.ndarray) -> np.ndarray:
    return np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


def nearest_shares(values: np.ndarray) -> np.ndarray:
    """The Euclidean projection of values (K,) onto those that are not negative and sum to one."""
    ordered = np.sort(values)[::-1]
    levels = (np.cumsum(ordered) - 1) / np.arange(1, len(values) + 1)
    return np.maximum(values - levels[ordered > levels][-1], 0)


def _between_posts(shares: np.ndarray) -> np.ndarray:
    return np.diag(shares) - np.outer(shares, shares)


@dataclass(frozen=True)
class Quantifier:
    """Probabilistic adjusted counts with a normal prior, for posts whose probabilities have this mean and covariance.

    Calibrated probabilities imply their own confusion matrix, so no labels are needed. `reliability` is the part of
    the implied skill that the model really has.
    """

    mean: np.ndarray
    covariance: np.ndarray
    reliability: float

    @classmethod
    def of(cls, probabilities: np.ndarray, reliability: float) -> "Quantifier":
        """From calibrated probabilities (u, K)."""
        return cls(probabilities.mean(axis=0), np.cov(probabilities.T, bias=True), reliability)

    @property
    def confusion(self) -> np.ndarray:
        """(K, K): how the mean probabilities move with the true shares."""
        return self.reliability * self.covariance / np.maximum(self.mean, 1e-9)

    @property
    def prior(self) -> np.ndarray:
        """The covariance (K, K) of a change in shares. A rare class can become a common one."""
        return _SWING_VARIANCE * _between_posts((self.mean + 1 / len(self.mean)) / 2)

    def change(self, moved: np.ndarray, n_posts: float) -> tuple[np.ndarray, np.ndarray]:
        """The change in shares (K,) that `moved` the mean probabilities of so many posts, and its standard error."""
        confusion, prior = self.confusion, self.prior
        within = self.covariance - confusion @ _between_posts(self.mean) @ confusion.T
        noise = within * (1 / n_posts + 1 / _TOPIC_POSTS)
        gain = prior @ confusion.T @ np.linalg.pinv(confusion @ prior @ confusion.T + noise, 1e-8)
        change, slope_error = gain @ moved, _SLOPE_ERROR + (1 - self.reliability) / 2
        return change, np.sqrt(np.maximum(np.diag(prior - gain @ confusion @ prior), 0) + (slope_error * change) ** 2)


@stored("anchor")
@dataclass(frozen=True)
class Anchor:
    """A sample's class `shares` (K,), and the half-width (K,) of their 90% interval on the arcsine scale."""

    shares: np.ndarray
    error: np.ndarray


def estimate_shares(log_odds: np.ndarray, expected: np.ndarray, bias: list[float] | None = None) -> np.ndarray:
    """From calibrated, class-balanced log-odds (n, K), the mix of the most similar sources, and a known bias (K,)."""
    odds, prior = softmax(log_odds), expected
    for _ in range(30):
        mean = _mean_posterior(odds, prior)
        prior = (1 - _EM_PULL) * mean + _EM_PULL * expected
    # Counting and EM err in different ways, and their mean beats both.
    shares = (class_shares(decide(log_odds), len(expected)) + mean) / 2
    # No class loses more than half, since one with no share could never get a probability.
    corrected = np.maximum(shares - (bias or 0), shares / 2)
    return corrected / corrected.sum()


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
    free: Anchor, log_odds: np.ndarray, drawn: np.ndarray, labels: np.ndarray, reliability: float
) -> Anchor:
    """The shares of a sample with these `log_odds` (u, K), given the log-odds (n, K) and `labels` (n,) of random posts.

    Those may have been drawn in another period. Then they anchor the level, and the model measures the change. The
    estimate that is `free` of labels joins in by inverse variance.
    """
    offsets = offsets_for(log_odds, free.shares)
    probabilities, predicted = softmax(log_odds + offsets), softmax(drawn + offsets)
    shares, variance = _prediction_powered(probabilities, predicted, labels)
    if (shifted := _chance_of_shift(Quantifier.of(probabilities, reliability), predicted)) > 0.01:
        moved, moved_variance = _moved(log_odds, drawn, labels, free.shares, reliability)
        variance += shifted * (moved_variance - variance + (1 - shifted) * (arcsine(moved) - arcsine(shares)) ** 2)
        shares += shifted * (moved - shares)
    # Where the labels contradict the label-free estimate, its error is evidently larger than was thought.
    free_variance = np.maximum((free.error / Z_90) ** 2, (arcsine(shares) - arcsine(free.shares)) ** 2 - variance)
    weight = free_variance / (free_variance + variance)
    combined = np.maximum(weight * shares + (1 - weight) * free.shares, 0)
    # A change since the labels and the free estimate both come from the model, so their errors do not cancel.
    return Anchor(combined / combined.sum(), Z_90 * np.sqrt((weight + shifted * (1 - weight)) * variance))


def _prediction_powered(probabilities: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """PPI++: the labels' mean, corrected by how their posts' probabilities differ from all; and its variance."""
    truth = np.eye(probabilities.shape[1])[labels]
    covariance = ((truth - truth.mean(axis=0)) * (predicted - predicted.mean(axis=0))).mean(axis=0)
    slope = np.clip(covariance / np.maximum(predicted.var(axis=0), 1e-9), 0, 1)
    left = ((truth - slope * predicted).var(axis=0) + 1 / len(labels)) / (truth.var(axis=0) + 1 / len(labels))
    return truth.mean(axis=0) + slope * (probabilities.mean(axis=0) - predicted.mean(axis=0)), left / (4 * len(labels))


def _chance_of_shift(sample: Quantifier, predicted: np.ndarray) -> float:
    """The probability that posts with these probabilities (n, K) have another class mix than the sample."""
    # Scoring tasks load this module, and importing these takes most of a second.
    from scipy.special import expit
    from scipy.stats import multivariate_normal

    chance = (sample.covariance + np.cov(predicted.T)) / 2 / len(predicted) + 1e-8 * np.eye(len(sample.mean))
    same, shifted = (
        multivariate_normal.logpdf(predicted.mean(axis=0)[1:], sample.mean[1:], covariance[1:, 1:])
        for covariance in (chance, chance + sample.confusion @ sample.prior @ sample.confusion.T)
    )
    return float(expit(np.log(_SHIFT_ODDS) + shifted - same))


def _moved(
    log_odds: np.ndarray, drawn: np.ndarray, labels: np.ndarray, shares: np.ndarray, reliability: float
) -> tuple[np.ndarray, np.ndarray]:
    """The labels' shares plus the change from their posts to the sample, and its variance on the arcsine scale."""
    labelled = class_shares(labels, len(shares))
    # Probabilities imply the right confusion matrix only if they are calibrated to the true mix of their posts.
    both = np.vstack([log_odds, np.resize(drawn, log_odds.shape)])
    for _ in range(5):
        probabilities = softmax(both + offsets_for(both, (shares + labelled) / 2))
        now, then = (part.mean(axis=0) for part in np.split(probabilities, 2))
        change, spread = Quantifier.of(probabilities, reliability).change(now - then, len(labels))
        shares = nearest_shares(labelled + change)
    return shares, 1 / (4 * len(labels)) + ((arcsine(shares + spread) - arcsine(shares - spread)) / 2) ** 2


@stored("estimator", "shares counted mean_probability response error quantifier n_posts")
@dataclass(frozen=True)
class ShareEstimator:
    """The estimator of one target. Any group of its posts needs only two sums.

    `shares` (K,) are the anchor's, and `error` (K,) is the half-width of their 90% interval on the arcsine scale.
    """

    shares: np.ndarray
    counted: np.ndarray
    mean_probability: np.ndarray
    response: np.ndarray | None
    """(K, K), in place of a `quantifier`: for the first release's models, and for those that have no sample."""
    error: np.ndarray
    quantifier: Quantifier | None = None
    n_posts: int | None = None

    @classmethod
    def around(
        cls,
        shares: np.ndarray,
        labels: np.ndarray,
        probabilities: np.ndarray,
        error: np.ndarray,
        quantifier: Quantifier,
    ) -> "ShareEstimator":
        """The estimator that gives `shares` (K,) for a sample with these labels (u,) and probabilities (u, K)."""
        counted = class_shares(labels, len(shares))
        return cls(shares, counted, probabilities.mean(axis=0), None, error, quantifier, len(labels))

    def estimate(self, label_counts: np.ndarray, probability_sums: np.ndarray) -> Estimate:
        """The shares of a group of posts."""
        if label_counts.sum() == 0:
            return Estimate(self.shares, np.zeros_like(self.shares), np.ones_like(self.shares))
        shares, spread = self._shares((label_counts, probability_sums))
        error = self.error if self.quantifier else np.hypot(self.error, Z_90 / np.sqrt(4 * label_counts.sum()))
        spread = Z_90 * spread * (self.quantifier is not None and not self._is_anchor(label_counts, probability_sums))
        below, above = (np.hypot(_from_arcsine(arcsine(shares) + way * error) - shares, spread) for way in (-1, 1))
        return Estimate(shares, np.maximum(shares - below, 0), np.minimum(shares + above, 1))

    def change(self, label_counts: np.ndarray, probability_sums: np.ndarray) -> Estimate:
        """A group's shares minus the anchor's. The anchor's own error cancels, so this is better known than either."""
        n_posts = self.n_posts or label_counts.sum()
        if label_counts.sum() and self._is_anchor(label_counts, probability_sums):
            return Estimate(*np.zeros((3, len(self.shares))))
        return self.difference(
            (label_counts, probability_sums), (n_posts * self.counted, n_posts * self.mean_probability)
        )

    def difference(self, group: Group, other: Group) -> Estimate:
        """The shares of one group of posts minus those of another."""
        sizes, ones = np.array([group[0].sum(), other[0].sum()]), np.ones_like(self.shares)
        if not sizes.all():
            return Estimate(0 * ones, -ones, ones)
        (shares, spread), (others, other_spread) = self._shares(group), self._shares(other)
        if self.quantifier:
            spread = self.quantifier.change(group[1] / sizes[0] - other[1] / sizes[1], 1 / np.sum(1 / sizes))[1]
        else:
            spread = np.hypot(spread, other_spread)
        value = shares - others
        return Estimate(value, np.maximum(value - Z_90 * spread, -1), np.minimum(value + Z_90 * spread, 1))

    def of_theme(self, theme: Group, whole: Group) -> Estimate:
        """A theme's shares: its mean probabilities, reweighted to the shares of the `whole` target.

        `estimate` assumes that a class reads the same in every group. A theme is chosen by its words, so that does not
        hold, and it would exaggerate how themes differ.
        """
        overall = self.estimate(*whole).value
        shares = theme[1] * overall / np.maximum(whole[1], 1e-9)
        if not shares.any():
            return Estimate(overall, np.zeros_like(overall), np.ones_like(overall))
        shares, error = shares / shares.sum(), np.hypot(self.error, Z_90 / np.sqrt(4 * theme[0].sum()))
        return Estimate(shares, *(_from_arcsine(arcsine(shares) + way * error) for way in (-1, 1)))

    def _is_anchor(self, label_counts: np.ndarray, probability_sums: np.ndarray) -> bool:
        return label_counts.sum() == self.n_posts and np.allclose(
            probability_sums / self.n_posts, self.mean_probability, atol=1e-4
        )

    def _shares(self, group: Group) -> tuple[np.ndarray, np.ndarray]:
        """The group's shares (K,), and the standard error (K,) of their change from the anchor's."""
        n_posts = group[0].sum()
        moved = group[1] / n_posts - self.mean_probability
        if self.quantifier:
            change, spread = self.quantifier.change(moved, n_posts)
            return nearest_shares(self.shares + change), spread
        response = np.eye(len(moved)) if self.response is None else self.response
        change = (group[0] / n_posts - self.counted + response @ moved) / 2
        shares = np.maximum(self.shares + change, 0)
        # This estimator shows about half of a change, so the change itself is as large as its error.
        return shares / shares.sum(), np.hypot(change, 1 / np.sqrt(4 * n_posts))
