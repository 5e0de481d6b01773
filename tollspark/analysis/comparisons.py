"""Whether two sets of class shares differ by more than chance and the models' errors can explain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tollspark.analysis.sums import class_signs
from tollspark.core.schemas import Row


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
    return [*map(Difference, values.tolist(), *(end.tolist() for end in ends)), net_of(values, *ends)]
