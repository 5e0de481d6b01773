"""Storing what the report needs to know of the posts, from a bounded sample of the scores."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.analysis.highlights import SAMPLED_COLUMNS, store_highlights
from tollspark.analysis.report_tables import Quotes
from tollspark.core.schemas import schemas
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job

# Posts read in all, and the fewest and most of one target.
_ALL_POSTS, _FEWEST_POSTS, _MOST_POSTS = 60_000, 400, 8000
_READ_CHARACTERS = 1000


def write_highlights(job: Job, targets: Posts) -> Quotes:
    """Call once the run's tables are written. Returns the texts to quote, which saves the report a search."""
    if not job.config.output.report:
        return {}
    sizes = {row["collection"]: row["n_posts"] for row in job.run.rows("summary") if row["n_posts"]}
    quota = min(max(_ALL_POSTS // max(len(sizes), 1), _FEWEST_POSTS), _MOST_POSTS)
    if job.config.output.text and max(sizes.values(), default=0) <= quota:
        sample = _read_all(job)
    else:
        sample = _draw(job, targets, {name: math.ceil(math.log2(max(n / quota, 1))) for name, n in sizes.items()})
    return store_highlights(job.run, sample, job.previous)


def _schema() -> pa.Schema:
    scores = schemas(pa.string())["scores"]
    return pa.schema(map(scores.field, SAMPLED_COLUMNS))


def _read_all(job: Job) -> pa.Table:
    """A small run is read in less time than Spark takes to plan a query."""
    batches = []
    for batch in job.run.batches("scores", SAMPLED_COLUMNS):
        columns = {name: batch[name] for name in SAMPLED_COLUMNS}
        columns["text"] = pc.utf8_slice_codeunits(columns["text"], 0, _READ_CHARACTERS)
        batches.append(pa.RecordBatch.from_pydict(columns, _schema()))
    return pa.Table.from_batches(batches, _schema())


def _draw(job: Job, targets: Posts, halvings: Mapping[str, int]) -> pa.Table:
    scores = _thinned(job.spark.read.parquet(job.run.uri("scores")), halvings)
    if not job.config.output.text:
        texts = _thinned(targets.frame, halvings).select("collection", "id", "text")
        scores = scores.join(texts.hint("shuffle_hash"), ["collection", "id"], "left")
    rows = scores.withColumn("text", F.substring("text", 1, _READ_CHARACTERS)).select(*SAMPLED_COLUMNS).collect()
    columns = {name: [row[place] for row in rows] for place, name in enumerate(SAMPLED_COLUMNS)}
    return pa.table(columns, _schema())


def _thinned(posts: DataFrame, halvings: Mapping[str, int]) -> DataFrame:
    """Each collection halved so many times. Ids are hashed, not texts, since one text can be most of a collection."""
    groups = defaultdict(list)
    for name, count in halvings.items():
        groups[count].append(name)
    kept = (
        (F.xxhash64("id").bitwiseAND(2**count - 1) == 0) & F.col("collection").isin(names)
        for count, names in groups.items()
    )
    return posts.where(functools.reduce(operator.or_, kept, F.lit(False)))
