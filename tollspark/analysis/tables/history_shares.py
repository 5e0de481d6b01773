"""One row per target and class: its share among the posts of all runs."""

from collections.abc import Iterator

import numpy as np

from tollspark.analysis.history import joined_days, shares_of
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.analysis.tables.history_trends import CLASS_COLUMNS, class_rows
from tollspark.core.schemas import Row


def _rows(target: ScoredTarget) -> Iterator[Row]:
    if days := target.once(joined_days):
        yield from class_rows(target, np.sum([one.sums.counts for one in days], axis=0), shares_of(days, target))


TABLE = Table(CLASS_COLUMNS, _rows)
