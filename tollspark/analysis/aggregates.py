"""Sums over a target's scores, from which its shares are estimated."""

from collections import Counter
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


@dataclass
class CollectionAggregate:
    """A target's sums in all, by day and by subject. `confidence` is summed over the posts that count in shares."""

    whole: Aggregate
    days: dict[date, Aggregate] = field(default_factory=dict)
    subjects: dict[str, Aggregate] = field(default_factory=dict)
    by_status: Counter[str] = field(default_factory=Counter)
    confidence: float = 0
    newest: datetime | None = None

    def add(
        self, status: str, rank: int, day: date | None, n_counted: int, n_posts: int, probabilities: Sequence[float]
    ) -> None:
        """Add posts of one status, label and day. `probabilities` (K,) is summed over the `n_counted` of them."""
        self.by_status[status] += n_posts
        if status == "unsupported_language":
            return
        self.confidence += probabilities[rank]
        daily = [] if day is None else [self.days.setdefault(day, Aggregate.empty(len(probabilities)))]
        for part in (self.whole, *daily):
            part.counts[rank] += n_counted
            if status == "ok":
                part.informative[rank] += n_counted
                part.probabilities += probabilities


def class_signs(n_classes: int) -> np.ndarray:
    """Give each class's part in the net sentiment, (K,): -1 below the middle of the scale, 0 at it and 1 above it."""
    return np.sign(np.arange(n_classes) - (n_classes - 1) / 2)
