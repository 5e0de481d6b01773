"""A saved model as a stage of a `pyspark.ml` Pipeline."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import pyspark
from pyspark.ml import Transformer
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasOutputCol
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLWritable
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from tollspark.api.runs import Model, PathLike, open_run
from tollspark.core.errors import InputError, require_readable
from tollspark.core.scale import Scale
from tollspark.core.subjects import Subjects
from tollspark.spark.executor import Executor
from tollspark.spark.tables import quoted, read_files, write_files

STAGE_VERSION = 2
"""Version 1 named a run, and held neither its model nor a version."""

_RESULT = "label {}, label_rank int, score float, probabilities array<float>, confidence float, status string"


class SentimentTransformer(Transformer, HasInputCol, HasOutputCol, MLReadable["SentimentTransformer"], MLWritable):
    """Adds a struct with the columns of `Model.predict`. It keeps the model that it first used, and saves it too."""

    run: Param[str] = Param(Params._dummy(), "run", "an output folder, or one run in it", TypeConverters.toString)
    collection: Param[str] = Param(
        Params._dummy(), "collection", "the target whose model to use, as in Run.model", TypeConverters.toString
    )
    pooled: Param[bool] = Param(
        Params._dummy(), "pooled", "without a collection, never use a target's model", TypeConverters.toBoolean
    )
    subjectCol: Param[str] = Param(
        Params._dummy(), "subjectCol", "the column that says what each label is about", TypeConverters.toString
    )
    words_only: Param[bool] = Param(
        Params._dummy(), "words_only", "true leaves out an encoder and outside models", TypeConverters.toBoolean
    )

    def __init__(
        self,
        run: PathLike | None = None,
        collection: str | None = None,
        *,
        inputCol: str = "text",
        outputCol: str = "sentiment",
        subjectCol: str | None = None,
        words_only: bool = False,
        pooled: bool = False,
    ) -> None:
        super().__init__()
        given = {"run": run and os.fspath(run), "collection": collection, "inputCol": inputCol, "outputCol": outputCol}
        given["subjectCol"] = subjectCol
        self._set(words_only=words_only, **{name: value for name, value in given.items() if value is not None})
        self._set(pooled=pooled)
        # Copies share this, since `transform(dataset, params)` works on one.
        self._models: dict[tuple[str, str | None, bool], Model] = {}

    def write(self) -> "_Writer":
        """A writer of the parameters and the model's files."""
        return _Writer(self)

    @classmethod
    def read(cls) -> "_Reader":
        """A reader of stages that this or an earlier release saved."""
        return _Reader(cls)  # type: ignore[arg-type]

    def _choice(self) -> tuple[str, str | None, bool]:
        collection = self.getOrDefault(self.collection) if self.isSet(self.collection) else None
        return self.getOrDefault(self.run), collection, collection is None and self.getOrDefault(self.pooled)

    def _model(self) -> Model:
        run, collection, pooled = choice = self._choice()
        if choice not in self._models:
            self._models[choice] = open_run(run).model(collection, pooled=pooled)
        return self._models[choice]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        source, result = self.getInputCol(), self.getOutputCol()
        if not self.isSet(self.run):
            raise InputError("SentimentTransformer has no run. Give it the output folder of `tollspark run`.")
        subject = self.getOrDefault(self.subjectCol) if self.isSet(self.subjectCol) else None
        for param, name in (("inputCol", source), ("subjectCol", subject)):
            if name is not None and name not in dataset.columns:
                raise InputError(f"The DataFrame has no column {name!r}. Set {param} to one of {dataset.columns}.")
        if result.lower() in map(str.lower, dataset.columns):
            raise InputError(f"The DataFrame already has a column {result!r}. Choose another outputCol.")
        model = self._model()
        if not (words_only := self.getOrDefault(self.words_only)):
            Executor(dataset.sparkSession).share_checkpoints([spec.checkpoint for spec in model._predictor().specs])
        sent = Executor(dataset.sparkSession).share(model)

        def predict(batches: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pd.DataFrame]:
            with threadpool_limits(1):
                for texts, subjects in batches:
                    yield sent().predict(texts.tolist(), subjects=subjects.tolist(), words_only=words_only).to_pandas()

        label = {int: "long", float: "double"}.get(type(model.scale[0]), "string")
        scorer = F.pandas_udf(predict, _RESULT.format(label))  # type: ignore[call-overload]
        about = quoted(subject) if subject else F.lit("")
        return dataset.withColumn(result, scorer(quoted(source).cast("string"), about.cast("string")))


class _Writer(DefaultParamsWriter):
    instance: SentimentTransformer

    def saveImpl(self, path: str) -> None:
        stored: dict[str, Any] = {"format_version": STAGE_VERSION}
        if self.instance.isSet(self.instance.run):
            model = self.instance._model()
            write_files(self.sparkSession, model._files, os.path.join(path, "model"))
            stored["model"] = {
                "id": model.id,
                "scale": model.scale,
                "subjects": model._subjects.setting,
                "digests": _digests(model._files),
            }
        self.saveMetadata(self.instance, path, _metadata_session(self), {"tollspark": stored})


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> SentimentTransformer:
        metadata = self.loadMetadata(path, _metadata_session(self))
        stored = metadata.get("tollspark", {"format_version": 1})
        require_readable(stored.get("format_version"), STAGE_VERSION, path)
        if stored["format_version"] == 1:  # What these were by default then.
            metadata["paramMap"] = {"words_only": True, "pooled": True} | metadata["paramMap"]
        stage: SentimentTransformer = super().load(path)
        self.getAndSetParams(stage, metadata)
        if model := stored.get("model"):
            files = read_files(self.sparkSession, os.path.join(path, "model"))
            if _digests(files) != model["digests"]:
                raise InputError(f"The model in {path} is damaged. Restore it, or save the pipeline again.")
            scale, subjects = Scale(tuple(model["scale"])), Subjects(model["subjects"])
            stage._models[stage._choice()] = Model(model["id"], files, scale, subjects)
        return stage


def _metadata_session(owner: _Writer | _Reader) -> Any:
    """PySpark 3.5 reads and writes a stage's metadata through the context, and later releases through the session."""
    return owner.sc if pyspark.__version__.startswith("3.") else owner.sparkSession


def _digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
