"""Bounded samples of a run's scores, for the tables that read posts: one of each target, and one of each of its days.

A post is sampled by a hash of its id. Texts are not hashed, since one text can be most of a collection.
"""

import functools
import zlib
from collections.abc import Mapping
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import CollectionAggregate
from tollspark.analysis.scored_target import SAMPLE_SCHEMA, SAMPLED_COLUMNS
from tollspark.execution.tables import read_table, write_table
from tollspark.learn.collection import quotas
from tollspark.stages.aggregate.sums import EPOCH, day_number
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.store.cache import Cache
from tollspark.store.run import RunFolder, parquet_bytes

# Of each target: its uniform sample, and all its days together. Each of the latest days has its most in any case.
_TARGET_POSTS, _ALL_DAYS_POSTS = 8000, 20_000
_DAY_POSTS, _LATEST_DAYS = 1000, 3
# A run as small as this is read in less time than Spark takes to plan a query.
_SMALL_RUN_POSTS, _SMALL_RUN_BYTES = 200_000, 32 << 20
_READ_CHARACTERS = 1000
_HASHES = 2**32
_NO_DAY = -(2**31)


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
        days, which = np.unique(posts["day"].cast(pa.int32()).fill_null(_NO_DAY).to_numpy(), return_inverse=True)
        return posts.filter(hashes < np.array([limits.get(day, 0) for day in days], np.int64)[which])

    def _uniform_limit(self, name: str) -> int:
        return _HASHES * _TARGET_POSTS // max(self._aggregates[name].by_status.total(), _TARGET_POSTS)

    def _daily_limits(self, name: str) -> dict[int, int]:
        extents = self._aggregates[name].extents
        days: list[date] = sorted(filter(None, extents)) if self._job.config.output.events else []
        sizes = np.array([extents[day].n_posts for day in days], np.int64)
        wanted = quotas(np.minimum(sizes, _DAY_POSTS), _ALL_DAYS_POSTS)
        wanted[-_LATEST_DAYS:] = np.minimum(sizes[-_LATEST_DAYS:], _DAY_POSTS)
        return dict(zip(((day - EPOCH).days for day in days), (_HASHES * wanted // sizes).tolist(), strict=True))

    def _read(self, name: str) -> tuple[pa.Table, np.ndarray]:
        if (whole := self._whole_or_drawn) is not None:
            posts = whole.filter(pc.field("collection") == name)
        else:
            batches = self._scratch.batches(f"sample/place={self._places[name]}", SAMPLE_SCHEMA.names)
            posts = pa.Table.from_batches((batch.cast(SAMPLE_SCHEMA) for batch in batches), SAMPLE_SCHEMA)
        return posts, np.fromiter(map(zlib.crc32, posts["id"].cast(pa.binary()).to_pylist()), np.int64, len(posts))

    @functools.cached_property
    def _whole_or_drawn(self) -> pa.Table | None:
        """A small run's scores. A large one's samples are written to the scratch folder instead."""
        run, n_posts = self._job.run, sum(one.by_status.total() for one in self._aggregates.values())
        if self._job.config.output.text and n_posts <= _SMALL_RUN_POSTS:
            files = filter(None, map(run.files.info, run.parts("scores")))
            if sum(file.size for file in files) <= _SMALL_RUN_BYTES:
                batches = run.batches("scores", SAMPLED_COLUMNS)
                return pa.Table.from_batches(map(self._sampled_columns, batches), SAMPLE_SCHEMA)
        self._draw()
        return None

    def _sampled_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: batch[name] for name in SAMPLED_COLUMNS}
        columns["text"] = pc.utf8_slice_codeunits(columns["text"], 0, _READ_CHARACTERS)
        times = batch["created_at"].cast(pa.timestamp("us", "UTC")).to_pandas()
        local = times.dt.tz_convert(self._job.config.output.time_zone).dt.tz_localize(None)
        columns["day"] = pa.array(local.to_numpy().astype("datetime64[D]"), pa.date32(), from_pandas=True)
        return pa.RecordBatch.from_pydict(columns, SAMPLE_SCHEMA)

    def _draw(self) -> None:
        job, limits = self._job, []
        for name, place in self._places.items():
            uniform, daily = self._uniform_limit(name), self._daily_limits(name)
            days = [_NO_DAY if day is None else (day - EPOCH).days for day in self._aggregates[name].extents]
            limits += [(name, day, place, max(uniform, daily.get(day, 0))) for day in days]
        table = pa.table(list(zip(*limits, strict=True)), ["collection", "number", "place", "highest"])
        self._scratch.files.write(self._scratch.path("limits/part.parquet"), parquet_bytes(table))
        schema = "collection string, number long, place long, highest long"
        frame = F.broadcast(read_table(job.spark, self._scratch.path("limits"), schema=schema))

        def sampled(posts: DataFrame, columns: list[str]) -> DataFrame:
            number = F.coalesce(day_number(job.config.output.time_zone), F.lit(_NO_DAY)).alias("number")
            rows = posts.select(*columns, number).join(frame, ["collection", "number"])
            return rows.where(F.crc32(F.col("id").cast("binary")) < F.col("highest"))

        own = [name for name in SAMPLED_COLUMNS if name != "text" or job.config.output.text]
        scores = sampled(read_table(job.spark, job.run.path("scores")), own)
        if not job.config.output.text:
            texts = sampled(self._posts.frame, ["collection", "id", "text"]).select("collection", "id", "text")
            scores = scores.join(texts.hint("shuffle_hash"), ["collection", "id"], "left")
        day = F.when(F.col("number") != _NO_DAY, F.col("number").cast("int"))
        scores = scores.withColumns({"text": F.substring("text", 1, _READ_CHARACTERS), "day": day})
        rows = scores.select(*SAMPLE_SCHEMA.names, "place").repartition("place")
        write_table(rows, self._scratch.path("sample"), by="place")
