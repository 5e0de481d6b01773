"""A bounded sample of a run's scores, for the tables that read posts."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.analysis.scored_target import SAMPLE_SCHEMA, SAMPLED_COLUMNS
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job

# Posts read in all, and the fewest and most of one target.
_ALL_POSTS, _FEWEST_POSTS, _MOST_POSTS = 60_000, 400, 8000
_READ_CHARACTERS = 1000


def sample_scores(job: Job, targets: Posts, sizes: Mapping[str, int]) -> pa.Table:
    """Sample each target, given its number of scores. The texts come from `targets` if the run stores none."""
    quota = min(max(_ALL_POSTS // max(len(sizes), 1), _FEWEST_POSTS), _MOST_POSTS)
    if job.config.output.text and max(sizes.values(), default=0) <= quota:
        return _read_all(job)
    return _draw(job, targets, {name: math.ceil(math.log2(max(n / quota, 1))) for name, n in sizes.items()})


def _read_all(job: Job) -> pa.Table:
    """A small run is read in less time than Spark takes to plan a query."""
    batches = []
    for batch in job.run.batches("scores", SAMPLED_COLUMNS):
        columns = {name: batch[name] for name in SAMPLED_COLUMNS}
        columns["text"] = pc.utf8_slice_codeunits(columns["text"], 0, _READ_CHARACTERS)
        batches.append(pa.RecordBatch.from_pydict(columns, SAMPLE_SCHEMA))
    return pa.Table.from_batches(batches, SAMPLE_SCHEMA)


def _draw(job: Job, targets: Posts, halvings: Mapping[str, int]) -> pa.Table:
    scores = _subsampled(job.spark.read.parquet(job.run.uri("scores")), halvings)
    if not job.config.output.text:
        texts = _subsampled(targets.frame, halvings).select("collection", "id", "text")
        scores = scores.join(texts.hint("shuffle_hash"), ["collection", "id"], "left")
    rows = scores.withColumn("text", F.substring("text", 1, _READ_CHARACTERS)).select(*SAMPLED_COLUMNS).collect()
    columns = {name: [row[place] for row in rows] for place, name in enumerate(SAMPLED_COLUMNS)}
    return pa.table(columns, SAMPLE_SCHEMA)


def _subsampled(posts: DataFrame, halvings: Mapping[str, int]) -> DataFrame:
    """Each collection halved so many times. Ids are hashed, not texts, since one text can be most of a collection."""
    groups = defaultdict(list)
    for name, count in halvings.items():
        groups[count].append(name)
    kept = (
        (F.xxhash64("id").bitwiseAND(2**count - 1) == 0) & F.col("collection").isin(names)
        for count, names in groups.items()
    )
    return posts.where(functools.reduce(operator.or_, kept, F.lit(False)))
