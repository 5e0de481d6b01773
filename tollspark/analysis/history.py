"""A target's days over all runs: this run's, joined to those that the last one stored."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, datetime, time, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

import numpy as np

from tollspark.analysis.footing import on_this_footing
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.sums import Aggregate, CollectionAggregate, Extent
from tollspark.core.schemas import Row
from tollspark.model.decisions import class_signs
from tollspark.model.shares import Tally
from tollspark.store.cache import fingerprint
from tollspark.store.run import RunFolder

# The silence that marks a day as partial is so many hours, and so many mean gaps between its posts, longer than is
# usual. Within the history it takes more, since nights are quiet.
_AT_AN_END, _WITHIN = (1.5, 7), (6, 20)
_USUAL_POSTS = 20


class Dated(Protocol):
    """A day, with the number and the first and last time of its posts."""

    day: date | None
    n_posts: int
    first_post: datetime | None
    last_post: datetime | None


def partial_days(days: Sequence[Dated], zone: str) -> list[bool]:
    """For days in order: whether each is today, or its posts start much later or end much earlier than the others'."""
    place, found = ZoneInfo(zone), []
    silences = np.array([_silences(one, place) for one in days]).reshape(-1, 2)
    usual = np.flatnonzero([one.n_posts >= _USUAL_POSTS for one in days])
    for number, one in enumerate(days):
        others = usual[(usual != number) & (np.abs(usual - number) <= 14)]
        if len(others):
            excess = silences[number] - np.quantile(silences[others], 0.5, axis=0, method="lower")
        else:  # Posts that carry a date alone all have the same time.
            excess = silences[number] * (one.first_post != one.last_post)
        limits = [_AT_AN_END if number == end else _WITHIN for end in (0, len(days) - 1)]
        longest = [max(hours, gaps * 24 / one.n_posts) for hours, gaps in limits]
        found.append(bool((excess > longest).any()) or one.day == datetime.now(place).date())
    return found


def _silences(one: Dated, place: ZoneInfo) -> tuple[float, float]:
    """The hours before a day's first post, and after its last."""
    assert one.day and one.first_post and one.last_post
    start, hour = datetime.combine(one.day, time.min, place), timedelta(hours=1)
    return (one.first_post - start) / hour, 24 - (one.last_post - start) / hour


@dataclass
class Day:
    """A row of `history/days`. The day None stands for the posts without a time."""

    day: date | None
    runs: list[str]
    """The runs that hold its posts."""
    n_posts: int
    digest: int
    first_post: datetime | None
    last_post: datetime | None
    sums: Aggregate
    """On the footing of the present model, but for its `counts`."""
    model_id: str
    basis: str
    """Equal for models that learned from the same sources, settings and labels, and so label alike."""
    themes_since: str | None = None
    theme_names: list[str] = field(default_factory=list)
    theme_posts: list[int] = field(default_factory=list)
    theme_negative: list[int] = field(default_factory=list)
    shares: Sequence[float] = ()
    """As in `history/trends`."""
    partial: bool = False
    n_sampled: int = 0
    term_keys: Sequence[int] | np.ndarray | None = None
    term_counts: Sequence[int] | np.ndarray | None = None
    """How many of the sampled posts use each term. Only the latest days keep these."""
    words: list[str] = field(default_factory=list)
    example_ids: list[str] = field(default_factory=list)
    """What sets the day apart from those around it."""

    @classmethod
    def of_row(cls, row: Row) -> "Day":
        """From its stored form."""
        return cls(sums=Aggregate.of_row(row), **{one.name: row[one.name] for one in fields(cls) if one.name != "sums"})

    @functools.cached_property
    def n_counted(self) -> int:
        """The posts that count in its shares."""
        return int(self.sums.counts.sum())

    @functools.cached_property
    def by_theme(self) -> dict[str, tuple[int, int]]:
        """Each theme's posts, and its negative posts."""
        return dict(zip(self.theme_names, zip(self.theme_posts, self.theme_negative, strict=True), strict=True))

    @functools.cached_property
    def net(self) -> float:
        """Its estimated net sentiment, from -1 to 1."""
        return float(class_signs(len(self.shares)) @ np.array(self.shares))

    def row(self) -> Row:
        """As it is stored."""
        return {one.name: getattr(self, one.name) for one in fields(self)} | vars(self.sums)


def joined_days(target: ScoredTarget) -> list[Day]:
    """The target's days in order, and then any posts without a time. Their words are still the earlier runs'."""
    past, own = target.past, target.aggregate
    rows = past.stored.rows("history/days", target.name)
    days = {one.day: replace(one, sums=on_this_footing(target, one.sums, past.last)) for one in map(Day.of_row, rows)}
    # Earlier releases left each day on the footing of its own model.
    linked = {row["day"] for row in rows if row.get("answered") is not None}
    for day in {*own.extents, *past.holders}:
        old, holders, is_own = days.get(day), past.holders.get(day, []), day in own.extents
        sums = past.recounted if holders and past.recounted else own
        runs, extent = [run.id for run in holders] + [target.run_id] * is_own, sums.extents.get(day, Extent())
        if old and day in past.pruned and extent.n_posts < old.n_posts:
            continue
        if not extent.n_posts:
            days.pop(day, None)
        elif old and day in linked and not is_own and (extent.n_posts, extent.digest) == (old.n_posts, old.digest):
            days[day] = replace(old, runs=runs)
        else:
            kept = ("n_sampled", "term_keys", "term_counts", "words", "example_ids") if old else ()
            new = _day(target, day, sums, runs, None if is_own else holders[-1])
            if (
                old
                and day in linked
                and is_own
                and holders
                and old.n_posts + own.extents[day].n_posts == extent.n_posts
            ):
                new.sums = old.sums + own.on(day)  # Each part keeps its footing, and what random answers showed.
            days[day] = replace(new, **{name: getattr(old, name) for name in kept})
    dated = [days[day] for day in sorted(filter(None, days))]
    for one, partial in zip(dated, partial_days(dated, target.settings.time_zone), strict=True):
        one.partial = partial
    joined = [*dated, days[None]] if None in days else dated
    if joined:
        tallies = Tally.stacked(one.sums.tally for one in joined)
        for one, shares in zip(joined, target.model.estimator.estimate(tallies).value.tolist(), strict=True):
            one.shares = shares
    return joined


def _day(
    target: ScoredTarget, day: date | None, aggregate: CollectionAggregate, runs: list[str], holder: RunFolder | None
) -> Day:
    """A day whose latest posts are tonight's, or else the `holder`'s."""
    entry, n_classes = holder.manifest.models[target.name] if holder else target.assignment.entry, len(target.scale)
    extent, themed, sums = aggregate.extents[day], aggregate.daily_themes[day], aggregate.on(day)
    themes = target.themes if day in target.aggregate.extents else None
    names = list(dict.fromkeys([*(themes.labels if themes else ()), *sorted(name for name, _ in themed)]))
    counts = np.array([[themed[name, rank] for rank in range(n_classes)] for name in names]).reshape(-1, n_classes)
    basis = {reason: one for reason, one in entry.basis.items() if reason != "overlap_changed"}
    return Day(
        *(day, runs, extent.n_posts, extent.digest, extent.first, extent.last),
        sums=on_this_footing(target, sums, holder),
        model_id=entry.fit,
        basis=fingerprint(basis or entry.fit, entry.method_version, entry.feature_version),
        themes_since=themes.since if themes else None,
        theme_names=names,
        theme_posts=counts.sum(axis=1).tolist(),
        theme_negative=counts[:, class_signs(n_classes) < 0].sum(axis=1).tolist(),
    )


def sums_of_days(days: Sequence[Day]) -> Aggregate:
    """Several days together."""
    return sum((one.sums for one in days[1:]), days[0].sums)
