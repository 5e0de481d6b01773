"""The main job, in the caller's own Spark application."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame

from tollspark import pipeline
from tollspark.api.runs import PathLike, Run
from tollspark.config import Config, load_config
from tollspark.core.errors import InputError
from tollspark.core.progress import Progress
from tollspark.inputs.paths import ResolvedInput, resolve
from tollspark.inputs.settings import InputSpec
from tollspark.session import borrowed, spark_session
from tollspark.stages.request import Request

Input = DataFrame | PathLike | Sequence[PathLike]


def run(
    sources: Input | None = None,
    targets: Input = (),
    output: PathLike | None = None,
    *,
    labels: Input = (),
    config: PathLike | Mapping[str, Any] | None = None,
    source_collections: str | Sequence[str] = (),
    target_collections: str | Sequence[str] = (),
    refit: bool = False,
) -> Run:
    """`tollspark run`. Each input is a DataFrame, or one or more `[NAME=]PATH`.

    Without sources it learns from the starter set: `run(targets=posts, output=folder)`.
    `config` is a TOML file, or a dict of the same shape. The caller's SparkSession is neither changed nor stopped.
    """
    if output is None:
        raise InputError("There is no output folder. Name the arguments: tollspark.run(targets=..., output=...).")
    frames = [one for one in (sources, targets, labels) if isinstance(one, DataFrame)]
    if any(".connect." in type(one).__module__ for one in (sources, targets, labels)):
        raise InputError("tollspark needs a SparkContext, which Spark Connect lacks. Use a classic SparkSession.")
    if any(frame.isStreaming for frame in frames):
        raise InputError("tollspark.run needs batch DataFrames. Score a stream with SentimentTransformer.")
    settings = _config(config)
    request = Request(
        config=settings,
        output=os.fspath(output),
        sources=_resolved("sources", () if sources is None else sources, settings.sources, needed=False),
        targets=_resolved("targets", targets, settings.targets),
        labels=_resolved("labels", labels, [InputSpec.parse(path) for path in settings.run.labels], needed=False),
        source_collections=_several(source_collections),
        target_collections=_several(target_collections),
        refit=refit,
    )
    request.check_folders()
    with borrowed(frames[0].sparkSession if frames else spark_session()) as spark:
        return Run(pipeline.run(spark, request, Progress()))


def _config(config: PathLike | Mapping[str, Any] | None) -> Config:
    if config is None or isinstance(config, Mapping):
        return load_config(start=dict(config or {}))
    return load_config(os.fspath(config))


def _several(given: Any) -> tuple[str, ...]:
    return tuple(os.fsdecode(one) for one in ([given] if isinstance(given, str | os.PathLike) else given))


def _resolved(
    role: str, given: Input, configured: Sequence[InputSpec], needed: bool = True
) -> list[ResolvedInput] | DataFrame:
    if isinstance(given, DataFrame):
        if configured:
            raise InputError(f"The {role} are a DataFrame, and the config names {role} too. Give only one of them.")
        return given
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(paths, Sequence) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            f"The {role} must be one Spark DataFrame, or paths. See spark.createDataFrame and unionByName."
        )
    specs = [*configured, *map(InputSpec.parse, _several(paths))]
    if not specs and needed:
        raise InputError(f"There are no {role}. Give a DataFrame or a path, or [[{role}]] in the config.")
    return resolve(specs)
