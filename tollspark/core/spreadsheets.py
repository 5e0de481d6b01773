"""Writing rows for a spreadsheet program, so that no text becomes a formula and no id a float."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import IO, Any

from tollspark.core.errors import InputError

XLSX_MAX_ROWS, XLSX_MAX_CHARACTERS = 1_048_575, 32_767
"""A sheet's limits. The header takes one more row."""

# Some programs skip blanks before a formula, and some take the full-width signs for the plain ones.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
# Where a locale splits CSV at `;` or a tab, our quotes are not seen, so a cell also starts after those or a line break.
_INNER_FORMULA = r"""(?=(?:['"]|[^\S\t\r\n])*[=+\-@＝＋－＠])"""
_TO_GUARD, _GUARDED = (re.compile(rf"(?<=[;\t\r\n]){mark}{_INNER_FORMULA}") for mark in ("", "'"))
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# Whatever might be read as a number, date, time, percentage or truth value. Plain short integers survive as they are.
_CONVERTIBLE = re.compile(
    r"'*(?![1-9][0-9]{0,10}\Z|0\Z)\s*(?:[$€£(.]?\d[\d\s.,:/%)eE+-]*(?:[ap]m|T[\d:.]+Z?)?|true|false"
    rf"|\d+[\s/-]*{_MONTH}[\d\s,/-]*|{_MONTH}[\s,/-]*\d[\d\s,/-]*)\s*\Z",
    re.IGNORECASE,
)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def guard(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run or convert. `unguard` undoes this exactly."""
    text = _TO_GUARD.sub("'", text)
    return f"'{text}" if _needs_guard(text) else text


def unguard(cell: str) -> str:
    """Remove the apostrophes that `guard` added, and leave those that belong to the text."""
    return _GUARDED.sub("", cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell)


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text) or (len(text) <= 400 and _CONVERTIBLE.match(text)))


def write_csv(stream: IO[str], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> int:
    """Write guarded rows and return their number. Open the file with `newline=""`, and as `utf-8-sig` for Excel."""
    writer, count = csv.writer(stream), 0
    writer.writerow(map(guard, header))
    for row in rows:
        writer.writerow(map(_csv_cell, row))
        count += 1
    return count


def _csv_cell(value: Any) -> Any:
    value = _plain(value)
    return guard(value) if isinstance(value, str) else value


def write_xlsx(
    stream: IO[bytes],
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    sheet: str = "Sheet1",
    widths: Mapping[str, int] | None = None,
    choices: Mapping[str, Sequence[Any]] | None = None,
) -> int:
    """Write one sheet and return its number of rows. Texts are stored as text cells, so they need no apostrophe.

    With `widths`, in characters by column name, texts wrap. A column with `choices` offers them in a drop-down.
    """
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook(write_only=True)
    page, count = book.create_sheet(sheet), 0
    page.freeze_panes, wrapped = "A2", Alignment(wrap_text=True, vertical="top")
    letters = {name: get_column_letter(place) for place, name in enumerate(header, 1)}
    for name in letters.keys() & (widths or {}).keys():
        page.column_dimensions[letters[name]].width = (widths or {})[name]

    def cell(value: Any) -> Any:
        value = _plain(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(page, _xlsx_text(value, count))
        text.data_type, text.number_format = "s", "@"
        if widths:
            text.alignment = wrapped
        return text

    try:
        page.append([cell(name) for name in header])
        for row in rows:
            count += 1
            require_xlsx_room(count)
            page.append([cell(value) for value in row])
        for name, values in (choices or {}).items():
            menu = DataValidation("list", formula1=_listed(book, name, values), allow_blank=True, showErrorMessage=True)
            menu.add(f"{letters[name]}2:{letters[name]}{max(count, 1) + 1}")
            page.data_validations.append(menu)
    finally:
        book.save(stream)  # Also after a failure, since saving is what removes openpyxl's temporary file.
    return count


def _listed(book: Any, name: str, values: Sequence[Any]) -> str:
    """Give a drop-down's source. Choices that a plain list cannot hold as text go on a hidden sheet."""
    from openpyxl.cell import WriteOnlyCell

    texts = list(map(str, values))
    if len(joined := ",".join(texts)) <= 255 and all(re.fullmatch(r"-?\d+|\w[\w .-]*", text) for text in texts):
        return f'"{joined}"'
    page = book.create_sheet(f"{name}_choices")
    page.sheet_state = "hidden"
    for text in texts:
        choice = WriteOnlyCell(page, _xlsx_text(text, 0))
        choice.data_type = "s"
        page.append([choice])
    return f"{page.title}!$A$1:$A${len(texts)}"


def require_xlsx_room(n_rows: int) -> None:
    """Raise InputError if one sheet cannot hold this many rows below its header."""
    if n_rows > XLSX_MAX_ROWS:
        raise InputError(
            f"An xlsx sheet holds at most {XLSX_MAX_ROWS:,} rows, and there are more. Write a .csv file, or fewer rows."
        )


def _xlsx_text(text: str, row: int) -> str:
    """Control characters take the format's own `_xHHHH_` escape."""
    escaped = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if (length := len(escaped.encode("utf-16-le", "surrogatepass")) // 2) > XLSX_MAX_CHARACTERS:
        raise InputError(
            f"Row {row:,} has a text of {length:,} characters as Excel counts them, with two for most emoji, and an "
            f"xlsx cell holds at most {XLSX_MAX_CHARACTERS:,}. Write a .csv file instead."
        )
    return escaped


def _plain(value: Any) -> Any:
    """As one of the types that a cell holds. Times are UTC, since cells have no time zone."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, int) and abs(value) >= 10**15:  # A cell's number keeps 15 digits.
        return str(value)
    if value is None or isinstance(value, str | int | date):
        return value
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
