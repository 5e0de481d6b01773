"""The scores of several runs as one DataFrame, in which a post's rows can be told."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.core.schemas import SCORES, TEXT, has_own, sql_type
from tollspark.spark.tables import read_table
from tollspark.store.run import RunFolder, score_columns
from tollspark.store.sql_views import NAME, NAMING_COLUMNS, OWN_ID, current_sql, named_sql


def scores_of(spark: SparkSession, runs: Iterable[RunFolder], columns: Sequence[str] = ()) -> DataFrame:
    """The naming columns and these others, from runs of any release. One that a run lacks is null."""
    wanted, alike = list(dict.fromkeys(["run_id", "collection", *NAMING_COLUMNS, *columns])), defaultdict(list)
    for run in runs:
        if present := score_columns(run):
            own = [
                name for name in wanted if has_own(present, name) or (name in ("text_key", "text") and name in present)
            ]
            alike[tuple(own)].append(run.path("scores"))
    types = {name: sql_type(SCORES.get(name, TEXT)) for name in wanted}
    frames = [
        read_table(spark, *folders, schema=", ".join(f"{name} {types[name]}" for name in own)).select(
            *(name if name in own else F.lit(None).cast(kind).alias(name) for name, kind in types.items())
        )
        for own, folders in alike.items()
    ]
    return functools.reduce(
        DataFrame.union, frames or [spark.createDataFrame([], ", ".join(map(" ".join, types.items())))]
    )


def named(scores: DataFrame) -> DataFrame:
    """The rows, with the names that `current` and `link` read."""
    return scores.sparkSession.sql(named_sql("{scores}"), scores=scores)


def current(rows: DataFrame) -> DataFrame:
    """Those of the named rows that no later run's row replaces."""
    return rows.sparkSession.sql(current_sql("{rows}", ", ".join(rows.columns)), rows=rows)


def link(by_time: bool = True) -> Column:
    """Some hashes of each named row. It shares one with every row that may replace it.

    Without `by_time`, equal texts at one time share none for that alone.
    """
    by_name = (F.when(F.col(name).isNotNull(), F.xxhash64("collection", name)) for name in (NAME, "former_id"))
    by_text = (F.xxhash64("collection", "text_key", name) for name in (OWN_ID, "created_at")[: 1 + by_time])
    return F.explode(F.array_compact(F.array(*by_name, *by_text))).alias("link")
