"""Class shares without labels, and their correction by a few labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from scipy.stats import multivariate_normal

from tollspark.core.stored import stored
from tollspark.model.decisions import class_shares, decide, softmax
from tollspark.model.shares import Z_90, Quantifier, arcsine, nearest_shares

# Left free, EM slides towards a single class; it is pulled this far back to the similar sources' mix at each step.
_EM_PULL = 0.2
# Before their posts are compared: the odds that random labels were drawn from a period in another mood.
_SHIFT_ODDS = 0.25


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
