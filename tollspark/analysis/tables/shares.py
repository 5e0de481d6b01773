"""The estimated class shares of a run's posts, with their intervals: by target, by day and by subject."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.copies import distinct_shares
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate
from tollspark.core.schemas import COUNT, LABEL, NUMBER, ORDINAL, TEXT, Row

COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high", "change", "change_low", "change_high"), NUMBER),
}

PREVIOUS_SHARES = Table(
    "diagnostics/previous_shares",
    {"label_rank": ORDINAL, "share": NUMBER},
    lambda target: target.previous.rows("shares", target.name),
    for_report=True,
)
"""The shares of the run before, which the report compares with even after that run is pruned."""


def share_rows(target: ScoredTarget, posts: Aggregate) -> Iterator[Row]:
    """Estimate the class shares among some of the target's posts, as one row per class, lowest first."""
    shares, low, high = target.model.estimator.estimate(posts.informative, posts.probabilities)
    change = target.model.estimator.change(posts.informative, posts.probabilities)
    total = posts.counts.sum()
    for rank, label in enumerate(target.scale.values):
        yield {
            "label": label,
            "label_rank": rank,
            "n_posts": posts.counts[rank],
            "share_counted": posts.counts[rank] / total if total else None,
            "share": shares[rank],
            "low": low[rank],
            "high": high[rank],
            "change": change.value[rank],
            "change_low": change.low[rank],
            "change_high": change.high[rank],
        }


def _shares(target: ScoredTarget) -> Iterator[Row]:
    distinct = distinct_shares(target)
    for row in share_rows(target, target.aggregate.whole):
        yield row | {"distinct_share": None if distinct is None else distinct[row["label_rank"]]}


SHARES = Table("shares", COLUMNS | {"distinct_share": NUMBER}, _shares)
"""One row per target and class: its estimated share, with an interval."""


def _trends(target: ScoredTarget) -> Iterator[Row]:
    for day, posts in sorted(target.aggregate.days.items()):
        yield from (row | {"day": day} for row in share_rows(target, posts))


TRENDS = Table("trends", {"day": pa.date32(), **COLUMNS}, _trends)
"""One row per target, day and class: the shares of that day's posts."""


def _subject_shares(target: ScoredTarget) -> Iterator[Row]:
    for subject, posts in sorted(target.aggregate.subjects.items()):
        yield from (row | {"subject": subject} for row in share_rows(target, posts))


SUBJECT_SHARES = Table("subject_shares", {"subject": TEXT, **COLUMNS}, _subject_shares)
"""One row per target, subject and class: the shares among the posts about that subject."""
