"""Parquet, and any other table that arrives as Arrow batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.errors import InputError
from tollspark.inputs.batches import MAX_CHARACTERS, MAX_RECORD, Builder, RawBatch, as_raw, too_long
from tollspark.inputs.columns import KEPT
from tollspark.inputs.fields import as_strings
from tollspark.inputs.file_plan import Context, FilePlan, Layout
from tollspark.inputs.guessing import Cells, fill_columns
from tollspark.inputs.layouts import choose_layout

_MAX_ROWS, _SAMPLE_ROWS = 65_536, 200


def _flat(table: pa.Table) -> pa.Table:
    """Structs' members as columns with dotted names."""
    while any(pa.types.is_struct(kind) and kind.num_fields for kind in table.schema.types):
        table = table.flatten()
    return table


def describe_schema(plan: FilePlan, schema: pa.Schema, cells: Cells = lambda _: ()) -> None:
    """Fill in the plan's columns and their types. Without `cells`, only their names count."""
    flat = _flat(pa.Table.from_batches([], schema)).schema
    plan.names, plan.types = tuple(flat.names), dict(zip(flat.names, flat.types, strict=True))
    choose_layout(plan)
    fill_columns(plan, cells)


def _damaged(plan: FilePlan, error: Exception) -> InputError:
    cause = " ".join(str(error).split()).rstrip(".")
    return InputError(f"{plan.name} is a damaged or cut-off Parquet file ({cause}). Copy or write it again.")


def describe_parquet(plan: FilePlan, stream: BinaryIO) -> None:
    """Fill in the plan's columns and row groups from the footer, and whether Spark can read its types."""
    try:
        file = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(plan, error) from None
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    if any(group.total_byte_size > MAX_RECORD * max(group.num_rows, 1) for group in groups):
        raise too_long(plan.name, "a row")

    def cells(name: str) -> list[str | None]:
        try:
            head = next(file.iter_batches(_SAMPLE_ROWS, columns=[name], use_threads=False), None)
        except (pa.ArrowException, OSError) as error:
            raise _damaged(plan, error) from None
        return as_strings(_flat(pa.table(head)).column(0).combine_chunks()).to_pylist() if head else []

    describe_schema(plan, file.schema_arrow, cells)
    plan.row_groups = tuple(group.total_byte_size for group in groups)
    kinds = [str(file.schema.column(place).logical_type) for place in range(len(file.schema))]
    plan.spark_can_read = not any("nanoseconds" in kind or kind.startswith(("Time(", "Null")) for kind in kinds)


def needed_columns(plan: FilePlan, top_level: Sequence[str]) -> list[str]:
    """Give the top-level columns that must be loaded for the plan, so that the others are never read."""
    wanted = [*plan.wanted.values(), *plan.layout.extras]
    return [top for top in top_level if any(name == top or name.startswith(top + ".") for name in wanted)]


def as_batch(table: pa.Table, plan: FilePlan, positions: np.ndarray) -> RawBatch:
    """Pick the plan's fields from a table of n rows, whose row numbers are `positions`, of shape (n,)."""
    flat = _flat(table)
    names = {field: name for field, name in plan.wanted.items() if name in flat.column_names}
    fields = {field: flat.column(flat.column_names.index(name)).combine_chunks() for field, name in names.items()}

    def raw(row: int) -> str:
        return as_raw({name: _value(fields[field][row]) for field, name in names.items()})

    if type(plan.layout).posts is Layout.posts:  # Whole columns will do.
        return RawBatch("row", positions, fields, raw)
    builder, context = Builder("row"), Context(plan, {})
    cells = pa.table({name: as_strings(flat[name].combine_chunks(), builder.repairs) for name in flat.column_names})
    for row, record in enumerate(cells.to_pylist()):
        for post in plan.layout.posts(record, {field: record[name] for field, name in names.items()}, context):
            builder.add(row, post, record)
    batch = builder.take()
    typed = {field: column.take(batch.positions) for field, column in fields.items() if field.startswith(KEPT)}
    return replace(batch, positions=positions[batch.positions], fields=batch.fields | typed)


def _value(scalar: pa.Scalar) -> object:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):  # Bad UTF-8, or a time that Python cannot hold.
        return "\ufffd"


def read_parquet(stream: BinaryIO, plan: FilePlan, first: int = 0, end: int | None = None) -> Iterator[RawBatch]:
    """Give the rows of the row groups from `first` up to `end`, numbered as in the whole file."""
    try:
        file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False)
        columns = needed_columns(plan, file.schema_arrow.names)
        # Spark's older times are in UTC, which Arrow does not say.
        zoned = {one.path: pa.timestamp("us", "UTC") for one in file.schema if one.physical_type == "INT96"}
        schema = pa.schema((name, zoned.get(name, file.schema_arrow.field(name).type)) for name in columns)
        row = 1 + sum(file.metadata.row_group(group).num_rows for group in range(first))
        for group in range(file.num_row_groups)[first:end]:
            sizes = file.metadata.row_group(group)
            rows = min(_MAX_ROWS, 1 + sizes.num_rows * MAX_CHARACTERS // max(sizes.total_byte_size, 1))
            for batch in file.iter_batches(rows, [group], columns, use_threads=False):
                yield as_batch(
                    pa.Table.from_batches([batch]).cast(schema) if zoned else pa.table(batch),
                    plan,
                    np.arange(row, row + len(batch)),
                )
                row += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(plan, error) from None
