"""Sums and bounded samples of a run's scores, small enough for the driver."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tollspark.analysis.scored_target import SAMPLE_SCHEMA, SAMPLED_COLUMNS
from tollspark.analysis.sums import (
    EPOCH,
    N_HASHES,
    NO_DAY,
    SUMMED_COLUMNS,
    Aggregate,
    CollectionAggregate,
    SampleLimits,
    as_aggregates,
    merge_sums,
    sums_of,
)
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.scans import Table, reduce, scan
from tollspark.spark.tables import quoted, read_table, write_table
from tollspark.store.cache import Cache
from tollspark.store.run import RunFolder, parquet_bytes
from tollspark.text.hashes import crc32
from tollspark.training.sample import quotas

_MAX_SUBJECTS, _MAX_VALUES = 200, 50
# A rarer value, such as an author's name, could give a post away and would outlive its deletion.
_MIN_GROUP_POSTS = 5
_SUMMED = ("status", "label_rank", "probabilities", "text_key")

# Of each target: its uniform sample, and all its days together. Each of the latest days has its most in any case.
_TARGET_POSTS, _ALL_DAYS_POSTS = 8000, 20_000
_DAY_POSTS, _LATEST_DAYS = 1000, 3
_DAY, _LIMIT = "_tollspark_day", "_tollspark_limit"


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


class ScoreSamples:
    """The samples of a run's targets, which are drawn when the first is asked for. No target affects another's.

    A large run's lie in `scratch`, and the driver holds one target's at a time.
    """

    def __init__(self, job: Job, posts: Posts, aggregates: Mapping[str, CollectionAggregate], scratch: Cache) -> None:
        self._job, self._posts, self._aggregates = job, posts, dict(aggregates)
        self._scratch = RunFolder(scratch.folder, scratch.files)
        self._places = {name: place for place, name in enumerate(aggregates)}
        self._drawn = functools.lru_cache(1)(self._read)

    def uniform(self, name: str) -> pa.Table:
        """A sample in which each of the target's posts is as likely as any other."""
        posts, hashes = self._drawn(name)
        return posts.filter(hashes < self._uniform_limit(name))

    def daily(self, name: str) -> pa.Table:
        """A sample of each day on which the target has posts."""
        (posts, hashes), limits = self._drawn(name), self._daily_limits(name)
        days, which = np.unique(posts["day"].cast(pa.int32()).fill_null(NO_DAY).to_numpy(), return_inverse=True)
        return posts.filter(hashes < np.array([limits.get(day, 0) for day in days], np.int64)[which])

    def _uniform_limit(self, name: str) -> int:
        return N_HASHES * _TARGET_POSTS // max(self._aggregates[name].by_status.total(), _TARGET_POSTS)

    def _daily_limits(self, name: str) -> dict[int, int]:
        extents = self._aggregates[name].extents
        days: list[date] = sorted(filter(None, extents)) if self._job.config.output.events else []
        sizes = np.array([extents[day].n_posts for day in days], np.int64)
        wanted = quotas(np.minimum(sizes, _DAY_POSTS), _ALL_DAYS_POSTS)
        wanted[-_LATEST_DAYS:] = np.minimum(sizes[-_LATEST_DAYS:], _DAY_POSTS)
        return dict(zip(((day - EPOCH).days for day in days), (N_HASHES * wanted // sizes).tolist(), strict=True))

    def _read(self, name: str) -> tuple[pa.Table, np.ndarray]:
        if (drawn := self._in_memory) is not None:
            posts = drawn.filter(pc.field("collection") == name)
        else:
            batches = self._scratch.batches(f"sample/place={self._places[name]}", SAMPLE_SCHEMA.names)
            posts = pa.Table.from_batches((batch.cast(SAMPLE_SCHEMA) for batch in batches), SAMPLE_SCHEMA)
        return posts, crc32(posts["id"])

    @functools.cached_property
    def _in_memory(self) -> pa.Table | None:
        """The samples of a small run. A large one's are written to the scratch folder instead."""
        job, names = self._job, list(self._places)
        uniform = {name: self._uniform_limit(name) for name in names}
        limits = SampleLimits(uniform, {name: self._daily_limits(name) for name in names}, job.config.output.time_zone)
        scores = Table(job.spark, job.run.path("scores"))
        if job.config.output.text and scores.is_small:
            drawn = limits.draw(scores.batches(SAMPLED_COLUMNS))
            return pa.Table.from_batches(
                (rows.drop_columns("place").cast(SAMPLE_SCHEMA) for rows in drawn), SAMPLE_SCHEMA
            )

        def sampled(table: Table, columns: Sequence[str]) -> DataFrame:
            schema = pa.schema([*map(SAMPLE_SCHEMA.field, [*columns, "day"]), ("place", pa.int64())])
            return scan(table, columns, limits.draw, schema, functools.partial(self._narrowed, limits=limits))

        rows = sampled(scores, [name for name in SAMPLED_COLUMNS if name != "text" or job.config.output.text])
        if not job.config.output.text:
            texts = sampled(self._posts.table, ["collection", "id", "created_at", "text"]).select(
                "collection", "id", "text"
            )
            rows = rows.join(texts.hint("shuffle_hash"), ["collection", "id"], "left")
        write_table(
            rows.select(*SAMPLE_SCHEMA.names, "place").repartition("place"), self._scratch.path("sample"), by="place"
        )
        return None

    def _narrowed(self, posts: DataFrame, limits: SampleLimits) -> DataFrame:
        """The posts that `limits` draws, as a query."""
        rows = [
            {"collection": name, _DAY: day, _LIMIT: limits.of(name, day)}
            for name, sums in self._aggregates.items()
            for day in (NO_DAY if day is None else (day - EPOCH).days for day in sums.extents)
        ]
        self._scratch.files.write(self._scratch.path("limits/part.parquet"), parquet_bytes(pa.Table.from_pylist(rows)))
        known = F.broadcast(read_table(self._job.spark, self._scratch.path("limits")))
        posts = posts.withColumn(_DAY, F.coalesce(day_number(limits.zone), F.lit(NO_DAY)))
        return posts.join(known, ["collection", _DAY]).where(F.crc32(F.col("id").cast("binary")) < F.col(_LIMIT))
