"""A target's daily shares as a chart of at most a few dozen periods."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from tollspark.analysis.aggregates import class_signs

_MAX_PERIODS, _MAX_TICKS = 62, 8
# Nine times in ten. Estimated shares vary about a tenth more than counted ones.
_MARGIN_FACTOR = 1.645 * 1.1
_EPOCH = date(1970, 1, 1).toordinal()
# Dates this rare at either end are left out, if they would take up most of the chart.
_OUTLIER_SHARE = 0.005


@dataclass(frozen=True)
class Period:
    """One point of the chart: a day, week, month or year, and the net sentiment of its posts."""

    start: date
    place: float
    """Its middle, in percent of the chart's width."""
    n_posts: int
    net: float
    margin: float
    """How far sampling alone could move `net`."""


@dataclass(frozen=True)
class Timeline:
    """A target's chart of net sentiment. `unit` names the length of a period."""

    unit: str
    width: float
    """Of one period, in percent."""
    periods: list[Period]
    """Those with posts."""
    ticks: list[tuple[float, str]]
    """Places on the time axis, and their dates."""
    n_outliers: int

    @property
    def busiest(self) -> Period:
        """The period with the most posts, or the earliest of several."""
        return max(self.periods, key=lambda period: period.n_posts)

    @property
    def segments(self) -> list[list[Period]]:
        """The periods in groups of neighbours, since a line across a gap would show what nobody wrote."""
        found: list[list[Period]] = []
        for period in self.periods:
            if not found or period.place - found[-1][-1].place > 1.5 * self.width:
                found.append([])
            found[-1].append(period)
        return found

    @property
    def extremes(self) -> tuple[Period, Period] | None:
        """The worst and the best period, if chance cannot explain their difference."""
        worst = min(self.periods, key=lambda period: period.net + period.margin)
        best = max(self.periods, key=lambda period: period.net - period.margin)
        # The extremes of many periods stray further than any one does.
        return (worst, best) if best.net - worst.net > 1.5 * (best.margin + worst.margin) else None


def timeline(trends: pa.Table, n_classes: int) -> Timeline | None:
    """Lay out the chart from one target's rows of `trends/`. Give None if it has no dates."""
    if not len(trends):
        return None
    days, rows = np.unique(trends["day"].cast(pa.int32()).to_numpy(), return_inverse=True)
    signs, shares = class_signs(n_classes)[trends["label_rank"].to_numpy()], trends["share"].to_numpy()
    counts, net, polar = (
        np.bincount(rows, values) for values in (trends["n_posts"].to_numpy(), shares * signs, shares * signs**2)
    )
    kept = _without_outliers(days, counts)
    n_outliers = int(counts[~kept].sum())
    days, counts, net, polar = (part[kept] for part in (days, counts, net, polar))
    unit, starts = _period_starts(days)
    places = np.searchsorted(starts, days, side="right") - 1
    sizes, nets, polars = (np.bincount(places, counts * values) for values in (1, net, polar))
    periods = []
    for place in np.flatnonzero(sizes).tolist():
        size, mean = int(sizes[place]), float(nets[place] / sizes[place])
        # Two imagined posts of opposite tone keep a handful that agree from looking certain.
        margin = _MARGIN_FACTOR * np.sqrt((polars[place] - size * mean**2 + 2) / (size + 2) / size)
        periods.append(Period(_date(starts[place]), 100 * (place + 0.5) / len(starts), size, mean, float(margin)))
    return Timeline(unit, 100 / len(starts), periods, _ticks(unit, starts), n_outliers)


def _ticks(unit: str, starts: np.ndarray) -> list[tuple[float, str]]:
    step = -(-len(starts) // _MAX_TICKS)
    form = {"day": "{0.day} {0:%b}", "week": "{0.day} {0:%b}", "month": "{0:%b %Y}"}.get(unit, "{0.year}")
    places = range(step // 2, len(starts), step)
    return [(100 * (place + 0.5) / len(starts), form.format(_date(starts[place]))) for place in places]


def _date(day: int) -> date:
    return date.fromordinal(max(_EPOCH + int(day), 1))


def _without_outliers(days: np.ndarray, counts: np.ndarray) -> np.ndarray:
    reached = np.cumsum(counts) / counts.sum()
    first, last = days[np.searchsorted(reached, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])]
    reach = max(last - first, 30)
    return (days >= first - reach) & (days <= last + reach)


def _period_starts(days: np.ndarray) -> tuple[str, np.ndarray]:
    first, last = int(days[0]), int(days[-1])
    monday = first - (first + 3) % 7
    for unit, starts in (("day", range(first, last + 1)), ("week", range(monday, last + 1, 7))):
        if len(starts) <= _MAX_PERIODS:
            return unit, np.array(starts)
    months, years = (np.arange(np.datetime64(first, "D").astype(kind), np.datetime64(last, "D").astype(kind) + 1)
                     for kind in ("datetime64[M]", "datetime64[Y]"))  # fmt: skip
    step = -(-len(years) // _MAX_PERIODS)
    unit, found = ("month", months) if len(months) <= _MAX_PERIODS else ("year", years[::step])
    return unit if step == 1 else f"{step} years", found.astype("datetime64[D]").astype(int)
