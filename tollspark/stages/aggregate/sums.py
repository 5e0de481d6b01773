"""Sums over a run's scores, small enough for the driver: by collection and day."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate, Extent
from tollspark.core.schemas import has_own
from tollspark.execution.columns import quoted

# Whole numbers add up to the same in any order, so partitioning cannot change a share.
_UNIT = 1e7
EPOCH = date(1970, 1, 1)
_MAX_SUBJECTS, _MAX_VALUES = 200, 50
# A rarer value, such as an author's name, could give a post away and would outlive its deletion.
_MIN_GROUP_POSTS = 5
_SUMMED = ("status", "label_rank", "probabilities", "text_key")


def aggregate_scores(
    scores: DataFrame, n_classes: int, count_copies: bool, zone: str = "UTC"
) -> dict[str, CollectionAggregate]:
    """Sum the scores by collection. Unless `count_copies`, a text counts once in shares, on its first day."""
    theme = F.col("theme") if has_own(scores.columns, "theme") else F.lit(None).cast("string").alias("theme")
    rows = scores.select("collection", *_SUMMED, "created_at", theme)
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
        {"collection": F.struct(*keys), "created_at": F.lit(None).cast("timestamp")}
    )
    return {(key[0], key[1], key[2]): one.whole for key, one in aggregate_scores(rows, n_classes, count_copies).items()}
