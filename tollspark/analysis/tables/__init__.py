"""The small tables of a run. Each is a module here that defines `TABLE`, and a name in `core.schemas.SMALL_TABLES`."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from tollspark.core.schemas import LABEL, LARGE_TABLES, SMALL_TABLES, Columns, Row, table_schema

if TYPE_CHECKING:
    from tollspark.analysis.scored_target import ScoredTarget


@dataclass(frozen=True)
class Table:
    """The definition of a small table. A row names posts in `id` or `example_ids`, where `purge` finds them."""

    columns: Columns
    """Those after `run_id` and `collection`."""
    rows: Callable[["ScoredTarget"], Iterable[Row]]
    """Gives one target's rows. A column that a row leaves out is null, and a key that is no column is not stored.

    The key `quotes` gives the report the texts of a row's posts, by id.
    """
    for_report: bool = False
    """Whether it is written only with a report. It is then computed afresh for a stale target, not carried over."""


def small_table(name: str) -> Table:
    """Import the definition of a table that SMALL_TABLES names."""
    return importlib.import_module(f"{__name__}.{name.removeprefix('diagnostics/').replace('/', '_')}").TABLE


def schemas(label: pa.DataType = LABEL) -> dict[str, pa.Schema]:
    """Give the schema of every table of a run, by name, for a scale whose values have the type `label`."""
    columns = {**LARGE_TABLES, **{name: small_table(name).columns for name in SMALL_TABLES}}
    return {name: table_schema(own, label) for name, own in columns.items()}
