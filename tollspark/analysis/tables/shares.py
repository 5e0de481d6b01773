"""The estimated class shares of a run's posts, with their intervals: by target, day and subject."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tollspark.analysis.copies import distinct_shares
from tollspark.analysis.footing import baseline, previous_shares
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, LABEL, NUMBER, ORDINAL, TEXT, Row
from tollspark.model.shares import Tally, net_of

CLASS_COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high"), NUMBER),
}
_CHANGES, _NET = ("change", "change_low", "change_high"), ("net_sentiment", "net_sentiment_low", "net_sentiment_high")
COLUMNS = CLASS_COLUMNS | dict.fromkeys(_CHANGES, NUMBER)
NET_COLUMNS = dict.fromkeys(_NET, NUMBER)
DAILY_COLUMNS = {"day": pa.date32(), **COLUMNS, **NET_COLUMNS}

PREVIOUS_SHARES = Table(
    "diagnostics/previous_shares",
    {"label_rank": ORDINAL, "share": NUMBER, "stated_share": NUMBER},
    previous_shares,
    for_report=True,
)
"""The shares of the run before, which the report compares with even after that run is pruned."""

_WEIGHTED = ("weighted_share", "weighted_low", "weighted_high")
_REACH_COLUMNS = {**dict.fromkeys(_WEIGHTED, NUMBER), "reach": COUNT, "top_post_share": NUMBER}


class Group(NamedTuple):
    """Some of a target's posts: the columns that `name` them, and their sums."""

    name: Row
    sums: Aggregate


def share_rows(target: ScoredTarget, groups: Sequence[Group], within: Tally | None = None) -> Iterator[Row]:
    """Estimate each group's shares and their change, as one row per class, lowest first."""
    if not groups:
        return
    estimator, posts = target.model.estimator, Tally.stacked(one.sums.tally for one in groups)
    levels, changes = estimator.estimate(posts, within), estimator.difference(posts, target.once(baseline), within)
    for group, level, change in zip(groups, np.stack(levels, 1), np.stack(changes, 1), strict=True):
        counts, net = group.sums.counts, dict(zip(_NET, np.clip(net_of(*level), -1, 1), strict=True))
        for rank, label in enumerate(target.scale.values):
            counted = counts[rank] / counts.sum() if counts.any() else None
            values = label, rank, counts[rank], counted, *level[:, rank], *change[:, rank]
            yield group.name | dict(zip(COLUMNS, values, strict=True)) | net


def _weighted(target: ScoredTarget, days: Iterable[date | None], within: Aggregate) -> list[Row]:
    """For each class, its share of the reach on these days.

    A group counts as its effective number of posts, so one viral post widens the interval and moves the share little.
    """
    by_day = target.aggregate.reach
    if not (own := [by_day[day] for day in days if day in by_day]) or not any(one.top for one in by_day.values()):
        return [{}] * len(target.scale)
    reach = sum(own[1:], own[0])
    facts = {"reach": reach.total, "top_post_share": (reach.top + 1) / reach.total}
    ends = np.stack(target.model.estimator.estimate(reach.tally, within.tally), 1)
    return [facts | dict(zip(_WEIGHTED, values, strict=True)) for values in ends]


def _shares(target: ScoredTarget) -> Iterator[Row]:
    distinct, weighted = distinct_shares(target), _weighted(target, target.aggregate.reach, target.aggregate.whole)
    for row in share_rows(target, [Group({}, target.aggregate.total)]):
        yield (
            row
            | weighted[row["label_rank"]]
            | {"distinct_share": None if distinct is None else distinct[row["label_rank"]]}
        )


SHARES = Table("shares", COLUMNS | {"distinct_share": NUMBER} | _REACH_COLUMNS, _shares)
"""One row per target and class: its estimated share, with an interval."""


def _trends(target: ScoredTarget) -> Iterator[Row]:
    days = {day: target.aggregate.on(day) for day in sorted(target.aggregate.days)}
    weighted = {day: _weighted(target, [day], target.aggregate.days[day]) for day in days}
    posts = target.most_seen().sort_by([("reach", "ascending"), ("id", "ascending")]).select(["day", "id", "text"])
    seen = {one["day"]: {EXAMPLE_IDS: [one["id"]], "quotes": {one["id"]: one["text"]}} for one in posts.to_pylist()}
    for row in share_rows(target, [Group({"day": day}, sums) for day, sums in days.items()]):
        yield row | weighted[row["day"]][row["label_rank"]] | seen.get(row["day"], {})


TRENDS = Table("trends", DAILY_COLUMNS | _REACH_COLUMNS | {EXAMPLE_IDS: pa.list_(TEXT)}, _trends)
"""One row per target, day and class: the shares of that day's posts, and its post with the most reach."""


def _subject_shares(target: ScoredTarget) -> Iterator[Row]:
    groups = [Group({"subject": subject}, sums) for subject, sums in sorted(target.aggregate.subjects.items())]
    return share_rows(target, groups, target.aggregate.whole.tally)


SUBJECT_SHARES = Table("subject_shares", {"subject": TEXT, **COLUMNS}, _subject_shares)
"""One row per target, subject and class: the shares among the posts about that subject."""
