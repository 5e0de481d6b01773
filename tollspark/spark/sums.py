"""Sums and bounded samples of a run's scores, small enough for the driver."""

import functools
import json
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from tollspark.analysis.sums import (
    SAMPLE_SCHEMA,
    SUMMED_COLUMNS,
    Aggregate,
    CollectionAggregate,
    as_aggregates,
    merge_sums,
    sums_of,
)
from tollspark.spark.parts import parts_in
from tollspark.spark.scans import reduce
from tollspark.spark.scorer import WORK, Scorer
from tollspark.spark.tables import Batches, Table, quoted, scan, write_table
from tollspark.spark.task import SAMPLE, SUMS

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


class Summaries:
    """The `sums` of a run's scores and each target's samples, from what the scorer's tasks left in its folder."""

    def __init__(self, spark: SparkSession, scorer: Scorer) -> None:
        sums, self._sample = (
            Table(spark, parts_in(f"{scorer.folder}/{name}", scorer.files)) for name in (SUMS, SAMPLE)
        )
        self.sums = reduce(sums, sums.schema.names, lambda rows: merge_sums(pa.table(rows)), merge_sums)
        self._limits, self._folder = scorer.sampling.limits(self.sums), f"{scorer.folder}/{WORK}/by_target"
        self._places = {name: place for place, name in enumerate(self._limits.uniform)}
        self._samples_of = functools.lru_cache(1)(self._read)

    def uniform(self, name: str) -> pa.Table:
        """A sample in which each of the target's posts is as likely as any other."""
        return self._samples_of(name)[0]

    def daily(self, name: str) -> pa.Table:
        """A sample of each day on which the target has posts."""
        return self._samples_of(name)[1]

    def _read(self, name: str) -> tuple[pa.Table, pa.Table]:
        if (drawn := self._in_memory) is not None:
            return self._limits.split(name, drawn.filter(pc.field("collection") == name))
        own = Table(self._sample.spark, parts_in(f"{self._folder}/place={self._places[name]}"))
        batches = (batch.cast(SAMPLE_SCHEMA) for batch in own.batches(SAMPLE_SCHEMA.names))
        return self._limits.split(name, pa.Table.from_batches(batches, SAMPLE_SCHEMA))

    @functools.cached_property
    def _in_memory(self) -> pa.Table | None:
        """A small run's samples. Spark sorts a large one's by target, and the driver holds one target's at a time."""
        limits, names, columns = self._limits, pa.array(list(self._places), pa.string()), SAMPLE_SCHEMA.names
        if self._sample.is_small:
            return pa.Table.from_batches(limits.draw(self._sample.batches(columns)), SAMPLE_SCHEMA)

        def placed(batches: Batches) -> Iterator[pa.RecordBatch]:
            return (
                rows.append_column("place", pc.index_in(rows["collection"], names)) for rows in limits.draw(batches)
            )

        rows = scan(self._sample, columns, placed, SAMPLE_SCHEMA.append(pa.field("place", pa.int32())))
        write_table(rows.repartition("place"), self._folder, by="place")
        return None
