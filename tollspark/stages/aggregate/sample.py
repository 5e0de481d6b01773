"""Bounded samples of a run's scores, for the tables that read posts: one of each target, and one of each day."""

import functools
from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import CollectionAggregate
from tollspark.analysis.score_samples import N_HASHES, SampleLimits
from tollspark.analysis.score_sums import EPOCH, NO_DAY
from tollspark.analysis.scored_target import SAMPLE_SCHEMA, SAMPLED_COLUMNS
from tollspark.execution.scans import Table, scan
from tollspark.execution.tables import read_table, write_table
from tollspark.learn.collection import quotas
from tollspark.stages.aggregate.sums import day_number
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.store.cache import Cache
from tollspark.store.run import RunFolder, parquet_bytes
from tollspark.text.hashes import crc32

# Of each target: its uniform sample, and all its days together. Each of the latest days has its most in any case.
_TARGET_POSTS, _ALL_DAYS_POSTS = 8000, 20_000
_DAY_POSTS, _LATEST_DAYS = 1000, 3
_DAY, _LIMIT = "_tollspark_day", "_tollspark_limit"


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
