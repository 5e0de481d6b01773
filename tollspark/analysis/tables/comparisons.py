"""Shares against other shares: the latest days against those before, and each group of posts against the rest."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pyarrow as pa

from tollspark.analysis.comparisons import Difference, between_targets, net_of
from tollspark.analysis.history import Day, joined_days, shares_of
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate, class_signs
from tollspark.analysis.tables.history import CLASS_COLUMNS, class_rows
from tollspark.core.schemas import COUNT, LABEL, NUMBER, ORDINAL, TEXT, Row

DIFFERENCE_COLUMNS = {**dict.fromkeys(("difference", "difference_low", "difference_high"), NUMBER), "clear": pa.bool_()}
_MIN_POSTS = 20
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
    if min(sizes) < _MIN_POSTS:
        return
    same_model = all(one.model_id == target.assignment.entry.model_id for one in (*now, *before))
    estimates, signs = [shares_of(days, target) for days in (now, before)], class_signs(len(target.scale))
    differences = _by_one_model(target, now, before) if same_model else between_targets(*map(_as_rows, estimates))
    values, previous = (np.append(shares, signs @ shares) for shares, _, _ in estimates)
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


def _by_one_model(target: ScoredTarget, now: list[Day], before: list[Day]) -> list[Difference]:
    """The model's error in the level is the same in both periods, and cancels."""
    sums = (sum((one.sums for one in days), Aggregate.empty(len(target.scale))) for days in (now, before))
    found = target.model.estimator.difference(*((one.informative, one.probabilities) for one in sums))
    return [*map(Difference, *(part.tolist() for part in found)), net_of(*found)]


def _as_rows(estimate: tuple[np.ndarray, ...]) -> list[Row]:
    return [{"share": share, "low": low, "high": high} for share, low, high in zip(*estimate, strict=True)]


COMPARISONS = Table("comparisons", _COMPARISONS_COLUMNS, _comparisons)
"""A target's latest days against those before them: a row per class, and one for the net sentiment."""


def _group_shares(target: ScoredTarget) -> Iterator[Row]:
    groups, estimator = target.aggregate.groups, target.model.estimator
    for column, value in sorted(groups, key=lambda key: (key[0], -groups[key].counts.sum(), key[1])):
        posts, rest = groups[column, value], target.aggregate.whole - groups[column, value]
        own = posts.informative, posts.probabilities
        apart = estimator.difference(own, (rest.informative.clip(0), rest.probabilities))
        rows = class_rows(target, posts.counts, estimator.estimate(*own))
        for row, difference in zip(rows, map(Difference, *(part.tolist() for part in apart)), strict=True):
            yield row | {"column": column, "value": value} | difference.row()


GROUP_SHARES = Table(
    "group_shares", {"column": TEXT, "value": TEXT, **CLASS_COLUMNS, **DIFFERENCE_COLUMNS}, _group_shares
)
"""One row per target, value of a kept column and class: the shares among those posts, against all the others."""
