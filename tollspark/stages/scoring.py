"""Scoring every post on the executors."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from threadpoolctl import threadpool_limits

from tollspark.learn.model import STATUSES, Batch, Prediction
from tollspark.scale import Scale
from tollspark.store.files import is_local
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import Models
from tollspark.store.run import RunFolder
from tollspark.text.language import LANGUAGES

SCORERS = ("words", "given")
# A word is summed once per batch, so larger batches than Spark's do less work.
_BATCH_POSTS, _BATCH_BYTES = 30_000, 16 << 20
# A large collection repays the time and memory of merging its model into one matrix.
_LARGE_COLLECTION, _MAX_LARGE = 200_000, 12

ModelReader = Callable[[str], bytes]


def model_reader(spark: SparkSession, models: Sequence[tuple[RunFolder, ModelEntry]]) -> ModelReader:
    """Executors open local files themselves. Models on other file systems are broadcast, one at a time."""
    runs = {model_id: run for run, entry in models for model_id in (entry.model_id, entry.pooled_id)}
    if all(is_local(run.folder) for run in runs.values()):
        folders = {model_id: run.folder for model_id, run in runs.items()}
        return lambda model_id: RunFolder(folders[model_id]).read_model(model_id)
    sent = {model_id: spark.sparkContext.broadcast(run.read_model(model_id)) for model_id, run in runs.items()}
    return lambda model_id: sent[model_id].value


def merged(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _BATCH_POSTS or sum(part.nbytes for part in held) >= _BATCH_BYTES:
            yield pa.Table.from_batches(held)
            held = []
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)


def predict_by_collection(
    batch: Batch, collections: pa.ChunkedArray, model_ids: Mapping[str, str], models: Models
) -> Iterator[tuple[str, np.ndarray, Prediction]]:
    """Each collection's name, its rows in the batch, and its model's prediction for them."""
    encoded = collections.combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    groups = np.split(np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for name, rows in zip(encoded.dictionary.to_pylist(), groups, strict=True):
        model, pooled = models.open(model_ids[name])
        yield name, rows, model.predict(pooled, batch, rows)


def _score_batches(
    batches: Iterator[pa.RecordBatch],
    model_ids: Mapping[str, str],
    read: ModelReader,
    n_classes: int,
    passed: list[str],
    large: Collection[str] = (),
) -> Iterator[pa.RecordBatch]:
    models = Models(read, merged=[model_ids[name] for name in large])
    places = {name: place for place, name in enumerate(model_ids)}
    with threadpool_limits(1):
        for table in merged(batches):
            batch = Batch(table["text"], table["lang"].combine_chunks())
            numbers = np.empty((n_classes + 1, len(table)), np.float32)
            codes = np.empty((5, len(table)), np.int16)
            for name, rows, found in predict_by_collection(batch, table["collection"], model_ids, models):
                numbers[:-1, rows], numbers[-1, rows] = found.probabilities.T, found.score
                codes[0, rows], codes[1, rows], codes[2, rows] = places[name], found.ranks, found.status
                codes[3, rows] = found.given
            codes[4] = batch.languages.detected
            results = {f"_{index}": column for index, column in enumerate([*codes, *numbers])}
            yield from pa.table({name: table[name] for name in passed} | results).to_batches()


def _pick(values: Sequence, index: str) -> Column:
    return F.lit(list(values))[F.col(index).cast("int")]


def score_posts(
    posts: DataFrame,
    run_id: str,
    model_ids: Mapping[str, str],
    read: ModelReader,
    scale: Scale,
    kept_columns: Sequence[str] = (),
    with_text: bool = True,
    sizes: Mapping[str, int] | None = None,
) -> DataFrame:
    """The `scores` table of these posts. Python returns numbers only, and the JVM spells them out."""
    posts = posts.select(
        "collection", "id", "source_id", "created_at", "lang", "text_key", "text",
        *(quoted(name).alias(f"kept_{place}") for place, name in enumerate(kept_columns)),
    )  # fmt: skip
    passed = [name for name in posts.columns if name != "collection" and (with_text or name != "text")]
    results = [T.ShortType()] * 5 + [T.FloatType()] * (len(scale) + 1)
    schema = T.StructType(
        [T.StructField(name, posts.schema[name].dataType) for name in passed]
        + [T.StructField(f"_{index}", kind) for index, kind in enumerate(results)]
    )
    large = [name for name in model_ids if (sizes or {}).get(name, 0) >= _LARGE_COLLECTION]
    score = functools.partial(
        _score_batches,
        model_ids=dict(model_ids),
        read=read,
        n_classes=len(scale),
        passed=passed,
        large=large[:_MAX_LARGE],
    )
    label_type = {int: "long", float: "double"}.get(type(scale.values[0]), "string")
    probabilities = F.array(*(f"_{5 + rank}" for rank in range(len(scale))))
    return posts.mapInArrow(score, schema).select(
        F.lit(run_id).alias("run_id"),
        _pick(list(model_ids), "_0").alias("collection"),
        "id",
        "source_id",
        _pick(scale.values, "_1").cast(label_type).alias("label"),
        F.col("_1").cast("int").alias("label_rank"),
        F.col(f"_{5 + len(scale)}").alias("score"),
        probabilities.alias("probabilities"),
        probabilities[F.col("_1").cast("int")].alias("confidence"),
        _pick(STATUSES, "_2").alias("status"),
        _pick(SCORERS, "_3").alias("scored_by"),
        _pick(list(model_ids.values()), "_0").alias("model_id"),
        "created_at",
        F.coalesce("lang", _pick([None, *LANGUAGES], "_4")).alias("lang"),
        "text_key",
        *(["text"] if with_text else []),
        *(F.col(f"kept_{place}").alias(name) for place, name in enumerate(kept_columns)),
    )


def quoted(name: str) -> Column:
    """A column whose name may hold dots or backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def count_changed_labels(
    posts: DataFrame, old: Mapping[str, str], new: Mapping[str, str], read: ModelReader
) -> dict[str, int]:
    """Per collection, how many of these posts its old and its new model label differently."""

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        models = Models(read)
        for table in merged(batches):
            batch = Batch(table["text"])
            pairs = zip(
                *(predict_by_collection(batch, table["collection"], ids, models) for ids in (old, new)), strict=True
            )
            changed = {name: int((before.ranks != after.ranks).sum()) for (name, _, before), (_, _, after) in pairs}
            yield pa.RecordBatch.from_pydict({"collection": list(changed), "changed": list(changed.values())})

    counts = posts.where(F.col("collection").isin(list(old))).select("collection", "text")
    totals = counts.mapInArrow(count, "collection string, changed long").groupBy("collection").sum("changed")
    return dict(map(tuple, totals.collect()))
