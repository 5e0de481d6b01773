"""Sums over a run's scores, small enough for the driver: by collection and day."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate, Extent
from tollspark.core.schemas import has_own

# Whole numbers add up to the same in any order, so partitioning cannot change a share.
_UNIT = 1e7
EPOCH = date(1970, 1, 1)
_MAX_SUBJECTS = 200


def aggregate_scores(
    scores: DataFrame, n_classes: int, count_copies: bool, zone: str = "UTC"
) -> dict[str, CollectionAggregate]:
    """Sum the scores by collection. Unless `count_copies`, a text counts once in shares, on its first day."""
    theme = F.col("theme") if has_own(scores.columns, "theme") else F.lit(None).cast("string").alias("theme")
    rows = scores.select("collection", "status", "label_rank", "probabilities", "created_at", "text_key", theme)
    if count_copies:
        rows = rows.withColumns({"copies": F.lit(1), "newest": F.col("created_at")})
    else:
        rows = rows.groupBy("collection", "status", "label_rank", "theme", "text_key").agg(
            F.first("probabilities").alias("probabilities"),
            F.min("created_at").alias("created_at"),
            F.max("created_at").alias("newest"),
            F.count("*").alias("copies"),
        )
    micros = F.unix_micros("created_at")
    sums = [F.sum((F.col("probabilities")[rank] * _UNIT).cast("long")) for rank in range(n_classes)]
    grouped = rows.groupBy("collection", "status", "label_rank", "theme", day_number(zone).alias("day"))
    extent = F.bit_xor(F.xxhash64("text_key", micros)), F.min(micros), F.max(micros)
    found = grouped.agg(F.count("*"), F.sum("copies"), F.max(F.unix_micros("newest")), *extent, *sums).collect()

    aggregates: dict[str, CollectionAggregate] = defaultdict(lambda: CollectionAggregate(Aggregate.empty(n_classes)))
    for name, status, rank, theme, number, count, copies, newest, digest, first, last, *units in sorted(found, key=str):
        aggregate, probabilities = aggregates[name], [unit / _UNIT for unit in units]
        day = None if number is None else EPOCH + timedelta(number)
        aggregate.add(status, rank, day, count, copies, probabilities, theme)
        aggregate.extents[day] += Extent(copies, digest, _moment(first), _moment(last))
        aggregate.newest = max(filter(None, [aggregate.newest, _moment(newest)]), default=None)
    return aggregates


def day_number(zone: str) -> Column:
    """The day of each post in this time zone, counted from EPOCH."""
    local = F.col("created_at") if zone == "UTC" else F.from_utc_timestamp("created_at", zone)
    return F.floor(F.unix_micros(local) / 86_400e6)


def _moment(micros: int | None) -> datetime | None:
    return None if micros is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=micros)


def aggregate_subjects(scores: DataFrame, n_classes: int, count_copies: bool) -> dict[tuple[str, str], Aggregate]:
    """Sum the scores by collection and subject, for each collection's most frequent subjects."""
    sizes = scores.where(F.col("subject").isNotNull()).groupBy("collection", "subject").count()
    place = F.row_number().over(Window.partitionBy("collection").orderBy(F.desc("count"), "subject"))
    frequent = sizes.withColumn("place", place).where(F.col("place") <= _MAX_SUBJECTS)
    rows = scores.join(F.broadcast(frequent), ["collection", "subject"], "left_semi").withColumns(
        {"collection": F.struct("collection", "subject"), "created_at": F.lit(None).cast("timestamp")}
    )
    return {(pair[0], pair[1]): one.whole for pair, one in aggregate_scores(rows, n_classes, count_copies).items()}
