"""The one Python pass of an ingest: files or a DataFrame in, staged rows out."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame

from tollspark.core.schemas import sql_type
from tollspark.execution.executor import Executor
from tollspark.execution.readers import read_files, read_frame
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.cleaning import Cleaner, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.stages.ingest.direct_write import DirectWrite


def stage_files(
    executor: Executor, plans: Sequence[FilePlan], rules: Rules, direct: DirectWrite | None = None
) -> DataFrame:
    """The files' posts, rejects and counts as rows of `rules.schema`, without the posts that `direct` writes."""

    def stage(file: int, batches: Iterator[RawBatch], piece: Piece | None) -> Iterator[pa.RecordBatch]:
        if direct and piece and direct.takes(piece):
            return direct.divert(piece, Cleaner(plans[file], file, rules, keyed=False).stage(batches))
        return Cleaner(plans[file], file, rules).stage(batches)

    return read_files(executor, plans, stage, _sql_schema(rules))


def stage_frame(frame: DataFrame, plan: FilePlan, rules: Rules) -> DataFrame:
    """A DataFrame's posts, rejects and counts as rows of `rules.schema`."""
    return read_frame(frame, plan, lambda batches: Cleaner(plan, 0, rules).stage(batches), _sql_schema(rules))


def _sql_schema(rules: Rules) -> str:
    return ", ".join(f"{column.name} {sql_type(column.type)}" for column in rules.schema)
