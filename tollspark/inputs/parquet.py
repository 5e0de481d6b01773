"""Parquet, and any other table that arrives as Arrow batches."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.errors import InputError
from tollspark.inputs.batches import MAX_CHARACTERS, Batch, as_raw
from tollspark.inputs.columns import choose
from tollspark.inputs.layout import INGESTED, Layout
from tollspark.inputs.settings import POST_COLUMNS, Columns

_MAX_ROWS = 32_768


def _flat(table: pa.Table) -> pa.Table:
    """Structs' members as columns with dotted names."""
    while any(pa.types.is_struct(kind) and kind.num_fields for kind in table.schema.types):
        table = table.flatten()
    return table


def describe_schema(layout: Layout, schema: pa.Schema) -> None:
    """Fill in the layout's columns and their types."""
    flat = _flat(pa.Table.from_batches([], schema)).schema
    layout.names, layout.types = tuple(flat.names), dict(zip(flat.names, flat.types, strict=True))
    if set(POST_COLUMNS) <= set(layout.names):
        layout.flavour = INGESTED
        layout.columns = choose(layout.names, Columns(text="text", id="id"), layout.keep) | {"source_id": "source_id"}
    else:
        layout.columns = choose(layout.names, layout.options.columns, layout.keep)


def _damaged(layout: Layout, error: Exception) -> InputError:
    cause = " ".join(str(error).split()).rstrip(".")
    return InputError(f"{layout.name} is a damaged or cut-off Parquet file ({cause}). Copy or write it again.")


def describe_parquet(layout: Layout, stream: BinaryIO) -> None:
    try:
        file = pq.ParquetFile(stream)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(layout, error) from None
    describe_schema(layout, file.schema_arrow)
    layout.row_groups = tuple(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
    kinds = [str(file.schema.column(place).logical_type) for place in range(len(file.schema))]
    layout.spark_can_read = not any("nanoseconds" in kind or kind.startswith(("Time(", "Null")) for kind in kinds)


def needed_columns(layout: Layout, top_level: Sequence[str]) -> list[str]:
    wanted = layout.columns.values()
    return [top for top in top_level if any(name == top or name.startswith(top + ".") for name in wanted)]


def as_batch(table: pa.Table, layout: Layout, positions: np.ndarray) -> Batch:
    flat = _flat(table)
    names = {field: name for field, name in layout.columns.items() if name in flat.column_names}
    fields = {field: flat.column(flat.column_names.index(name)).combine_chunks() for field, name in names.items()}

    def raw(row: int) -> str:
        return as_raw({name: _value(fields[field][row]) for field, name in names.items()})

    return Batch("row", positions, fields, raw)


def _value(scalar: pa.Scalar) -> object:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):  # Bad UTF-8, or a time that Python cannot hold.
        return "\ufffd"


def read_parquet(stream: BinaryIO, layout: Layout, first: int = 0, end: int | None = None) -> Iterator[Batch]:
    """The rows of the row groups from `first` up to `end`."""
    try:
        file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False)
        columns = needed_columns(layout, file.schema_arrow.names)
        row = 1 + sum(file.metadata.row_group(group).num_rows for group in range(first))
        for group in range(file.num_row_groups)[first:end]:
            sizes = file.metadata.row_group(group)
            rows = min(_MAX_ROWS, 1 + sizes.num_rows * MAX_CHARACTERS // max(sizes.total_byte_size, 1))
            for batch in file.iter_batches(rows, [group], columns, use_threads=False):
                yield as_batch(pa.Table.from_batches([batch]), layout, np.arange(row, row + len(batch)))
                row += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(layout, error) from None
