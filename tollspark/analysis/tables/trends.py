"""One row per target, day and class: the shares of that day's posts."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table, shares
from tollspark.core.schemas import Row


def _rows(target: ScoredTarget) -> Iterator[Row]:
    for day, posts in sorted(target.aggregate.days.items()):
        yield from (row | {"day": day} for row in shares.share_rows(target, posts))


TABLE = Table({"day": pa.date32(), **shares.COLUMNS}, _rows)
