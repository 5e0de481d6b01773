"""The one Python pass of an ingest: files or a DataFrame in, staged rows out."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame

from tollspark.core.schemas import sql_type
from tollspark.execution.executor import Executor
from tollspark.execution.parts import Encoding
from tollspark.execution.readers import Files, read_files, read_frame
from tollspark.execution.relay import RELAYED_PART_BYTES, SCHEMA, Relay
from tollspark.execution.tables import partition_id, write_table
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.cleaning import Cleaner, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.stages.ingest.direct_write import DirectWrite


def stage_files(executor: Executor, plans: Files, rules: Rules, direct: DirectWrite | None = None) -> DataFrame:
    """The files' posts, rejects and counts as rows of `rules.schema`, without the posts that `direct` writes."""
    return read_files(executor, plans, functools.partial(_stage, plans, rules, direct), sql_schema(rules))


def write_staged(
    executor: Executor, plans: Sequence[FilePlan], rules: Rules, direct: DirectWrite | None, folder: str
) -> None:
    """Write the rows of `stage_files` as the table in a folder."""
    files = dict(enumerate(plans))
    if direct is None or direct.parts.files.open_to_workers:
        write_table(stage_files(executor, files, rules, direct), folder)
        return
    large = {file: plan for file, plan in files.items() if direct.takes(plan, None)}
    if small := {file: plan for file, plan in files.items() if file not in large}:
        write_table(stage_files(executor, small, rules), folder)
    if large:
        relay = Relay(direct.relay_folder)
        staged, relayed = relay.stand_in(executor.parts(folder, Encoding())), direct.through(relay)

        names: list[str] = []

        def next_name() -> str:
            """A task that is run again must write the same names."""
            names.append(f"part-relayed-{partition_id()}-{len(names)}.parquet")
            return names[-1]

        def stage(file: int, batches: Iterator[RawBatch], piece: Piece | None) -> Iterator[pa.RecordBatch]:
            # One query has one output, so the staged rows travel as parts too.
            held: list[pa.RecordBatch] = []
            for rows in itertools.chain(_stage(large, rules, relayed, file, batches, None), [None]):
                held += [rows] if rows else []
                if held and (rows is None or sum(one.nbytes for one in held) >= RELAYED_PART_BYTES):
                    staged.write(next_name(), [pa.Table.from_batches(held)])
                    held = []
                yield from relay.written()

        relay.deliver(read_files(executor, large, stage, SCHEMA))


def _stage(
    plans: Files, rules: Rules, direct: DirectWrite | None, file: int, batches: Iterator[RawBatch], piece: Piece | None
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
