"""Sums over a target's scores, from which its shares are estimated."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

import numpy as np


@dataclass
class Aggregate:
    """How many of the posts that count in shares have each label. Each array has the shape (K,).

    A post with no known word says nothing of the mix, so the estimate reads only the `informative` ones' labels and
    summed probabilities.
    """

    counts: np.ndarray
    informative: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def empty(cls, n_classes: int) -> "Aggregate":
        """Start sums that hold no post."""
        return cls(np.zeros(n_classes, np.int64), np.zeros(n_classes, np.int64), np.zeros(n_classes))

    def __add__(self, other: "Aggregate") -> "Aggregate":
        return Aggregate(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __sub__(self, other: "Aggregate") -> "Aggregate":
        return Aggregate(
            *(mine - theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass
class Extent:
    """Which posts a day holds: their number, a hash that their order does not affect, and their first and last time."""

    n_posts: int = 0
    digest: int = 0
    first: datetime | None = None
    last: datetime | None = None

    def __add__(self, other: "Extent") -> "Extent":
        times = list(filter(None, (self.first, self.last, other.first, other.last)))
        span = min(times, default=None), max(times, default=None)
        return Extent(self.n_posts + other.n_posts, self.digest ^ other.digest, *span)


@dataclass
class CollectionAggregate:
    """A target's sums in all, by day and by subject. `confidence` is summed over the posts that count in shares."""

    whole: Aggregate
    days: dict[date, Aggregate] = field(default_factory=dict)
    subjects: dict[str, Aggregate] = field(default_factory=dict)
    groups: dict[tuple[str, str], Aggregate] = field(default_factory=dict)
    """By kept column and value."""
    by_status: Counter[str] = field(default_factory=Counter)
    confidence: float = 0
    newest: datetime | None = None
    extents: dict[date | None, Extent] = field(default_factory=lambda: defaultdict(Extent))
    themes: dict[str, Aggregate] = field(default_factory=dict)
    by_theme: Counter[str | None] = field(default_factory=Counter)
    daily_themes: dict[date | None, Counter[tuple[str, int]]] = field(default_factory=lambda: defaultdict(Counter))
    """The posts that count in shares, by theme and label."""

    def add(
        self,
        status: str,
        rank: int,
        day: date | None,
        n_counted: int,
        n_posts: int,
        probabilities: Sequence[float],
        theme: str | None = None,
    ) -> None:
        """Add posts of one status, label, day and theme. `probabilities` (K,) is summed over the `n_counted`."""
        self.by_status[status] += n_posts
        self.by_theme[theme] += n_posts
        if status == "unsupported_language":
            return
        self.confidence += probabilities[rank]
        daily = [] if day is None else [self.days.setdefault(day, Aggregate.empty(len(probabilities)))]
        themed = [] if theme is None else [self.themes.setdefault(theme, Aggregate.empty(len(probabilities)))]
        if theme is not None:
            self.daily_themes[day][theme, rank] += n_counted
        for part in (self.whole, *daily, *themed):
            part.counts[rank] += n_counted
            if status == "ok":
                part.informative[rank] += n_counted
                part.probabilities += probabilities


def class_signs(n_classes: int) -> np.ndarray:
    """Give each class's part in the net sentiment, (K,): -1 below the middle of the scale, 0 at it and 1 above it."""
    return np.sign(np.arange(n_classes) - (n_classes - 1) / 2)
