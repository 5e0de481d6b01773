"""The one estimator of class shares and of their changes, for any group of a target's posts.

A level is the group's counted labels, plus a correction that was found once, on the model's sample. A change is the
difference of two levels, so it follows the counted labels. The error of the correction lives on the arcsine scale,
where it means about the same for a rare class as for a common one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tollspark.core.schemas import Row
from tollspark.core.stored import stored
from tollspark.model.decisions import class_shares, class_signs, decide, softmax

Z_90 = 1.645
FEW_POSTS = 20
"""With fewer posts than this, nothing is ranked or called clear."""
MIN_RANDOM_ANSWERS = 10
"""Fewer are not extrapolated."""
# A group is shrunk as if it also held so many of its target's usual posts.
_PRIOR_POSTS = 5
# A change of subject moves a group's counts as much as drawing only this many posts would.
_TOPIC_POSTS = 2000
# Counting can show as little as a fifth of a true change, so an interval reaches this many times further out.
_REACH = 4
# At each step, EM is pulled this far back to the similar sources' mix. It then moves with the mood about as far as
# counting does, so the correction is about the same whichever night it is found on.
_EM_PULL = 0.35


class Estimate(NamedTuple):
    """A value for each class (..., K), and the ends of its 90% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Tally(NamedTuple):
    """A group's posts by label, (..., K): the weight of those that the model `predicted`, and of those `answered`.

    Some of the latter may be extrapolated from random answers, with this `variance`. `unit` (..., 1) is the weights'
    sum of squares over their sum, so that a group counts as its effective number of posts.
    """

    predicted: np.ndarray
    answered: np.ndarray
    variance: np.ndarray
    unit: np.ndarray = np.ones(1)

    @classmethod
    def of(cls, ranks: np.ndarray, is_answered: np.ndarray, weights: np.ndarray, n_classes: int) -> "Tally":
        """From each post's label, whether that is an answer, and its weight, all (n,)."""
        parts = (np.bincount(ranks, weights * own, n_classes) for own in (~is_answered, is_answered))
        predicted, answered = (part.astype(float) for part in parts)
        return cls(
            predicted, answered, 0 * answered, np.array([weights @ weights / weights.sum() if weights.any() else 1])
        )

    @classmethod
    def stacked(cls, groups: Iterable["Tally"]) -> "Tally":
        """Several groups as one tally (groups, K), to estimate them at once."""
        return cls(*map(np.array, zip(*groups, strict=True)))

    @property
    def size(self) -> np.ndarray:
        """The effective number of posts (..., 1)."""
        return _total(self.predicted + self.answered) / self.unit


def arcsine(shares: np.ndarray) -> np.ndarray:
    """Shares as angles from 0 to π/2."""
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def nearest_shares(values: np.ndarray) -> np.ndarray:
    """The Euclidean projection of values (..., K) onto those that are not negative and sum to one."""
    levels = (np.cumsum(-np.sort(-values), axis=-1) - 1) / np.arange(1, values.shape[-1] + 1)
    return np.maximum(values - levels.max(axis=-1, keepdims=True), 0)


def weigh_answers(gap: np.ndarray, variance: np.ndarray, sampling: np.ndarray) -> np.ndarray:
    """The weight of answers that lie `gap` from an estimate, by inverse variance. A clear gap discredits the latter."""
    variance = np.maximum(variance, gap**2 - 4 * sampling)
    return variance / np.maximum(variance + sampling, 1e-12)


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=-1, keepdims=True)


def _reaches(moved: np.ndarray, chance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far below and above a counted change (..., K) the true one may lie, beyond `chance`. Only outwards.

    A mood that clearly moves one class moves the others too, even where their counts hide it.
    """
    reach = _REACH * np.maximum(np.abs(moved) - chance, 0).max(axis=-1, keepdims=True)
    return reach * (moved < chance), reach * (moved > -chance)


class _Level(NamedTuple):
    """A group's `shares` and their `noise`, and the part of its posts that is `left` to the model."""

    shares: np.ndarray
    noise: np.ndarray
    left: np.ndarray
    counted: np.ndarray
    chance: np.ndarray
    """The shrunk mix of its predicted labels, and how far the model's mistakes move that by chance."""


@stored("estimator", "shares counted error n_posts bias shift")
@dataclass(frozen=True)
class ShareEstimator:
    """One target's estimator. Its sample's `n_posts` posts are `counted` (K,) and taken to have `shares`.

    `error` (K,) is the half-width of those shares' 90% interval on the arcsine scale. No answers bring it below `bias`.
    """

    shares: np.ndarray
    counted: np.ndarray
    error: np.ndarray
    n_posts: int | None = None
    bias: float = 0.0
    shift: np.ndarray | None = None
    """What people's labels showed must be added (K,) to the shares by a language model's answers."""

    def estimate(self, posts: Tally, within: Tally | None = None) -> Estimate:
        """A group's shares. A small one is shrunk towards the posts that it lies `within`, or else the sample."""
        shares, noise, left, counted, chance = self._level(posts, within)
        # The sample itself differs from the sample by nothing.
        is_sample = (_total(posts.predicted) == self.n_posts) & (_total(np.abs(counted - self.counted)) < 1e-9)
        noise = np.where(is_sample, 0, noise)
        error, ends = np.maximum(left * self.error, self.bias), []
        for way, reach in zip((-1, 1), _reaches(counted - self.counted, chance), strict=True):
            level = np.sin(np.clip(arcsine(shares) + way * error, 0, np.pi / 2)) ** 2 - shares
            ends.append(np.where(posts.size > 0, shares + way * np.hypot(level, noise + left * reach), way))
        return Estimate(shares, *(np.clip(end, 0, 1) for end in ends))

    def difference(self, posts: Tally, others: Tally, within: Tally | None = None) -> Estimate:
        """One group's shares minus another's. The correction cancels, so this is better known than either."""
        own, other = self._level(posts, within), self._level(others, within)
        value, noise = own.shares - other.shares, np.hypot(own.noise, other.noise)
        left = np.maximum(own.left, other.left)
        below, above = _reaches(own.counted - other.counted, np.hypot(own.chance, other.chance))
        low, high = value - noise - left * below, value + noise + left * above
        few = np.minimum(posts.size, others.size) < FEW_POSTS
        low, high = np.where(few, np.minimum(low, 0), low), np.where(few, np.maximum(high, 0), high)
        # A share cannot fall by more than it was, nor rise past the whole.
        _, least, most = self.estimate(others, within)
        return Estimate(value, np.maximum(low, -most), np.minimum(high, 1 - least))

    def checked(self, posts: Tally, residuals: np.ndarray, weights: np.ndarray) -> Tally:
        """The same posts, given the `residuals` (n, K), answer less predicted label, of some that were drawn at random.

        That is prediction-powered inference for the unanswered posts. As large a part of them as its weight then counts
        as answered. `weights` (n,) says how many posts each drawn one stands for.
        """
        _, _, _, counted, chance = self._level(posts, None)
        n_drawn, moved = weights.sum() ** 2 / (weights @ weights), counted - self.counted
        mean = np.average(residuals, axis=0, weights=weights)
        spread = (n_drawn * np.average((residuals - mean) ** 2, axis=0, weights=weights) + 1) / (n_drawn + 3)
        # The residuals of the unanswered posts are a draw too.
        sampling = spread * (1 / n_drawn + 1 / max(posts.predicted.sum(), 1))
        variance = ((chance + np.maximum(*_reaches(moved, chance))) / Z_90) ** 2 + moved**2
        weight = weigh_answers(mean - self.shares + self.counted, variance, sampling).mean()
        answered = posts.answered + weight * (n_posts := posts.predicted.sum()) * nearest_shares(counted + mean)
        return Tally(
            (1 - weight) * posts.predicted, answered, posts.variance + weight * n_posts**2 * sampling, posts.unit
        )

    def _level(self, posts: Tally, within: Tally | None) -> _Level:
        usual = self.counted if within is None else self._level(within, None).counted
        n_posts = _total(posts.predicted) / posts.unit
        mix = (posts.predicted / posts.unit + _PRIOR_POSTS * usual) / (n_posts + _PRIOR_POSTS)
        smoothed = (np.clip(mix, 0, 1) * n_posts + 1) / (n_posts + 2)
        chance = Z_90 * np.sqrt(smoothed * (1 - smoothed) * (1 / np.maximum(n_posts, 1) + 1 / _TOPIC_POSTS))
        total = np.maximum(posts.size * posts.unit, 1e-12)
        left = 1 - _total(posts.answered) / total
        shares = posts.answered / total + left * nearest_shares(mix + self.shares - self.counted)
        noise = np.hypot(left * chance, Z_90 * np.sqrt(posts.variance) / total)
        return _Level(nearest_shares(shares + (0 if self.shift is None else self.shift)), noise, left, mix, chance)


class Anchor(NamedTuple):
    """What fitting finds of a sample. Its fields are those of a `ShareEstimator`."""

    shares: np.ndarray
    error: np.ndarray
    bias: float = 0.0
    shift: np.ndarray | None = None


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


def powered_by_answers(free: Anchor, sample: np.ndarray, drawn: np.ndarray, ranks: np.ndarray, bias: float) -> Anchor:
    """Prediction-powered inference: the `free` estimate plus the model's mean residual on posts drawn at random.

    `sample` (u, K) and `drawn` (n, K) are probabilities, and `ranks` (n,) answers with a `bias` as the estimator's.
    """
    truth, n_drawn = np.eye(drawn.shape[1])[ranks], len(ranks)
    residual = (truth - drawn).mean(axis=0)
    sampling = ((truth - drawn).var(axis=0) + 1 / n_drawn) / (truth.var(axis=0) + 1 / n_drawn) / (4 * n_drawn)
    # Answers from a period in another mood say less of this one.
    reach = np.maximum(*_reaches(sample.mean(axis=0) - drawn.mean(axis=0), 3 * sample.std(axis=0) / np.sqrt(n_drawn)))
    variance = sampling + (bias**2 + reach**2) / Z_90**2
    weight = weigh_answers(arcsine(free.shares + residual) - arcsine(free.shares), (free.error / Z_90) ** 2, variance)
    return Anchor(nearest_shares(free.shares + weight * residual), Z_90 * np.sqrt(weight * variance), bias)


class Difference(NamedTuple):
    """A difference, and the ends of its 90% interval."""

    value: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low > 0 or self.high < 0

    def row(self) -> Row:
        """As the tables hold it."""
        return {
            "difference": self.value,
            "difference_low": self.low,
            "difference_high": self.high,
            "clear": self.is_clear,
        }


def net_of(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Difference:
    """The net sentiment of class shares or their differences (K,), with its interval.

    The errors of the positive side, the negative side and the middle add up to zero, which fixes their correlation.
    """
    signs = class_signs(len(values))

    def half_width(positive: np.ndarray, negative: np.ndarray) -> float:
        up, down = np.linalg.norm(positive[signs > 0]), np.linalg.norm(negative[signs < 0])
        middle = np.linalg.norm((high - low)[signs == 0] / 2)
        return float(np.clip(np.sqrt(max(2 * up**2 + 2 * down**2 - middle**2, 0)), np.hypot(up, down), up + down))

    net, below, above = float(signs @ values), values - low, high - values
    return Difference(net, net - half_width(below, above), net + half_width(above, below))


def between_targets(shares: Sequence[Row], others: Sequence[Row]) -> list[Difference]:
    """One target's rows of `shares/` minus another's: for each class, and last for the net sentiment.

    Each target has a model of its own, so their errors count as independent.
    """
    (own, low, high), (other, other_low, other_high) = (
        np.array([[row[name] for row in rows] for name in ("share", "low", "high")]) for rows in (shares, others)
    )
    values = own - other
    ends = values - np.hypot(own - low, other_high - other), values + np.hypot(high - own, other - other_low)
    found = [*map(Difference, values.tolist(), *(end.tolist() for end in ends)), net_of(values, *ends)]
    if min(sum(row["n_posts"] for row in rows) for rows in (shares, others)) < FEW_POSTS:
        return [Difference(one.value, min(one.low, 0), max(one.high, 0)) for one in found]
    return found
