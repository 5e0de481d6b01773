"""Sums over a target's scores, from which its shares are estimated."""

from dataclasses import dataclass, field
from datetime import date, datetime

import numpy as np


@dataclass
class Aggregate:
    """How many of the posts that count in shares have each label.

    A post with no known word says nothing of the mix, so the estimate reads only the `informative` ones' labels and
    summed probabilities.
    """

    counts: np.ndarray
    informative: np.ndarray
    probabilities: np.ndarray


@dataclass
class CollectionAggregate:
    whole: Aggregate
    days: dict[date, Aggregate] = field(default_factory=dict)
    by_status: dict[str, int] = field(default_factory=dict)
    confidence: float = 0
    newest: datetime | None = None
