"""Scoring every post on the executors."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from tollspark.core.scale import Scale
from tollspark.core.schemas import SCORES, SUBJECT_COLUMNS, table_schema
from tollspark.core.subjects import Subjects
from tollspark.inputs.settings import POST_COLUMNS
from tollspark.model.batch import STATUSES, Batch
from tollspark.model.decisions import polarity
from tollspark.model.predictor import Prediction
from tollspark.model.views import SCORERS
from tollspark.spark.executor import Executor, Transform
from tollspark.spark.parts import Encoding
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import Models
from tollspark.store.run import RunFolder

# A word is summed once per batch, so larger batches than Spark's do less work.
_BATCH_POSTS, _BATCH_BYTES = 30_000, 16 << 20
# A large collection repays the time and memory of merging its model into one matrix.
_LARGE_COLLECTION, _MAX_LARGE = 200_000, 12
ENCODING = Encoding(
    few_values=["run_id", "collection", "label", "label_rank", "status", "scored_by", "model_id", "lang", "theme"],
    filtered_on=["run_id", "collection", "created_at"],
)

ModelReader = Callable[[str], bytes]


def model_reader(
    executor: Executor, models: Sequence[tuple[RunFolder, ModelEntry]], others: Mapping[str, str] | None = None
) -> ModelReader:
    """A function that gives tasks the packed bytes of these runs' models, and of the `others`' paths, by id."""
    paths = {model_id: run.model_path(model_id) for run, entry in models for model_id in entry.file_ids}
    return executor.share_files(paths | dict(others or {}))


def merged(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins consecutive batches into tables that are large enough to score efficiently."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _BATCH_POSTS or sum(part.nbytes for part in held) >= _BATCH_BYTES:
            yield pa.Table.from_batches(held)
            held = []
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)


def predict_by_collection(
    batch: Batch,
    collections: pa.ChunkedArray,
    model_ids: Mapping[str, str],
    models: Models,
    use_budget: bool = True,
) -> Iterator[tuple[str, np.ndarray, Prediction]]:
    """Each collection's name, its rows in the batch, and its model's prediction for them."""
    encoded = collections.combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    groups = np.split(np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    predictors = {name: models.open(model_ids[name]) for name in encoded.dictionary.to_pylist()}
    # All collections' names are masked at once, so that the batch is read once.
    batch = batch.masking(pa.array([predictor.model.names for predictor in predictors.values()]).take(codes))
    for (name, predictor), rows in zip(predictors.items(), groups, strict=True):
        yield name, rows, predictor.predict(batch, rows, use_budget=use_budget)


@dataclass(frozen=True)
class Scorer:
    """Turns batches of posts into rows of `scores`. It is sent to the executors."""

    run_id: str
    model_ids: Mapping[str, str]
    """Posts of other collections are passed over."""
    read: ModelReader
    scale: Scale
    sizes: Mapping[str, int]
    kept_columns: Sequence[str] = ()
    with_text: bool = True
    subjects: Subjects | None = None
    """The subjects' aliases; None if the posts have no `subject` column."""
    theme_ids: Mapping[str, str] = field(default_factory=dict)
    """Posts of other collections get no theme."""

    @property
    def transform(self) -> Transform:
        """This scorer as `Executor.transform` takes it."""
        columns = [name for name in POST_COLUMNS if name not in ("label", "label_rank")]
        columns += [*self.kept_columns] + [*SUBJECT_COLUMNS] * (self.subjects is not None)
        return Transform(
            lambda: functools.partial(self, models=self.models()),
            columns, self.own_schema, self.kept_columns, _BATCH_POSTS, _BATCH_BYTES,
        )  # fmt: skip

    @property
    def own_schema(self) -> pa.Schema:
        """The columns of `scores`, without the kept columns, which follow them and replace any of their name."""
        left_out = [*map(str.lower, self.kept_columns), *["text"] * (not self.with_text)]
        return pa.schema(one for one in table_schema(SCORES, self.scale.arrow_type) if one.name not in left_out)

    def models(self) -> Models:
        """The models, opened on first use. That takes as long as scoring 100,000 posts, so a task does it once."""
        large = [model_id for name, model_id in self.model_ids.items() if self.sizes[name] >= _LARGE_COLLECTION]
        return Models(self.read, merged=large[:_MAX_LARGE])

    def __call__(self, batches: Iterator[pa.RecordBatch], models: Models) -> Iterator[pa.Table]:
        if self.sizes.keys() - self.model_ids.keys():
            wanted = pa.array(list(self.model_ids))
            batches = (batch.filter(pc.is_in(batch["collection"], wanted)) for batch in batches)
        with threadpool_limits(1):
            for posts in merged(batches):
                subjects = self.subjects.of_rows(posts) if self.subjects else None
                yield self.rows(posts, Batch(posts["text"], posts["lang"].combine_chunks(), subjects), models)

    def rows(self, posts: pa.Table, batch: Batch, models: Models) -> pa.Table:
        """The rows of `scores` for some posts, whose texts `batch` has read. Each must have a model."""
        columns = {name: posts[name] for name in posts.column_names} | self._results(posts, batch, models)
        absent = pa.nulls(len(posts))
        own = {one.name: columns.get(one.name, absent).cast(one.type) for one in self.own_schema}
        return pa.table(own | {name: posts[name] for name in self.kept_columns})

    def agrees_with(self, other: "Scorer", collections: Iterable[str]) -> bool:
        """Whether the two give these collections' posts the same rows, `run_id` aside."""
        return (self.scale, self.own_schema) == (other.scale, other.own_schema) and all(
            name in self.model_ids
            and (self.model_ids[name], self.theme_ids.get(name))
            == (other.model_ids.get(name), other.theme_ids.get(name))
            for name in collections
        )

    def _results(self, posts: pa.Table, batch: Batch, models: Models) -> dict[str, pa.Array]:
        places = list(self.model_ids)
        probabilities, score = np.empty((len(posts), len(self.scale)), np.float32), np.empty(len(posts), np.float32)
        model, ranks, status, scored_by = np.zeros((4, len(posts)), np.int32)
        theme, theme_names = np.zeros(len(posts), np.int32), list[str | None]([None])
        for name, rows, found in predict_by_collection(batch, posts["collection"], self.model_ids, models):
            if name in self.theme_ids:
                themes = models.themes(self.theme_ids[name])
                theme[rows] = len(theme_names) + themes.assign(batch.tokens, rows)[0]
                theme_names += themes.labels
            probabilities[rows], score[rows], ranks[rows] = found.probabilities, found.score, found.ranks
            model[rows], status[rows], scored_by[rows] = places.index(name), found.status, found.scored_by
        starts = np.arange(len(posts) + 1, dtype=np.int32) * len(self.scale)
        return {
            "run_id": pa.repeat(self.run_id, len(posts)),
            "label": pa.array(self.scale.values).take(ranks),
            "label_rank": pa.array(ranks),
            "score": pa.array(score),
            "polarity": pa.array(polarity(ranks, score, len(self.scale))),
            "probabilities": pa.ListArray.from_arrays(starts, probabilities.ravel()),
            "confidence": pa.array(probabilities.ravel()[starts[:-1] + ranks]),
            "status": pa.array(STATUSES).take(status),
            "scored_by": pa.array(SCORERS).take(scored_by),
            "model_id": pa.array(list(self.model_ids.values())).take(model),
            "theme": pa.array(theme_names, pa.string()).take(theme),
            "lang": pc.coalesce(posts["lang"], pa.array(batch.languages.codes).take(batch.languages.detected)),
        }


def scorer_of(run: RunFolder, read: ModelReader, sizes: Mapping[str, int], with_text: bool) -> Scorer:
    """A scorer with the models and themes of a finished run."""
    ids = {name: entry.model_id for name, entry in run.manifest.models.items()}
    return Scorer(run.id, ids, read, run.scale, sizes, with_text=with_text, theme_ids=run.manifest.themes)


def count_changed_labels(
    posts: DataFrame, old: Mapping[str, str], new: Mapping[str, str], read: ModelReader, subjects: Subjects
) -> dict[str, int]:
    """Per collection, how many of these posts its old and its new model label differently."""

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        models = Models(read)
        for table in merged(batches):
            batch = Batch(table["text"], subjects=subjects.of_rows(table))
            pairs = zip(
                *(
                    predict_by_collection(batch, table["collection"], ids, models, use_budget=False)
                    for ids in (old, new)
                ),
                strict=True,
            )
            changed = {name: int((before.ranks != after.ranks).sum()) for (name, _, before), (_, _, after) in pairs}
            yield pa.RecordBatch.from_pydict({"collection": list(changed), "changed": list(changed.values())})

    counts = posts.where(F.col("collection").isin(list(old))).select("collection", "text", *SUBJECT_COLUMNS)
    totals = counts.mapInArrow(count, "collection string, changed long").groupBy("collection").sum("changed")
    return dict(map(tuple, totals.collect()))
