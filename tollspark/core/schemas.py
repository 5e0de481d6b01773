"""What an output folder holds: the columns of the large tables, and the names of the rest."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

SMALL_TABLES = [
    "shares",
    "trends",
    "summary",
    "subject_shares",
    "group_shares",
    "comparisons",
    "themes",
    "theme_shares",
    "theme_trends",
    "ratings",
    "events",
    "history/baseline",
    "history/days",
    "history/shares",
    "history/trends",
    "history/themes",
    "diagnostics/similarities",
    "diagnostics/members",
    "diagnostics/rounds",
    "diagnostics/words",
    "diagnostics/examples",
    "diagnostics/previous_shares",
]
"""Each is a folder of a run, and is defined in `analysis/tables/`."""

HISTORY_TABLES = {
    "shares": "history/shares",
    "trends": "history/trends",
    "themes": "history/themes",
    "events": "events",
}
"""The tables that span all runs, by the names that the SQL views and `Run.history` give them."""

SUBJECT_COLUMNS = ("subject", "other_subjects")

ID_ENDINGS = r"(~[0-9a-f]{20})+$"
"""What follows a post's id in the ids of its rows, where it has several subjects or shares the id with other texts."""

ROW_KEY = "row-"
"""Starts the `post_key` of a post whose id is only a row number."""
SHORT_ID = r"^(.{0,11}|\D*\d{1,7})$"
"""An id that may name several posts: a short one, or a counter after a prefix. Any other names one post everywhere."""
EXAMPLE_IDS = "example_ids"
"""The column in which a row lists some posts as examples. `purge` takes them out of the list, and leaves the row."""

Row = dict[str, Any]
Columns = Mapping[str, pa.DataType]

TEXT, ORDINAL, COUNT, NUMBER, TIME = pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.timestamp("us", "UTC")
LABEL = pa.null()
"""Stands for the type of the scale's values."""

THEME_LABELS = pa.list_(pa.struct({"theme": TEXT, "label_rank": ORDINAL, "confidence": pa.float32()}))
ORIGIN_COLUMNS = ("link", "author_name")
"""They give a post away as its text does."""
DETAILS = {"reach": COUNT} | dict.fromkeys(ORIGIN_COLUMNS, TEXT)
"""What a post carries from its input into `scores/`, if that has it."""

SCORES = {
    "id": TEXT,
    "source_id": TEXT,
    "label": LABEL,
    "label_rank": ORDINAL,
    "score": pa.float32(),
    "probabilities": pa.list_(pa.float32()),
    "confidence": pa.float32(),
    "status": TEXT,
    "scored_by": TEXT,
    "model_id": TEXT,
    "created_at": TIME,
    "lang": TEXT,
    "subject": TEXT,
    "other_subjects": TEXT,
    "former_id": TEXT,
    "polarity": pa.float32(),
    "theme": TEXT,
    "post_key": TEXT,
    "is_repost": pa.bool_(),
    "theme_labels": THEME_LABELS,
    **DETAILS,
    "input_label": TEXT,
    "text_key": pa.int64(),
    "text": TEXT,
}
REJECTS = dict.fromkeys(("role", "file", "position", "reason", "raw"), TEXT)
MENTIONS = {"id": TEXT, "theme": TEXT, "label": LABEL} | {
    name: SCORES[name] for name in ("label_rank", "confidence", "status", "created_at")
}
"""The `theme_labels` of `scores/`, with a row for each. Its parts are named as those that they come from."""
LARGE_TABLES = {"scores": SCORES, "mentions": MENTIONS, "rejects": REJECTS}

_SQL_TYPES = {
    ORDINAL: "INT",
    COUNT: "BIGINT",
    NUMBER: "DOUBLE",
    TIME: "TIMESTAMP",
    pa.float32(): "FLOAT",
    pa.list_(pa.float32()): "ARRAY<FLOAT>",
    THEME_LABELS: "ARRAY<STRUCT<theme: STRING, label_rank: INT, confidence: FLOAT>>",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
    pa.list_(TEXT): "ARRAY<STRING>",
    pa.timestamp("us"): "TIMESTAMP_NTZ",
}

PURGES = "_purges"
"""The records of purges, in an output or ingested folder."""
STAGING = "_staging"
"""The scratch folder of an ingest in progress."""


def table_schema(columns: Columns, label: pa.DataType = LABEL) -> pa.Schema:
    """Put `run_id` and `collection` before a table's own columns, and give those marked LABEL the type `label`."""
    own = {name: label if kind == LABEL else kind for name, kind in columns.items()}
    return pa.schema({"run_id": TEXT, "collection": TEXT} | own)


def has_own(columns: Sequence[str], name: str) -> bool:
    """Tell whether posts or scores have this column of ours, and not an input column of that name that was kept.

    Ours stand before `text_key`, and the kept ones after it.
    """
    return name in itertools.takewhile("text_key".__ne__, columns)


def sql_type(kind: pa.DataType) -> str:
    """Name an Arrow type in Spark's SQL. Any type that tollspark does not store is read as a string."""
    # Lists that were read from Parquet name their items differently, and so do not hash alike.
    return next((name for known, name in _SQL_TYPES.items() if known == kind), "STRING")
