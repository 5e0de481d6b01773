"""A run's tables and models. Nothing here starts a JVM for a local run."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tollspark.api.frames import is_table, text_column
from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.core.schemas import HISTORY_TABLES
from tollspark.core.subjects import Subjects
from tollspark.store.output import Output, find_run
from tollspark.store.run import RunFolder, chosen_target, opened_part, require_collections

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from tollspark.model.predictor import Predictor

PathLike = str | os.PathLike[str]

_BATCH_POSTS = 30_000


def open_run(path: PathLike) -> "Run":
    """An output folder's latest run, or the run in this folder."""
    return Run(find_run(os.fspath(path)))


class Run:
    """A finished run, from `tollspark.run` or `tollspark.open_run`."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.id: str = folder.id
        self.path: str = folder.folder
        self.scale: list[Any] = list(folder.manifest.scale)
        """The labels, lowest first."""
        self.collections: list[str] = sorted(folder.manifest.models)
        """The targets that have scores."""

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def _repr_html_(self) -> str:
        from tollspark.report.page import render_summary

        return render_summary(self._folder)

    @property
    def published(self) -> bool:
        """False if a quality gate held it back, or a rollback withdrew it."""
        return self.id in Output(self.path.rsplit("/", 2)[0]).published()

    @property
    def manifest(self) -> dict[str, Any]:
        """`manifest.json`, as a dict."""
        return json.loads(self._folder.manifest.model_dump_json())

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A whole table in memory, such as `shares`."""
        tables = []
        for part in self._parts(name):
            with opened_part(self._folder, part) as file:
                if unknown := set(columns or ()) - set(file.schema_arrow.names):
                    raise InputError(f"{name} has no column {min(unknown)!r}. Choose from {file.schema_arrow.names}.")
                tables.append(file.read(columns))
        return pa.concat_tables(tables, promote_options="permissive")

    def history(self, name: str) -> pa.Table:
        """`shares`, `trends`, `themes` or `events` over this run and all before it, with no post counted twice."""
        if name not in HISTORY_TABLES:
            raise InputError(f"There is no history of {name!r}. Choose one of {', '.join(HISTORY_TABLES)}.")
        if not self._folder.parts(HISTORY_TABLES[name]):
            raise InputError(f"{self.path} is from a release without histories. The next run in its folder has one.")
        return self.table(HISTORY_TABLES[name])

    def compare(self, collection: str, other: str) -> pa.Table:
        """One target's shares minus another's, with 90% intervals: a row per class, then one for net sentiment.

        `clear` says whether the difference is more than chance and the two models' errors can explain.
        """
        from tollspark.model.shares import between_targets

        require_collections(self._folder, [collection, other])
        shares = self._folder.rows("shares")
        found = between_targets(*([row for row in shares if row["collection"] == one] for one in (collection, other)))
        return pa.Table.from_pylist(
            [{"label": label} | one.row() for label, one in zip([*self.scale, None], found, strict=True)]
        )

    def dataframe(self, spark: "SparkSession", name: str = "scores") -> "DataFrame":
        """A table of any size, as a Spark DataFrame."""
        from tollspark.spark.tables import read_table

        self._parts(name)
        return read_table(spark, self._folder.path(name))

    def model(self, collection: str | None = None, *, pooled: bool = False) -> "Model":
        """A target's adapted model. Without a name, the only target's; with several, or `pooled`, the pooled one."""
        if pooled and collection is not None:
            raise InputError(f"The pooled model is no target's. Give either {collection!r} or pooled=True.")
        folder = self._folder
        collection = None if pooled else chosen_target(folder, collection)
        entry = folder.manifest.fallback if collection is None else folder.manifest.models[collection]
        files = {model_id: folder.read_model(model_id) for model_id in entry.file_ids}
        return Model(entry.model_id, files, folder.scale, folder.subjects)

    def _parts(self, name: str) -> list[str]:
        parts = self._folder.parts(name)
        if {part.rsplit("/", 1)[0] for part in parts} != {self._folder.path(name)}:
            known = {part.removeprefix(f"{self.path}/").rsplit("/", 1)[0] for part in self._folder.parts("")}
            raise InputError(f"{self.path} has no table {name!r}. Choose one of {', '.join(sorted(known))}.")
        return parts


class Model:
    """A saved model, from `Run.model`. It needs the run no longer, and can be sent to other processes."""

    def __init__(self, model_id: str, files: dict[str, bytes], scale: Scale, subjects: Subjects) -> None:
        self.id: str = model_id
        self._subjects = subjects
        self.scale: list[Any] = list(scale.values)
        self._files, self._labels = files, pa.array(scale.values, scale.arrow_type)
        self._opened: Any = None

    def __repr__(self) -> str:
        return f"Model({self.id!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def predict(
        self,
        texts: Iterable[str | None],
        *,
        subjects: str | Iterable[str | None] | None = None,
        words_only: bool = False,
    ) -> pa.Table:
        """A row per text: `label`, `label_rank`, `score`, `probabilities`, `confidence` and `status`.

        Of a pandas or Arrow table, the column `text` is read. `subjects` says what each label is about: one subject
        for all texts, or one or None for each.
        An encoder or outside models take part as they do in `scores/`, unless `words_only` leaves them out.
        """
        if isinstance(texts, str | bytes):
            raise TypeError("predict takes several texts. Put a single one in a list.")
        if hasattr(texts, "sparkSession"):
            raise TypeError("predict takes texts in memory. Score a Spark DataFrame with SentimentTransformer.")
        if isinstance(texts, Mapping) or is_table(subjects) or isinstance(subjects, Mapping):
            raise TypeError("predict takes one list or column of texts, and one of subjects.")
        texts = text_column(texts) if is_table(texts) else texts
        if subjects is None or isinstance(subjects, str):
            remaining = zip(_strings(texts), repeat(subjects or ""), strict=False)
        else:
            remaining = zip(_strings(texts), _strings(subjects), strict=True)
        parts = [self._predict(some, words_only) for some in iter(lambda: list(islice(remaining, _BATCH_POSTS)), [])]
        return pa.concat_tables(parts) if parts else self._predict([("", "")], True).slice(0, 0)

    def _predictor(self) -> "Predictor":
        from tollspark.store.models import Models

        self._opened = self._opened or Models(self._files.__getitem__).open(self.id)
        return self._opened

    def _predict(self, posts: list[tuple[str, str]], words_only: bool) -> pa.Table:
        from tollspark.model.batch import STATUSES, Batch

        texts, subjects = map(list, zip(*posts, strict=True))
        batch = Batch(texts, subjects=self._subjects.with_aliases(subjects, self._subjects.rivals_in(texts, subjects)))
        found = self._predictor().predict(batch, words_only=words_only)
        probabilities = pa.FixedSizeListArray.from_arrays(
            found.probabilities.astype(np.float32).ravel(), len(self.scale)
        )
        return pa.table(
            {
                "label": self._labels.take(found.ranks),
                "label_rank": found.ranks.astype(np.int32),
                "score": found.score.astype(np.float32),
                "probabilities": probabilities.cast(pa.list_(pa.float32())),
                "confidence": found.confidence.astype(np.float32),
                "status": pa.array(STATUSES).take(found.status),
            }
        )


def _strings(values: Iterable[str | None]) -> Iterator[str]:
    return map(_as_text, values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values)


def _as_text(text: object) -> str:
    if isinstance(text, str):
        return text
    if not pa.scalar(text, from_pandas=True).is_valid:
        return ""
    raise TypeError(f"predict takes strings, and was given a {type(text).__name__}.")
