"""What each token of a post adds to its log-odds, and to its score."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from tollspark.model.decisions import softmax
from tollspark.text.features import Reading

WeightsAt = Callable[[np.ndarray], np.ndarray]
"""Gives the weights (len(columns), K) of sorted, distinct columns."""

_PATH_STEPS = 512


def sense_log_odds(reading: Reading, weights_at: WeightsAt) -> np.ndarray:
    """(senses, K): what a word adds by itself, its character n-grams and its valence, before any emphasis."""
    columns, places = np.unique(reading.sense_columns, return_inverse=True)
    shape = len(reading.sense_starts) - 1, len(columns)
    return sparse.csr_matrix((reading.sense_values, places, reading.sense_starts), shape) @ weights_at(columns)


def token_log_odds(reading: Reading, weights_at: WeightsAt) -> np.ndarray:
    """(tokens, K). The two words of a pair each get half of what the pair adds."""
    emphasis = reading.emphasis.astype(np.float64)[:, None]
    added = emphasis * sense_log_odds(reading, weights_at)[reading.senses]
    ends = np.flatnonzero(reading.pairs)
    columns, places = np.unique(reading.pairs[ends], return_inverse=True)
    halves = emphasis[ends] * weights_at(columns)[places] / 2
    added[ends] += halves
    added[ends - 1] += halves
    return added


def score_of(log_odds: np.ndarray) -> np.ndarray:
    """The expected class, from -1 to 1."""
    return softmax(log_odds) @ np.linspace(-1, 1, log_odds.shape[-1])


def score_contributions(start: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Share out among `parts` (n, K) how far they move the score from that of the log-odds `start` (K,).

    Log-odds add up, but the score is not linear in them. Each part is weighed by the score's mean gradient on the
    straight way from the start to the end (Aumann-Shapley values), which makes the order of the parts irrelevant.
    """
    whole, steps = parts.sum(axis=0), np.linspace(-1, 1, len(start))
    probabilities = softmax(start + np.outer((np.arange(_PATH_STEPS) + 0.5) / _PATH_STEPS, whole))
    gradient = (probabilities * (steps - (probabilities @ steps)[:, None])).mean(axis=0)
    contributions = parts @ gradient
    # What the finite steps missed is spread by size, so that the sum is exact.
    missed, sizes = score_of(start + whole) - score_of(start) - contributions.sum(), np.abs(contributions)
    return contributions + missed * sizes / sizes.sum() if sizes.any() else contributions
