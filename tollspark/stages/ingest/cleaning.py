"""The one Python pass of an ingest: files or a DataFrame in, staged rows out."""

import functools
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame

from tollspark.core.schemas import sql_type
from tollspark.execution.executor import Executor
from tollspark.execution.one_pass import write_in_one_pass
from tollspark.execution.readers import Consumer, read_files, read_frame
from tollspark.execution.relay import Relay
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.cleaning import Cleaner, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.stages.ingest.direct_write import DirectWrite


def stage_files(executor: Executor, plans: Sequence[FilePlan], rules: Rules) -> DataFrame:
    """The files' posts, rejects and counts as rows of `rules.schema`."""
    return read_files(
        executor, dict(enumerate(plans)), functools.partial(_stage, plans, rules, None), sql_schema(rules)
    )


def write_staged(
    executor: Executor, plans: Sequence[FilePlan], rules: Rules, direct: DirectWrite | None, folder: str
) -> None:
    """Write those rows as the table in a folder, without the posts that `direct` writes."""

    def writing(relay: Relay | None) -> Consumer:
        return functools.partial(_stage, plans, rules, direct.through(relay) if direct and relay else direct)

    large = {file for file, plan in enumerate(plans) if direct and direct.takes(plan, None)}
    plain = functools.partial(_stage, plans, rules, None)
    write_in_one_pass(executor, dict(enumerate(plans)), large, plain, writing, sql_schema(rules), folder)


def _stage(
    plans: Sequence[FilePlan],
    rules: Rules,
    direct: DirectWrite | None,
    file: int,
    batches: Iterator[RawBatch],
    piece: Piece | None,
) -> Iterator[pa.RecordBatch]:
    if direct and direct.takes(plans[file], piece):
        return direct.divert(file, piece, Cleaner(plans[file], file, rules, keyed=False).stage(batches))
    return Cleaner(plans[file], file, rules).stage(batches)


def stage_frame(frame: DataFrame, plan: FilePlan, rules: Rules) -> DataFrame:
    """A DataFrame's posts, rejects and counts as rows of `rules.schema`."""
    return read_frame(frame, plan, lambda batches: Cleaner(plan, 0, rules).stage(batches), sql_schema(rules))


def sql_schema(rules: Rules) -> str:
    """The staged rows' columns, as Spark takes them."""
    return ", ".join(f"{column.name} {sql_type(column.type)}" for column in rules.schema)
