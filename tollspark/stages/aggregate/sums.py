"""Sums over a run's scores, small enough for the driver: by collection and day."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate

# Whole numbers add up to the same in any order, so partitioning cannot change a share.
_UNIT = 1e7
_EPOCH = date(1970, 1, 1)


def aggregate_scores(scores: DataFrame, n_classes: int, count_copies: bool) -> dict[str, CollectionAggregate]:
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

    def empty() -> Aggregate:
        return Aggregate(np.zeros(n_classes, np.int64), np.zeros(n_classes, np.int64), np.zeros(n_classes))

    aggregates: dict[str, CollectionAggregate] = {}
    for name, status, rank, day, count, copies, newest, *units in sorted(found, key=str):
        aggregate = aggregates.setdefault(name, CollectionAggregate(empty()))
        aggregate.by_status[status] = aggregate.by_status.get(status, 0) + copies
        moment = None if newest is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=newest)
        aggregate.newest = max(filter(None, [aggregate.newest, moment]), default=None)
        if status != "unsupported_language":
            aggregate.confidence += units[rank] / _UNIT
            for part in [
                aggregate.whole,
                *([] if day is None else [aggregate.days.setdefault(_EPOCH + timedelta(day), empty())]),
            ]:
                part.counts[rank] += count
                part.informative[rank] += count * (status == "ok")
                part.probabilities += np.array(units) / _UNIT * (status == "ok")
    return aggregates
