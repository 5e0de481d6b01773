"""The main job, in the caller's own Spark application."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from tollspark.api.frames import as_table, is_table
from tollspark.api.runs import PathLike, Run
from tollspark.config import Config, load_config
from tollspark.core.errors import InputError
from tollspark.core.progress import Progress
from tollspark.inputs.paths import resolve
from tollspark.inputs.settings import InputSpec
from tollspark.pipeline.notify import announcing_failure
from tollspark.pipeline.run import run_job
from tollspark.session import borrowed, spark_session
from tollspark.spark.request import Request
from tollspark.spark.tables import read_table
from tollspark.store.cache import Cache, scratch_cache
from tollspark.store.run import parquet_bytes

if TYPE_CHECKING:
    import pandas as pd

Input: TypeAlias = "DataFrame | pd.DataFrame | pa.Table | PathLike | Sequence[PathLike]"

_PART_ROWS = 200_000


def run(
    sources: "Input | None" = None,
    targets: Input = (),
    output: PathLike | None = None,
    *,
    labels: Input = (),
    config: PathLike | Mapping[str, Any] | None = None,
    source_collections: str | Sequence[str] = (),
    target_collections: str | Sequence[str] = (),
    refit: bool = False,
) -> Run:
    """`tollspark run`. Each input is a Spark or pandas DataFrame, an Arrow table, or one or more `[NAME=]PATH`.

    Without sources it learns from the starter set: `run(targets=posts, output=folder)`.
    `config` is a TOML file, or a dict of the same shape. The caller's SparkSession is neither changed nor stopped.
    """
    if output is None:
        raise InputError("There is no output folder. Name the arguments: tollspark.run(targets=..., output=...).")
    with announcing_failure(os.fspath(output)):
        frames = [one for one in (sources, targets, labels) if isinstance(one, DataFrame)]
        if any(frame.isStreaming for frame in frames):
            raise InputError("tollspark.run needs batch DataFrames. Score a stream with SentimentTransformer.")
        settings = _config(config)
        specs = {
            "sources": settings.sources,
            "targets": settings.targets,
            "labels": [InputSpec.parse(path) for path in settings.run.labels],
        }
        given = {"sources": () if sources is None else sources, "targets": targets, "labels": labels}
        inputs = {role: _resolved(role, one, specs[role], needed=role == "targets") for role, one in given.items()}
        tables = {role: one for role, one in inputs.items() if isinstance(one, pa.Table)}
        files: dict[str, Any] = inputs | {role: [] for role in tables}
        request = Request(
            config=settings,
            output=os.fspath(output),
            source_collections=_several(source_collections),
            target_collections=_several(target_collections),
            refit=refit,
            **files,
        )
        request.check_folders()
        request.check_llm()
        with borrowed(frames[0].sparkSession if frames else spark_session()) as spark, ExitStack() as stack:
            if tables:
                # By way of Parquet, since Spark 3.5 takes no Arrow table and guesses the types of a pandas one.
                scratch = stack.enter_context(scratch_cache(request.output))
                request = replace(request, **{role: _frame(spark, scratch, role, one) for role, one in tables.items()})
            return Run(run_job(spark, request, Progress()))


def _frame(spark: SparkSession, scratch: Cache, role: str, table: pa.Table) -> Any:
    for start in range(0, len(table), _PART_ROWS):
        part = parquet_bytes(table.slice(start, _PART_ROWS))
        scratch.files.write(f"{scratch.folder}/{role}/part-{start:012}.parquet", part)
    return read_table(spark, f"{scratch.folder}/{role}")


def _config(config: PathLike | Mapping[str, Any] | None) -> Config:
    if config is None or isinstance(config, Mapping):
        return load_config(start=dict(config or {}))
    return load_config(os.fspath(config))


def _several(given: Any) -> tuple[str, ...]:
    return tuple(os.fsdecode(one) for one in ([given] if isinstance(given, str | os.PathLike) else given))


def _resolved(role: str, given: Input, configured: Sequence[InputSpec], needed: bool = True) -> Any:
    """Files, a Spark DataFrame or an Arrow table."""
    if isinstance(given, DataFrame) or is_table(given):
        if configured:
            raise InputError(f"The {role} are a DataFrame, and the config names {role} too. Give only one of them.")
        return given if isinstance(given, DataFrame) else as_table(given, role)
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(paths, Sequence) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"The {role} must be one Spark, pandas or Arrow table, or paths. Join several tables first.")
    specs = [*configured, *map(InputSpec.parse, _several(paths))]
    if not specs and needed:
        raise InputError(f"There are no {role}. Give a DataFrame or a path, or [[{role}]] in the config.")
    return resolve(specs)
