"""A saved model as a stage of a `pyspark.ml` Pipeline."""

import os
from collections.abc import Iterator

import pandas as pd
from pyspark.ml import Transformer
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasOutputCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from tollspark.api.runs import PathLike, open_run
from tollspark.core.errors import InputError
from tollspark.execution.columns import quoted
from tollspark.execution.executor import Executor

_RESULT = "label {}, label_rank int, score float, probabilities array<float>, confidence float, status string"


class SentimentTransformer(Transformer, HasInputCol, HasOutputCol, DefaultParamsReadable, DefaultParamsWritable):
    """Adds a struct with the columns of `Model.predict`. Saving it saves the run's path, and not the model."""

    run: Param[str] = Param(Params._dummy(), "run", "an output folder, or one run in it", TypeConverters.toString)
    collection: Param[str] = Param(
        Params._dummy(), "collection", "the target whose model to use; unset: the pooled one", TypeConverters.toString
    )

    subjectCol: Param[str] = Param(
        Params._dummy(), "subjectCol", "the column that says what each label is about", TypeConverters.toString
    )
    words_only: Param[bool] = Param(
        Params._dummy(), "words_only", "false lets an encoder or outside models take part", TypeConverters.toBoolean
    )

    def __init__(
        self,
        run: PathLike | None = None,
        collection: str | None = None,
        *,
        inputCol: str = "text",
        outputCol: str = "sentiment",
        subjectCol: str | None = None,
        words_only: bool = True,
    ) -> None:
        super().__init__()
        given = {"run": run and os.fspath(run), "collection": collection, "inputCol": inputCol, "outputCol": outputCol}
        given["subjectCol"] = subjectCol
        self._set(words_only=words_only, **{name: value for name, value in given.items() if value is not None})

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
        collection = self.getOrDefault(self.collection) if self.isSet(self.collection) else None
        model = open_run(self.getOrDefault(self.run)).model(collection)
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
