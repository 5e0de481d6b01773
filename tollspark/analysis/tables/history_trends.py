"""One row per target, day and class, over all runs."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tollspark.analysis.history import joined_days
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.core.schemas import COUNT, LABEL, NUMBER, ORDINAL, Row

CLASS_COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high"), NUMBER),
}
_CHANGE_COLUMNS = dict.fromkeys(("change", "change_low", "change_high"), NUMBER)


def class_rows(target: ScoredTarget, counts: np.ndarray, estimates: Sequence) -> Iterator[Row]:
    """A row per class, from the posts (K,) with each label, and the shares with the ends of their intervals (3, K)."""
    for rank, (label, count, *estimate) in enumerate(zip(target.scale.values, counts, *estimates, strict=True)):
        counted = count / counts.sum() if counts.any() else None
        yield dict(zip(CLASS_COLUMNS, (label, rank, count, counted, *estimate), strict=True))


def _rows(target: ScoredTarget) -> Iterator[Row]:
    for one in target.once(joined_days):
        if one.day and one.n_counted:
            for row in class_rows(target, one.sums.counts, (one.shares, one.low, one.high)):
                change = {name: getattr(one, name)[row["label_rank"]] for name in _CHANGE_COLUMNS}
                yield row | change | {"day": one.day, "partial": one.partial}


TABLE = Table({"day": pa.date32(), **CLASS_COLUMNS, **_CHANGE_COLUMNS, "partial": pa.bool_()}, _rows)
