"""Workbooks, as xlsx or xls."""

import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any, BinaryIO

from tollspark.core.errors import InputError
from tollspark.inputs.batches import MAX_HELD, MAX_RECORD, Builder, RawBatch, as_string, too_long
from tollspark.inputs.columns import find
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.tables import Row, RowMapper, describe_table, find_header, usual_width

_SAMPLE_ROWS, _MAX_CELLS = 200, 30_000_000
_NEVER_READ = ("xl/media/", "xl/embeddings/", "xl/pivotCache/", "xl/externalLinks/", "xl/model/", "xl/calcChain")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d+)"[^<>/]*>')
_SHARED_CELL = re.compile(rb' t="s"[^<>]*>\s*<(?:\w+:)?v>(\d+)')


def _require_small(content: BinaryIO, plan: FilePlan) -> None:
    """The library holds a sheet as one rectangle, with a copy of each text, however few bytes describe that."""
    with zipfile.ZipFile(content) as book:
        parts = [part for part in book.infolist() if not part.filename.startswith(_NEVER_READ)]
        n_bytes, n_cells, lengths = sum(part.file_size for part in parts), 0, dict[int, int]()
        for part in sorted(parts, key=lambda part: "sharedStrings" not in part.filename) if n_bytes <= MAX_HELD else ():
            xml = book.read(part)
            if "sharedStrings" in part.filename:
                lengths = dict(enumerate(map(len, re.split(rb"</(?:\w+:)?si>", xml))))
            n_bytes += sum(lengths.get(int(cell[1]), 0) for cell in _SHARED_CELL.finditer(xml))
            width = height = 0
            for cell in _FILLED_CELL.finditer(xml):
                width, height = max(width, int(cell[1], 36)), max(height, int(cell[2]))
            n_cells = max(n_cells, height * sum((width // 36**at % 36 or 9) * 26**at - 9 * 26**at for at in range(3)))
    if n_bytes > MAX_HELD or n_cells > _MAX_CELLS:
        raise InputError(
            f"{plan.name} has over {MAX_HELD >> 20} MB of content or spans over {_MAX_CELLS:,} cells, the limit for a "
            "workbook. Save it as CSV."
        )


def _sheets(stream: BinaryIO, plan: FilePlan) -> Iterator[tuple[str, Iterator[Row]]]:
    """The plan's sheet, or until it has one, each in turn."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    try:
        if zipfile.is_zipfile(content := io.BytesIO(stream.read())):
            _require_small(content, plan)
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        for one in book.sheets_metadata:
            if one.typ == SheetTypeEnum.WorkSheet and plan.sheet in (None, one.name):
                yield one.name, _rows(book.get_sheet_by_name(one.name), plan)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{plan.name} is a damaged workbook, or has a password ({error}). Save it again, as xlsx or CSV."
        ) from None


def _cell(value: Any) -> str:
    if isinstance(value, date):
        return (value if isinstance(value, datetime) else datetime.combine(value, time.min)).isoformat()
    if isinstance(value, int | float) and abs(value) >= 1e15:
        # A spreadsheet keeps 15 digits of a number, so as an id this one is ruined.
        return f"{value:.14E}"
    return as_string(value).replace("\r", "")


def _rows(sheet: Any, plan: FilePlan) -> Iterator[Row]:
    for number, values in enumerate(sheet.iter_rows() if sheet.start else (), 1):
        cells = [""] * (sheet.end[1] + 1 - len(values)) + [_cell(value) for value in values]
        if sum(map(len, cells)) > MAX_RECORD:
            raise too_long(plan.name, "a row")
        if any(map(str.strip, cells)):
            yield number, cells


def describe_workbook(plan: FilePlan, stream: BinaryIO) -> None:
    """Fill in the plan's sheet, header and columns."""
    heads = {title: list(itertools.islice(rows, _SAMPLE_ROWS)) for title, rows in _sheets(stream, plan)}
    if plan.options.sheet is not None:
        wanted = plan.options.sheet
        titles = [title] if (title := find(list(heads), wanted) or find(list(heads), str(wanted))) else []
    else:
        filled = [title for title, rows in heads.items() if rows]
        tables = [title for title in filled if usual_width(heads[title]) > 1]
        # Notes stand in one column, or in a few pairs of name and value.
        wide = [title for title in tables if usual_width(heads[title]) > 2 or len(heads[title]) > 20]
        headed = [title for title in filled if find_header(heads[title], plan)]
        titles = [title for title in headed if title in wide] or headed or wide or tables or filled
        titles = titles or list(heads)[:1]
    if len(titles) != 1:
        cause = "has several sheets that could hold the posts" if titles else f"has no sheet {plan.options.sheet!r}"
        raise InputError(f"{plan.name} {cause}. Set input.sheet to one of: {', '.join(titles or heads)}.")
    plan.sheet = titles[0]
    if heads[plan.sheet]:
        describe_table(plan, heads[plan.sheet])


def read_workbook(stream: BinaryIO, plan: FilePlan) -> Iterator[RawBatch]:
    """Give the rows below the header of the plan's sheet, with formulas as their saved values."""
    builder = Builder("row")
    mapper = RowMapper(plan, builder)

    def add(number: int, cells: list[str]) -> None:
        if number > plan.header_line:
            builder.characters += sum(map(len, cells))
            mapper.add(number, cells, cells)

    return builder.batches((row for _, rows in _sheets(stream, plan) for row in rows), add)
