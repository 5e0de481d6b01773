"""One row per target and class: its estimated share, with an interval."""

from collections.abc import Iterator

from tollspark.analysis.aggregates import Aggregate
from tollspark.analysis.copies import distinct_shares
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.core.schemas import COUNT, LABEL, NUMBER, ORDINAL, Row

COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high", "change", "change_low", "change_high"), NUMBER),
}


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


def _rows(target: ScoredTarget) -> Iterator[Row]:
    distinct = distinct_shares(target)
    for row in share_rows(target, target.aggregate.whole):
        yield row | {"distinct_share": None if distinct is None else distinct[row["label_rank"]]}


TABLE = Table(COLUMNS | {"distinct_share": NUMBER}, _rows)
