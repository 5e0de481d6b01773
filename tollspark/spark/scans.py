"""Passing some columns of a table through a function that gives far fewer rows.

Where tasks can open the table's parts, they read them, in a third of the time that Spark's reader takes.
"""

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from tollspark.fs.files import file_system
from tollspark.spark.executor import Executor, balanced, freeze_imports
from tollspark.spark.parts import Encoding, Parts
from tollspark.spark.tables import file_metadata, numbered, read_table

PART, ROW = "_tollspark_part", "_tollspark_row"
"""Columns that every `Table` has: the name of a row's part, and its place in that, from 0."""
# The driver reads so small a table in less time than Spark takes to plan a query.
SMALL_BYTES = 16 << 20
_BATCH_ROWS, _BATCH_BYTES, _TASK_BYTES = 65_536, 32 << 20, 1 << 30
# These are read as dictionaries, which spares making a string for each row.
_FEW_VALUES = ("collection", "status", "scored_by", "theme")
_MERGED_AT_ONCE = 32

Batches = Iterable[pa.RecordBatch]
Function = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch | pa.Table]]
"""A column of strings may reach it as a dictionary."""


@dataclass(frozen=True)
class Table:
    """The Parquet table in a folder."""

    spark: SparkSession
    folder: str

    @functools.cached_property
    def parts(self) -> Parts:
        """Its files."""
        files = file_system(self.folder)
        return Parts(files, files.absolute(self.folder), Encoding())

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """The size in bytes of each part."""
        return self.parts.sizes()

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """Its stored columns."""
        with self.parts.reader(next(iter(self.sizes))) as part:
            return part.schema_arrow

    @functools.cached_property
    def frame(self) -> DataFrame:
        """Its rows, for Spark to query."""
        return read_table(self.spark, self.folder)

    @property
    def is_small(self) -> bool:
        """Whether the driver should read it alone."""
        return sum(self.sizes.values()) <= SMALL_BYTES

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns, read by the driver."""
        return _read(self.parts, self.sizes, columns)


def scan(
    source: Table | DataFrame,
    columns: Sequence[str],
    function: Function,
    schema: pa.Schema,
    narrow: Callable[[DataFrame], DataFrame] = lambda rows: rows,
) -> DataFrame:
    """The rows, of a `schema`, that the function makes of each task's share of these columns.

    Where Spark reads a table, `narrow` may drop rows that the function would, before they are sent to Python.
    """

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        freeze_imports()
        for rows in function(batches):
            yield from pa.table(rows.columns, schema.names).cast(schema).to_batches()

    if isinstance(source, Table) and source.parts.files.open_to_workers:
        parts, sizes = source.parts, source.sizes
        tasks = balanced(list(sizes), list(sizes.values()), Executor(source.spark).n_cores, _TASK_BYTES)

        def read(numbers: Batches) -> Iterator[pa.RecordBatch]:
            names = [name for batch in numbers for number in batch.column(0).to_pylist() for name in tasks[number]]
            return apply(_read(parts, names, columns))

        numbers = source.spark.range(len(tasks), numPartitions=max(len(tasks), 1))
        return numbers.mapInArrow(read, from_arrow_schema(schema))
    if isinstance(source, Table):
        rows = source.spark.read.parquet(source.parts.uri)
        source = rows.select(
            "*", file_metadata(rows, "file_name").alias(PART), file_metadata(rows, "row_index").alias(ROW)
        )
        source = narrow(source)
    return source.select(*numbered(columns)).mapInArrow(
        lambda batches: apply(pa.record_batch(batch.columns, list(columns)) for batch in batches),
        from_arrow_schema(schema),
    )


def select(table: Table, columns: Sequence[str], choose: Callable[[pa.RecordBatch], np.ndarray]) -> DataFrame:
    """Some columns of those rows that the function marks in each batch."""
    known = pa.schema([*table.schema, (PART, pa.string()), (ROW, pa.int64())])
    schema = pa.schema((name, known.field(name).type) for name in columns)
    return scan(table, columns, lambda batches: (batch.filter(choose(batch)) for batch in batches), schema)


def among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `np.isin`, which sorts large numbers where this hashes them."""
    return pc.is_in(pa.array(values), pa.array(others)).to_numpy(zero_copy_only=False)


def reduce(
    source: Table | DataFrame,
    columns: Sequence[str],
    summarise: Callable[[pa.RecordBatch], pa.Table],
    merge: Callable[[pa.Table], pa.Table],
) -> pa.Table | None:
    """The summaries of all batches, merged in any order into one for the driver. None if there is no row."""
    if isinstance(source, Table) and source.is_small:
        return _merged(map(summarise, filter(len, source.batches(columns))), merge)

    def as_row(summaries: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
        if (found := _merged(summaries, merge)) is not None:
            yield pa.record_batch({"summary": [pickle.dumps(found)]})

    def merge_rows(batches: Batches) -> Iterator[pa.RecordBatch]:
        return as_row(pickle.loads(one.as_py()) for batch in batches for one in batch.column(0))

    schema = pa.schema({"summary": pa.binary()})
    summaries = scan(source, columns, lambda batches: as_row(map(summarise, filter(len, batches))), schema)
    # One task merges them, as the number of tasks grows with the rows.
    rows = summaries.repartition(1).mapInArrow(merge_rows, "summary binary").collect()
    return pickle.loads(rows[0].summary) if rows else None


def _merged(summaries: Iterable[pa.Table], merge: Callable[[pa.Table], pa.Table]) -> pa.Table | None:
    held: list[pa.Table] = []
    for summary in summaries:
        held.append(summary)
        if len(held) > _MERGED_AT_ONCE:
            held = [merge(pa.concat_tables(held))]
    return merge(pa.concat_tables(held)) if held else None


def _read(parts: Parts, names: Iterable[str], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    stored = [name for name in columns if name not in (PART, ROW)]
    for name in names:
        start = 0
        for batch in parts.batches(name, stored, _BATCH_ROWS, _BATCH_BYTES, [*{*stored} & {*_FEW_VALUES}]):
            if PART in columns:
                batch = batch.append_column(PART, pa.repeat(name, len(batch)))
            if ROW in columns:
                batch = batch.append_column(ROW, pa.array(np.arange(start, start := start + len(batch))))
            yield batch.select(columns)
