"""Tables in the caller's memory: pandas DataFrames, and anything that gives Arrow."""

import sys
from typing import Any

import pyarrow as pa

from tollspark.core.errors import InputError


def is_table(given: object) -> bool:
    """Whether this has named columns in memory. A pandas Series or an Arrow array has not."""
    pandas = sys.modules.get("pandas")
    if isinstance(given, pa.Table | pa.RecordBatch) or (pandas and isinstance(given, pandas.DataFrame)):
        return True
    return hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns") and not hasattr(given, "sparkSession")


def as_table(given: Any, role: str) -> pa.Table:
    """As an Arrow table whose types Spark reads. A pandas index that has a name becomes a column."""
    if hasattr(given, "iloc"):
        named = [name for name in given.index.names if name is not None and name not in given.columns]
        frame = given.reset_index(named) if named else given
        columns = [_from_pandas(frame.iloc[:, place]) for place in range(frame.shape[1])]
        table = pa.table(columns, names=list(map(str, frame.columns)))
    else:
        table = pa.table(given)
    names = [name.lower() for name in table.column_names]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The {role} have two columns called {twice[0]!r}. Rename or drop one.")
    if not len(table) or not names:
        raise InputError(f"The table of {role} is empty. Give it a row for each post.")
    return pa.table([_readable(column) for column in table.columns], names=table.column_names)


def text_column(given: Any) -> Any:
    """The column `text` of a table, in any case of letters."""
    names = [
        str(name) for name in (given.column_names if isinstance(given, pa.Table | pa.RecordBatch) else given.columns)
    ]
    found = [place for place, name in enumerate(names) if name.lower() == "text"]
    if len(found) != 1:
        raise InputError(
            f"predict needs one column called text, and this table has {', '.join(names[:20]) or 'none'}. "
            "Give it the column that holds the texts: model.predict(table[NAME])."
        )
    return given.iloc[:, found[0]] if hasattr(given, "iloc") else pa.table(given).column(found[0])


def _from_pandas(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Such as numbers among texts.
        texts = [str(value).encode(errors="replace").decode() for value in column]
        return pa.array(texts, pa.string(), mask=column.isna().to_numpy())


def _readable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _readable(column.cast(kind.value_type))
    if pa.types.is_timestamp(kind):  # As in files, a time without a zone is in UTC.
        return column.cast(pa.timestamp("us", "UTC"), safe=False)
    if pa.types.is_null(kind) or pa.types.is_time(kind) or pa.types.is_string_view(kind) or kind == pa.uint64():
        return column.cast(pa.string())
    return column.cast(pa.float32()) if kind == pa.float16() else column
