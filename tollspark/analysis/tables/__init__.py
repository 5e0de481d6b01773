"""The small tables of a run. Each is also named in `core.schemas.SMALL_TABLES`, which the store goes by."""

import pyarrow as pa

from tollspark.analysis.tables.comparisons import COMPARISONS, GROUP_SHARES
from tollspark.analysis.tables.diagnostics import EXAMPLES, MEMBERS, ROUNDS, SIMILARITIES, WORDS
from tollspark.analysis.tables.history import (
    EVENTS,
    HISTORY_BASELINE,
    HISTORY_DAYS,
    HISTORY_SHARES,
    HISTORY_THEMES,
    HISTORY_TRENDS,
)
from tollspark.analysis.tables.ratings import RATINGS
from tollspark.analysis.tables.shares import PREVIOUS_SHARES, SHARES, SUBJECT_SHARES, TRENDS
from tollspark.analysis.tables.summary import SUMMARY
from tollspark.analysis.tables.themes import THEME_SHARES, THEME_TRENDS, THEMES
from tollspark.core.schemas import LABEL, LARGE_TABLES, table_schema

TABLES = [
    *(SHARES, TRENDS, SUMMARY, SUBJECT_SHARES, GROUP_SHARES, COMPARISONS, THEMES, THEME_SHARES, THEME_TRENDS, RATINGS),
    *(EVENTS, HISTORY_BASELINE, HISTORY_DAYS, HISTORY_SHARES, HISTORY_TRENDS, HISTORY_THEMES),
    *(SIMILARITIES, MEMBERS, ROUNDS, WORDS, EXAMPLES, PREVIOUS_SHARES),
]


def schemas(label: pa.DataType = LABEL) -> dict[str, pa.Schema]:
    """Give the schema of every table of a run, by name, for a scale whose values have the type `label`."""
    columns = {**LARGE_TABLES, **{table.name: table.columns for table in TABLES}}
    return {name: table_schema(own, label) for name, own in columns.items()}
