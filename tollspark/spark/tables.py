"""Parquet tables as DataFrames, and as batches in tasks.

Where tasks can open a table's parts, they read them, in a third of the time that Spark's reader takes. Where Spark has
no connector for the store, they write them too.
"""

import functools
import inspect
import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import DataType, StringType, StructType

from tollspark.fs.files import file_system, literal_uri
from tollspark.spark.executor import Executor, balanced, freeze_imports
from tollspark.spark.parts import PART, ROW, Part, parts_in

# The driver reads so small a table in less time than Spark takes to plan a query.
SMALL_BYTES = 16 << 20
_TASK_BYTES, _PART_ROWS = 1 << 30, 200_000
# These are read as dictionaries, which spares making a string for each row.
_FEW_VALUES = {"collection", "status", "scored_by", "theme"}
# Local rows travel inside a task, which Spark limits to 128 MB.
_PIECE_BYTES, _PIECES_PER_WRITE = 1 << 20, 32
_PIECES = "name string, start long, content binary"

Batches = Iterable[pa.RecordBatch]
Function = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch | pa.Table]]
"""A column of strings may reach it as a dictionary."""


@dataclass(frozen=True)
class Table:
    """Some parts of one file system, which have the same columns."""

    spark: SparkSession
    parts: Sequence[Part]

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """Its stored columns."""
        with self.parts[0].opened() as file:
            return file.schema_arrow.remove_metadata()

    @functools.cached_property
    def frame(self) -> DataFrame:
        """Its rows, for Spark to query."""
        if self.parts[0].files.open_to_spark:
            return self.read_by_spark(self.schema.names)
        return scan(self, self.schema.names, iter, self.schema)

    @property
    def is_small(self) -> bool:
        """Whether the driver should read it alone."""
        return sum(part.size for part in self.parts) <= SMALL_BYTES

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns, read by the driver."""
        return _read(self.parts, columns)

    def read_by_spark(self, columns: Sequence[str]) -> DataFrame:
        """Some columns, which may include PART and ROW."""

        def load(parts: Iterable[Part], schema: StructType | str) -> DataFrame:
            return self.spark.read.schema(schema).parquet(*(literal_uri(part.files, part.path) for part in parts))

        rows = load(self.parts, from_arrow_schema(self.schema))
        rows = rows.withColumns({PART: file_metadata(rows, "file_name"), ROW: file_metadata(rows, "row_index")})
        if dropped := [one for part in self.parts for one in part.dropped]:
            rows = rows.join(load(dropped, "name string, row long").toDF(PART, ROW), [PART, ROW], "left_anti")
        return rows.select(*map(quoted, columns))


def scan(source: Table | DataFrame, columns: Sequence[str], function: Function, schema: pa.Schema) -> DataFrame:
    """The rows, of a `schema`, that the function makes of each task's share of these columns."""

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        freeze_imports()
        for rows in function(batches):
            yield from pa.table(rows.columns, schema.names).cast(schema).to_batches()

    if isinstance(source, Table) and source.parts[0].files.open_to_workers:
        sizes = [part.size for part in source.parts]
        tasks = balanced(source.parts, sizes, Executor(source.spark).n_cores, _TASK_BYTES)

        def read(numbers: Batches) -> Iterator[pa.RecordBatch]:
            return apply(
                _read([part for one in numbers for task in one[0].to_pylist() for part in tasks[task]], columns)
            )

        return source.spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(read, from_arrow_schema(schema))
    rows = source.read_by_spark(columns) if isinstance(source, Table) else source
    return rows.select(*numbered(columns)).mapInArrow(
        lambda batches: apply(pa.record_batch(batch.columns, list(columns)) for batch in batches),
        from_arrow_schema(schema),
    )


def _read(parts: Iterable[Part], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    return (batch for part in parts for batch in part.batches(columns, list(_FEW_VALUES.intersection(columns))))


def looked_up(key: str, values: Mapping[str, Any], otherwise: Column) -> Column:
    """The value for each row's `key`, among a few."""
    result: Any = F
    for old, new in values.items():
        result = result.when(F.col(key) == old, new)
    return result.otherwise(otherwise) if values else otherwise


def in_backticks(name: str) -> str:
    """A name as Spark SQL takes it literally."""
    return "`" + name.replace("`", "``") + "`"


def quoted(name: str) -> Column:
    """The column with exactly this name, which Spark would otherwise parse."""
    return F.col(in_backticks(name))


def conformed(frame: DataFrame, schema: StructType) -> DataFrame:
    """With this schema's columns. One that is missing, or a value that does not fit its type, is null."""
    known = {field.name: field.dataType for field in frame.schema}

    def column(name: str, kind: DataType) -> Column:
        if name not in known or (known[name] != kind and StringType() not in (known[name], kind)):
            return F.lit(None).cast(kind)
        return F.expr(f"try_cast({in_backticks(name)} AS {kind.simpleString()})")

    return frame.select(*(column(field.name, field.dataType).alias(field.name) for field in schema))


def numbered(names: Sequence[str]) -> list[Column]:
    """Columns under plain names, since `mapInArrow` fails on one with a dot."""
    return [quoted(name).alias(f"column_{place}") for place, name in enumerate(names)]


def file_metadata(frame: DataFrame, field: str) -> Column:
    """What Spark knows of the file of each row. It makes way for a column of the files that is called `_metadata`."""
    name, taken = "_metadata", {column.lower() for column in frame.columns}
    while name in taken:
        name = f"_{name}"
    return F.col(f"{name}.{field}")


def read_table(spark: SparkSession, *folders: str, schema: StructType | str | None = None) -> DataFrame:
    """The rows of the tables in some folders of one file system, with their own columns or those of a `schema`."""
    files = file_system(folders[0])
    if files.open_to_spark:
        reader = spark.read.schema(schema) if schema else spark.read
        return reader.parquet(*(literal_uri(files, folder) for folder in folders))
    table = Table(spark, [part for folder in folders for part in parts_in(folder, files)])
    if schema is None:
        return table.frame
    wanted = _arrow_schema(spark.createDataFrame([], schema).schema)
    return scan(table, wanted.names, iter, wanted)


def write_table(rows: DataFrame, folder: str, append: bool = False, by: str | None = None) -> None:
    """Write rows as the table in a folder, in place of any that is there or in addition to it.

    With `by`, a column of plain names or whole numbers, each value's rows go in a folder such as `place=3`.
    """
    files = file_system(folder)
    if files.open_to_spark:
        writer = rows.write.mode("append" if append else "overwrite").option("maxRecordsPerFile", _PART_ROWS)
        (writer.partitionBy(by) if by else writer).parquet(files.uri(folder))
        return
    if not append:
        files.delete(folder)
    schema = pa.schema([column.with_nullable(True) for column in _arrow_schema(rows.schema)])
    stored, token = pa.schema(column for column in schema if column.name != by), secrets.token_hex(6)

    def write(batches: Batches) -> Iterator[pa.RecordBatch]:
        name = f"part-{partition_id():05}-{token}.parquet"
        tables = (pa.table(batch.columns, schema.names).cast(schema) for batch in batches)
        runs = runs_of(tables, by) if by else ((None, table) for table in tables)
        for value, own in itertools.groupby(runs, lambda run: run[0]):
            path = f"{folder}/{by}={value}/{name}" if by else f"{folder}/{name}"
            Part(files, path).write((run.select(stored.names) for _, run in own), stored)
        yield from ()

    ordered = rows.sortWithinPartitions(by) if by else rows
    ordered.select(*numbered(rows.columns)).mapInArrow(write, "nothing int").collect()
    if not (by or parts_in(folder, files)):  # A table without rows has its columns too.
        Part(files, f"{folder}/part-00000-{token}.parquet").write([], schema)


def write_files(spark: SparkSession, files: Mapping[str, bytes], path: str) -> None:
    """Store named contents as a new table. Spark resolves the path, so one without a scheme is on its default store."""
    places = [(name, start) for name, content in files.items() for start in range(0, len(content), _PIECE_BYTES)]
    for first in range(0, len(places), _PIECES_PER_WRITE):
        some = places[first : first + _PIECES_PER_WRITE]
        rows = [(name, start, bytearray(files[name][start : start + _PIECE_BYTES])) for name, start in some]
        spark.createDataFrame(rows, _PIECES).coalesce(1).write.mode("append" if first else "error").parquet(path)


def read_files(spark: SparkSession, path: str) -> dict[str, bytes]:
    """The contents that `write_files` stored, by name."""
    pieces = sorted(spark.read.schema(_PIECES).parquet(path).toLocalIterator())
    return {name: b"".join(one[2] for one in own) for name, own in itertools.groupby(pieces, lambda one: one[0])}


def partition_id() -> int:
    """The number of the task that calls this. A second attempt at a task has the same."""
    return task.partitionId() if (task := TaskContext.get()) else 0


def _arrow_schema(schema: StructType) -> pa.Schema:
    """Newer releases of PySpark ask for the zone of times, which older ones take to be UTC."""
    asks = "timezone" in inspect.signature(to_arrow_schema).parameters
    return to_arrow_schema(schema, timezone="UTC") if asks else to_arrow_schema(schema)


def runs_of(parts: Iterable[pa.RecordBatch | pa.Table], column: str) -> Iterator[tuple[Any, pa.Table]]:
    """Slices in which a column has one value."""
    for part in parts:
        table = pa.table(part)
        values = table[column].combine_chunks()
        starts = np.flatnonzero(np.diff(values.dictionary_encode().indices.to_numpy(), prepend=-1)).tolist()
        for start, end in itertools.pairwise([*starts, len(table)]):
            yield values[start].as_py(), table.slice(start, end - start)
