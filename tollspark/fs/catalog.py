"""The tables and views of Spark's catalog as inputs. `table://db.posts` stands for one, as a path does for a file."""

import errno
import hashlib
from typing import NoReturn

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from tollspark.core.errors import InputError
from tollspark.fs.base import TABLE_PREFIX, FileInfo, FileSystem

_SIMPLE_TYPES = {
    T.IntegralType: pa.int64(),
    T.DoubleType: pa.float64(),
    T.FloatType: pa.float64(),
    T.BooleanType: pa.bool_(),
    T.DateType: pa.date32(),
    T.TimestampType: pa.timestamp("us", "UTC"),
    T.TimestampNTZType: pa.timestamp("us"),
}


def arrow_type(kind: T.DataType) -> pa.DataType:
    """Only as exact as choosing columns needs. Spark's own conversion is private, and differs between releases."""
    if isinstance(kind, T.StructType):
        return pa.struct([(member.name, arrow_type(member.dataType)) for member in kind])
    return next((arrow for spark, arrow in _SIMPLE_TYPES.items() if isinstance(kind, spark)), pa.string())


def _as_text(*path: str) -> Column:
    return F.col(".".join("`" + name.replace("`", "``") + "`" for name in path)).cast("string")


def first_cells(frame: DataFrame, column: str, n_rows: int = 200) -> list[str | None]:
    """A column's first values, as strings. A member of a struct has a dotted name."""
    names = [column] if column in frame.columns else column.split(".")
    return [row[0] for row in frame.select(_as_text(*names)).limit(n_rows).collect()]


class Catalog(FileSystem):
    """A session's catalog. Its tables have rows and no bytes, so they are read with `frame`, and never written."""

    atomic_rename = open_to_workers = False

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def frame(self, path: str) -> DataFrame:
        """The table's rows. Raises InputError if the catalog lacks it."""
        try:
            frame = self._spark.table(path.removeprefix(TABLE_PREFIX))
            frame.schema  # noqa: B018  # Spark Connect resolves a name only when asked.
        except AnalysisException as error:
            cause = str(error).strip().partition("\n")[0][:300].rstrip(".;")
            raise InputError(f"Spark cannot read {path}: {cause}. Check the name, and Spark's catalog.") from None
        return frame

    def schema(self, path: str) -> pa.Schema:
        """The table's columns."""
        return pa.schema(arrow_type(self.frame(path).schema))

    def cells(self, path: str, column: str, n_rows: int) -> list[str | None]:
        """The first values of one of a table's columns."""
        return first_cells(self.frame(path), column, n_rows)

    def absolute(self, path: str) -> str:
        """The path as it is."""
        return path

    def info(self, path: str) -> FileInfo:
        """Describes the table as a file of unknown size."""
        self.frame(path)
        return FileInfo(path, 0, 0)

    def digest(self, path: str) -> str:
        """A hash of the columns and of every row, in any order. The executors compute it."""
        frame = self.frame(path)
        # As JSON, since Spark's hash passes over nulls, and so would miss a value that moved to another column.
        row = F.xxhash64(F.to_json(F.array(*map(_as_text, frame.columns))))
        (totals,) = frame.agg(F.count("*"), F.sum(row.cast("decimal(38,0)"))).collect()
        return hashlib.sha256(f"{frame.schema.json()} {totals[0]} {totals[1]}".encode()).hexdigest()

    def stamp(self, path: str) -> object:
        """The digest again, since a table has no time of change."""
        return self.digest(path)

    def _refuse(self, path: str, *_: object, **__: object) -> NoReturn:
        raise OSError(errno.ENOTSUP, "a catalog table can only be a source or a target of a job", path)

    uri = children = glob = open = create = replace = delete = _refuse  # type: ignore[assignment]
