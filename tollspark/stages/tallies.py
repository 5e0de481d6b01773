"""Sums over a run's scores, small enough for the driver: by collection and day."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

# Whole numbers add up to the same in any order, so partitioning cannot change a share.
_UNIT = 1e7
_EPOCH = date(1970, 1, 1)


@dataclass
class Tally:
    """How many of the posts that count in shares have each label.

    A post with no known word says nothing of the mix, so the estimate reads only the `informative` ones' labels and
    summed probabilities.
    """

    counts: np.ndarray
    informative: np.ndarray
    probabilities: np.ndarray


@dataclass
class CollectionTally:
    whole: Tally
    days: dict[date, Tally] = field(default_factory=dict)
    by_status: dict[str, int] = field(default_factory=dict)
    confidence: float = 0
    newest: datetime | None = None


def tally_scores(scores: DataFrame, n_classes: int, count_copies: bool) -> dict[str, CollectionTally]:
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

    def empty() -> Tally:
        return Tally(np.zeros(n_classes, np.int64), np.zeros(n_classes, np.int64), np.zeros(n_classes))

    tallies: dict[str, CollectionTally] = {}
    for name, status, rank, day, count, copies, newest, *units in sorted(found, key=str):
        tally = tallies.setdefault(name, CollectionTally(empty()))
        tally.by_status[status] = tally.by_status.get(status, 0) + copies
        moment = None if newest is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=newest)
        tally.newest = max(filter(None, [tally.newest, moment]), default=None)
        if status != "unsupported_language":
            tally.confidence += units[rank] / _UNIT
            for part in [
                tally.whole,
                *([] if day is None else [tally.days.setdefault(_EPOCH + timedelta(day), empty())]),
            ]:
                part.counts[rank] += count
                part.informative[rank] += count * (status == "ok")
                part.probabilities += np.array(units) / _UNIT * (status == "ok")
    return tallies
