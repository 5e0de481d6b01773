"""A target's daily shares as a chart of at most a few dozen periods."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from tollspark.model.decisions import class_signs

_MAX_PERIODS, _MAX_TICKS = 62, 8
_Z_90 = 1.645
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
    """How far chance could move `net`."""
    is_partial: bool
    has_event: bool
    counted_net: float
    counted_margin: float
    """The same for its labels, which tell whether periods differ whatever the model's errors are."""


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
    span: tuple[date, date]

    @property
    def noun(self) -> str:
        """What to call one period."""
        return "period" if self.unit[0].isdigit() else self.unit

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
        """The worst and the best whole period, if chance cannot explain their difference."""
        if not (whole := [period for period in self.periods if not period.is_partial]):
            return None
        worst = min(whole, key=lambda period: period.net + chance(period.n_posts))
        best = max(whole, key=lambda period: period.net - chance(period.n_posts))
        gap = best.counted_net - worst.counted_net
        # The extremes of many periods stray further than any one does.
        return (worst, best) if gap > 1.5 * (best.counted_margin + worst.counted_margin) else None


def chance(n_posts: int) -> float:
    """About how far chance moves the net sentiment of so many posts. It keeps small days from the ends of a ranking."""
    return 1.5 / n_posts**0.5


def timeline(trends: pa.Table, n_classes: int, events: Collection[date] = ()) -> Timeline | None:
    """Lay out the chart from one target's rows of `history/trends` or `trends/`. Give None if it has no dates."""
    if not len(trends):
        return None
    days, rows = np.unique(trends["day"].cast(pa.int32()).to_numpy(), return_inverse=True)
    signs, n_posts = class_signs(n_classes)[trends["label_rank"].to_numpy()], trends["n_posts"].to_numpy()
    counts, net, counted, polar = (
        np.bincount(rows, values)
        for values in (n_posts, trends["share"].to_numpy() * signs, n_posts * signs, n_posts * signs**2)
    )
    # Runs of earlier releases lack these columns.
    low, high, partial = (
        np.nan_to_num(trends[name].to_numpy().astype(float)) if name in trends.column_names else np.zeros(len(trends))
        for name in ("change_low", "change_high", "partial")
    )
    error = sum(np.sqrt(np.bincount(rows, (signs == side) * (high - low) ** 2)) / 2 for side in (-1, 1))
    unusual = np.isin(days, [day.toordinal() - _EPOCH for day in events])
    kept = _without_outliers(days, counts)
    unit, starts = _period_starts(days[kept])
    places = np.searchsorted(starts, days[kept], side="right") - 1
    sizes, nets, counted, polar, errors, partial, marked = (
        np.bincount(places, values[kept])
        for values in (counts, counts * net, counted, polar, (counts * error) ** 2, np.bincount(rows, partial), unusual)
    )
    if unit != "day":
        partial[1:-1] = 0
        partial[0] += days[kept][0] > starts[0]
        partial[-1] += len(_period_starts(np.append(days[kept], days[kept][-1] + 1))[1]) == len(starts)
    periods = []
    for place in np.flatnonzero(sizes).tolist():
        size, mean = int(sizes[place]), counted[place] / sizes[place]
        # Two imagined posts of opposite tone keep a handful that agree from looking certain.
        margin = float(_Z_90 * np.sqrt((polar[place] - size * mean**2 + 2) / (size + 2) / size))
        position = _date(starts[place]), 100 * (place + 0.5) / len(starts)
        estimate = nets[place] / size, max(margin, np.sqrt(errors[place]) / size)
        periods.append(Period(*position, size, *estimate, partial[place] > 0, marked[place] > 0, mean, margin))
    span = _date(days[kept][0]), _date(days[kept][-1])
    return Timeline(unit, 100 / len(starts), periods, _ticks(unit, starts), int(counts[~kept].sum()), span)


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
