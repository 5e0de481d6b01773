"""Shares against other shares: the latest days against those before, and each group of posts against the rest."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pyarrow as pa

from tollspark.analysis.history import joined_days, sums_of_days
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate
from tollspark.analysis.tables.shares import CLASS_COLUMNS, Group, share_rows
from tollspark.core.schemas import COUNT, LABEL, NUMBER, ORDINAL, TEXT, Row
from tollspark.model.decisions import class_signs
from tollspark.model.shares import FEW_POSTS, Difference, net_of

DIFFERENCE_COLUMNS = {**dict.fromkeys(("difference", "difference_low", "difference_high"), NUMBER), "clear": pa.bool_()}
_COMPARISONS_COLUMNS = {
    **dict.fromkeys(("first_day", "last_day", "previous_first_day", "previous_last_day"), pa.date32()),
    **dict.fromkeys(("n_posts", "previous_n_posts"), COUNT),
    "label": LABEL,
    "label_rank": ORDINAL,
    **dict.fromkeys(("value", "previous_value"), NUMBER),
    **DIFFERENCE_COLUMNS,
    "same_model": pa.bool_(),
}


def _comparisons(target: ScoredTarget) -> Iterator[Row]:
    whole = {one.day: one for one in target.once(joined_days) if one.day and one.n_counted and not one.partial}
    if not whole:
        return
    # A shorter history is cut in half.
    last = max(whole)
    length = timedelta(min(target.settings.period_days, ((last - min(whole)).days + 1) // 2))
    now, before = ([one for day, one in whole.items() if end - length < day <= end] for end in (last, last - length))
    sizes = [sum(one.n_counted for one in days) for days in (now, before)]
    if min(sizes) < FEW_POSTS:
        return
    same_model = all(one.model_id == target.assignment.entry.fit for one in (*now, *before))
    estimator, periods = target.model.estimator, [sums_of_days(days).tally for days in (now, before)]
    found, signs = estimator.difference(periods[0], periods[1]), class_signs(len(target.scale))
    differences = [*map(Difference, *(part.tolist() for part in found)), net_of(*found)]
    values, previous = (np.append(shares, signs @ shares) for shares, _, _ in map(estimator.estimate, periods))
    for place, rank in enumerate([*range(len(signs)), None]):
        yield differences[place].row() | {
            "first_day": now[0].day,
            "last_day": now[-1].day,
            "previous_first_day": before[0].day,
            "previous_last_day": before[-1].day,
            "n_posts": sizes[0],
            "previous_n_posts": sizes[1],
            "label": None if rank is None else target.scale.values[rank],
            "label_rank": rank,
            "value": values[place],
            "previous_value": previous[place],
            "same_model": same_model,
        }


COMPARISONS = Table("comparisons", _COMPARISONS_COLUMNS, _comparisons)
"""A target's latest days against those before them: a row per class, and one for the net sentiment."""


def _group_shares(target: ScoredTarget) -> Iterator[Row]:
    groups, whole = target.aggregate.groups, target.aggregate.whole.tally
    for column, value in sorted(groups, key=lambda key: (key[0], -groups[key].counts.sum(), key[1])):
        posts = groups[column, value]
        # Where copies count once, a text may count in several groups.
        rest = Aggregate(*(part.clip(0) for part in vars(target.aggregate.whole - posts).values()))
        apart = target.model.estimator.difference(posts.tally, rest.tally, whole)
        rows = share_rows(target, [Group({"column": column, "value": value}, posts)], whole)
        for row, difference in zip(rows, map(Difference, *(part.tolist() for part in apart)), strict=True):
            yield row | difference.row()


GROUP_SHARES = Table(
    "group_shares", {"column": TEXT, "value": TEXT, **CLASS_COLUMNS, **DIFFERENCE_COLUMNS}, _group_shares
)
"""One row per target, value of a kept column and class: the shares among those posts, against all the others."""
