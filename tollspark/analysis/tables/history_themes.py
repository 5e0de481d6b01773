"""One row per target, day and theme, over all runs."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.history import joined_days
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.core.schemas import COUNT, TEXT, Row


def _rows(target: ScoredTarget) -> Iterator[Row]:
    for one in target.once(joined_days):
        for name, n_posts, n_negative in zip(one.theme_names, one.theme_posts, one.theme_negative, strict=True):
            if n_posts:
                yield {"day": one.day, "theme": name, "n_posts": n_posts, "n_negative": n_negative}


TABLE = Table({"day": pa.date32(), "theme": TEXT, "n_posts": COUNT, "n_negative": COUNT}, _rows)
