"""Parquet tables as DataFrames. Where Spark has no connector for the store, Python tasks read and write the parts."""

import inspect
import itertools
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import DataType, StringType, StructType

from tollspark.fs.files import file_system, literal_uri
from tollspark.spark.parts import Encoding, Parts

_BATCH_ROWS, _BATCH_BYTES = 32_768, 16 << 20
# Local rows travel inside a task, which Spark limits to 128 MB.
_PIECE_BYTES, _PIECES_PER_WRITE = 1 << 20, 32
_PIECES = "name string, start long, content binary"

Batches = Iterable[pa.RecordBatch]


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
    tables = [Parts(files, folder, Encoding()) for folder in folders]
    parts = [(table, name) for table in tables for name in table.sizes()]
    if schema is None:
        with parts[0][0].reader(parts[0][1]) as first:
            schema = from_arrow_schema(first.schema_arrow)
    elif isinstance(schema, str):
        schema = spark.createDataFrame([], schema).schema
    wanted = _arrow_schema(schema)

    def read(numbers: Batches) -> Iterator[pa.RecordBatch]:
        for table, name in [parts[number] for batch in numbers for number in batch.column(0).to_pylist()]:
            for batch in table.batches(name, wanted.names, _BATCH_ROWS, _BATCH_BYTES):
                yield batch.select(wanted.names).cast(wanted)

    return spark.range(len(parts), numPartitions=len(parts)).mapInArrow(read, schema)


def write_table(rows: DataFrame, folder: str, append: bool = False, by: str | None = None) -> None:
    """Write rows as the table in a folder, in place of any that is there or in addition to it.

    With `by`, a column of whole numbers, each value's rows go in a folder such as `place=3`.
    """
    files = file_system(folder)
    if files.open_to_spark:
        writer = rows.write.mode("append" if append else "overwrite")
        (writer.partitionBy(by) if by else writer).parquet(files.uri(folder))
        return
    if not append:
        files.delete(folder)
    table, token = Parts(files, folder, Encoding()), secrets.token_hex(6)
    schema = pa.schema([column.with_nullable(True) for column in _arrow_schema(rows.schema)])

    def write(batches: Batches) -> Iterator[pa.RecordBatch]:
        name = f"part-{partition_id():05}-{token}.parquet"
        tables = (pa.table(batch.columns, schema.names).cast(schema) for batch in batches)
        if by is None:
            table.write(name, tables)
        else:
            for value, own in itertools.groupby(runs_of(tables, by), lambda run: run[0]):
                table.write(f"{by}={value}/{name}", (run.drop_columns(by) for _, run in own))
        yield from ()

    ordered = rows.sortWithinPartitions(by) if by else rows
    ordered.select(*numbered(rows.columns)).mapInArrow(write, "nothing int").collect()
    if not (by or table.sizes()):  # A table without rows has its columns too.
        table.write(f"part-00000-{token}.parquet", [schema.empty_table()])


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
