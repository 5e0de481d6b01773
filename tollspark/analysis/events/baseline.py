"""How far a day's figures lie from those of the days around it."""

from typing import NamedTuple

import numpy as np

BASELINE_DAYS = 28
_MAD_TO_DEVIATION, _MEDIAN_VARIANCE = 1.4826, np.pi / 2
_DAYS_FOR_A_WEEKDAY = 3


class Deviation(NamedTuple):
    """For each figure (m,): its `usual` value, and the day's distance from that in standard deviations."""

    usual: np.ndarray
    size: np.ndarray


def median(values: np.ndarray) -> np.ndarray:
    """Along the first axis. `np.median` takes ten times as long on so few values, and is called for every day."""
    ordered = np.sort(values, axis=0)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def angles(counts: np.ndarray, totals: np.ndarray | int) -> np.ndarray:
    """Shares on Anscombe's arcsine scale, where the variance is 1 / (4 n + 2) however rare the thing counted is."""
    return np.arcsin(np.sqrt((counts + 0.375) / (totals + 0.75)))


def deviation(
    value: np.ndarray,
    variance: np.ndarray | float,
    others: np.ndarray,
    their_variance: np.ndarray,
    same_weekday: np.ndarray,
    least_spread: float,
) -> Deviation:
    """Compare a day's figures (m,) with those of other days (k, m). Medians keep one event from hiding another.

    The variances, (m,) and (k,), are those of sampling. Days also differ for real: by as much as the others do, and by
    at least `least_spread`. `same_weekday` (k,) marks the days that fall on the day's own weekday.
    """
    usual, sampling, n_days = median(others), their_variance.mean(), len(others)
    observed = (_MAD_TO_DEVIATION * median(np.abs(others - usual))) ** 2
    # A few days say little of how much days differ, and by chance alone they often seem to differ more than they do.
    between = np.maximum(observed - sampling * (1 + 2 / np.sqrt(n_days)), (least_spread * (1 + 3 / n_days)) ** 2)
    doubt = _MEDIAN_VARIANCE * (sampling + between) / n_days
    if n_same := np.count_nonzero(same_weekday):
        weekday = median(others[same_weekday])
        weekday_doubt = _MEDIAN_VARIANCE * (sampling + between) / n_same
        # One or two days may have been events themselves, so they can excuse a day, and never accuse one.
        differs = (weekday - usual) ** 2 > 4 * weekday_doubt
        if n_same < _DAYS_FOR_A_WEEKDAY:
            weekday = np.clip(value, np.minimum(usual, weekday), np.maximum(usual, weekday))
        usual, doubt = np.where(differs, weekday, usual), np.where(differs, weekday_doubt, doubt)
    return Deviation(usual, (value - usual) / np.sqrt(variance + between + doubt))
