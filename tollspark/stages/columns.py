"""Columns that users named, which may hold dots or backticks."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def numbered(names: Sequence[str]) -> list[Column]:
    """Columns under plain names, since `mapInArrow` fails on one with a dot."""
    return [quoted(name).alias(f"column_{place}") for place, name in enumerate(names)]
