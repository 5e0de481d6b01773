"""Sums over a run's scores, small enough for the driver: by collection and day."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate

# Whole numbers add up to the same in any order, so partitioning cannot change a share.
_UNIT = 1e7
_EPOCH = date(1970, 1, 1)
_MAX_SUBJECTS = 200


def aggregate_scores(scores: DataFrame, n_classes: int, count_copies: bool) -> dict[str, CollectionAggregate]:
    """Sum the scores by collection. Unless `count_copies`, a text counts once in shares, on its first day."""
    rows = scores.select("collection", "status", "label_rank", "probabilities", "created_at", "text_key")
    if count_copies:
        rows = rows.withColumns({"copies": F.lit(1), "newest": F.col("created_at")})
    else:
        rows = rows.groupBy("collection", "status", "label_rank", "text_key").agg(
            F.first("probabilities").alias("probabilities"),
            F.min("created_at").alias("created_at"),
            F.max("created_at").alias("newest"),
            F.count("*").alias("copies"),
        )
    micros = F.unix_micros("created_at")
    sums = [F.sum((F.col("probabilities")[rank] * _UNIT).cast("long")) for rank in range(n_classes)]
    grouped = rows.groupBy("collection", "status", "label_rank", F.floor(micros / 86_400e6).alias("day"))
    found = grouped.agg(F.count("*"), F.sum("copies"), F.max(F.unix_micros("newest")), *sums).collect()

    aggregates: dict[str, CollectionAggregate] = defaultdict(lambda: CollectionAggregate(Aggregate.empty(n_classes)))
    for name, status, rank, day, count, copies, newest, *units in sorted(found, key=str):
        aggregate, probabilities = aggregates[name], [unit / _UNIT for unit in units]
        aggregate.add(status, rank, None if day is None else _EPOCH + timedelta(day), count, copies, probabilities)
        moment = None if newest is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=newest)
        aggregate.newest = max(filter(None, [aggregate.newest, moment]), default=None)
    return aggregates


def aggregate_subjects(scores: DataFrame, n_classes: int, count_copies: bool) -> dict[tuple[str, str], Aggregate]:
    """Sum the scores by collection and subject, for each collection's most frequent subjects."""
    sizes = scores.where(F.col("subject").isNotNull()).groupBy("collection", "subject").count()
    place = F.row_number().over(Window.partitionBy("collection").orderBy(F.desc("count"), "subject"))
    frequent = sizes.withColumn("place", place).where(F.col("place") <= _MAX_SUBJECTS)
    rows = scores.join(F.broadcast(frequent), ["collection", "subject"], "left_semi").withColumns(
        {"collection": F.struct("collection", "subject"), "created_at": F.lit(None).cast("timestamp")}
    )
    return {(pair[0], pair[1]): one.whole for pair, one in aggregate_scores(rows, n_classes, count_copies).items()}
