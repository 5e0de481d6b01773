"""Spark's queries of scores: those of several runs, in which a post's rows can be told, and sums by any group."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from tollspark.analysis.sums import (
    SUMMED_COLUMNS,
    Aggregate,
    CollectionAggregate,
    as_aggregates,
    merge_sums,
    sums_of,
)
from tollspark.core.schemas import SCORES, TEXT, has_own, sql_type
from tollspark.spark.scans import reduce
from tollspark.spark.tables import Table, quoted, read_table
from tollspark.store.run import RunFolder, score_columns
from tollspark.store.sql_views import NAME, NAMING_COLUMNS, OWN_ID, current_sql, named_sql

_MAX_SUBJECTS, _MAX_VALUES = 200, 50
# A rarer value, such as an author's name, could give a post away and would outlive its deletion.
_MIN_GROUP_POSTS = 5
_SUMMED = ("status", "label_rank", "scored_by", "confidence", "text_key")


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


def aggregate_scores(
    scores: Table | DataFrame, n_classes: int, count_copies: bool, zone: str = "UTC", without: Sequence[str] = ()
) -> dict[str, CollectionAggregate]:
    """Sum the scores by collection. Unless `count_copies`, a text counts once in shares, on its first day."""
    present = scores.schema.names
    columns = [name for name in SUMMED_COLUMNS if name in present and name not in without]
    if not count_copies:
        rows = scores.frame if isinstance(scores, Table) else scores
        scores = rows.groupBy(*(name for name in columns if name not in ("confidence", "created_at", "reach"))).agg(
            *[F.max("reach").alias("reach")] * ("reach" in columns),
            F.first("confidence").alias("confidence"),
            F.min("created_at").alias("created_at"),
            F.max("created_at").alias("newest"),
            F.count("*").alias("copies"),
        )
        columns = scores.columns
    return as_aggregates(reduce(scores, columns, functools.partial(sums_of, zone=zone), merge_sums), n_classes)


def day_number(zone: str) -> Column:
    """The day of each post in this time zone, counted from EPOCH."""
    local = F.col("created_at") if zone == "UTC" else F.from_utc_timestamp("created_at", zone)
    return F.floor(F.unix_micros(local) / 86_400e6)


def aggregate_subjects(scores: DataFrame, n_classes: int, count_copies: bool) -> dict[tuple[str, str], Aggregate]:
    """Sum the scores by collection and subject, for each collection's most frequent subjects."""
    found = aggregate_groups(scores, ["subject"], n_classes, count_copies, _MAX_SUBJECTS, 1)
    return {(name, subject): sums for (name, _, subject), sums in found.items()}


def aggregate_groups(
    scores: DataFrame,
    columns: Sequence[str],
    n_classes: int,
    count_copies: bool,
    most_values: int = _MAX_VALUES,
    fewest_posts: int = _MIN_GROUP_POSTS,
) -> dict[tuple[str, str, str], Aggregate]:
    """Sum the scores by collection, column and value, for the most frequent values of each of these columns."""
    values = [F.struct(F.lit(name).alias("column"), quoted(name).cast("string").alias("value")) for name in columns]
    rows = scores.select("collection", *_SUMMED, F.inline(F.array(*values))).where(F.col("value").isNotNull())
    keys = ["collection", "column", "value"]
    sizes = rows.groupBy(keys).count().where(F.col("count") >= fewest_posts)
    place = F.row_number().over(Window.partitionBy(keys[:2]).orderBy(F.desc("count"), "value"))
    frequent = sizes.withColumn("place", place).where(F.col("place") <= most_values)
    rows = rows.join(F.broadcast(frequent), keys, "left_semi").withColumns(
        {"collection": F.to_json(F.array(*keys)), "created_at": F.lit(None).cast("timestamp")}
    )
    found = aggregate_scores(rows, n_classes, count_copies)
    return {tuple(json.loads(key)): one.whole for key, one in found.items()}
