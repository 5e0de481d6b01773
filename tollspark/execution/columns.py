"""Columns that users named, which may hold dots or backticks."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType, StructType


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
