"""Sums over a run's scores, small enough for the driver: by collection and day."""

import functools
import json
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate
from tollspark.analysis.score_sums import SUMMED_COLUMNS, as_aggregates, merge_sums, sums_of
from tollspark.execution.columns import quoted
from tollspark.execution.scans import Table, reduce

_MAX_SUBJECTS, _MAX_VALUES = 200, 50
# A rarer value, such as an author's name, could give a post away and would outlive its deletion.
_MIN_GROUP_POSTS = 5
_SUMMED = ("status", "label_rank", "probabilities", "text_key")


def aggregate_scores(
    scores: Table | DataFrame, n_classes: int, count_copies: bool, zone: str = "UTC", by_theme: bool = True
) -> dict[str, CollectionAggregate]:
    """Sum the scores by collection. Unless `count_copies`, a text counts once in shares, on its first day."""
    columns = [name for name in SUMMED_COLUMNS if by_theme or name != "theme"]
    if not count_copies:
        rows = scores.frame if isinstance(scores, Table) else scores
        scores = rows.groupBy(*(name for name in columns if name not in ("probabilities", "created_at"))).agg(
            F.first("probabilities").alias("probabilities"),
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
    found = aggregate_scores(rows, n_classes, count_copies, by_theme=False)
    return {tuple(json.loads(key)): one.whole for key, one in found.items()}
