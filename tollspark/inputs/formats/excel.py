"""Excel workbooks."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date
from typing import Any, BinaryIO

from tollspark.core.errors import InputError
from tollspark.inputs.batches import MAX_HELD, MAX_RECORD, Builder, RawBatch, as_string, too_long
from tollspark.inputs.columns import find
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.tables import Row, RowMapper, describe_table, find_header

_SAMPLE_ROWS = 200
_CHUNK = 1 << 20
_RECORD_END = re.compile(rb"</(?:\w+:)?(?:row|si)>")
_NEVER_READ = ("xl/media/", "xl/embeddings/", "xl/pivotCache/", "xl/externalLinks/", "xl/model/", "xl/calcChain")


def _require_small_records(stream: BinaryIO, plan: FilePlan) -> None:
    """openpyxl holds a row or a text whole, and any part but a sheet, however far that unpacks."""
    with zipfile.ZipFile(stream) as book:
        parts = [part for part in book.infolist() if not part.filename.startswith(_NEVER_READ)]
        for part in (part for part in parts if part.file_size > MAX_RECORD):
            with book.open(part) as content:
                length = 0
                while chunk := content.read(_CHUNK):
                    length = 0 if _RECORD_END.search(chunk) else length + len(chunk)
                    if length > MAX_RECORD:
                        raise too_long(plan.name, "a row or a cell")
    if sum(part.file_size for part in parts if not part.filename.startswith("xl/worksheets/")) > MAX_HELD:
        raise InputError(f"{plan.name} has over {MAX_HELD >> 20} MB of texts, the limit for xlsx. Save it as CSV.")


def _open(stream: BinaryIO, plan: FilePlan) -> Any:
    import openpyxl

    try:
        _require_small_records(content := io.BytesIO(stream.read()), plan)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions, which hold no posts.
            return openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{plan.name} is a damaged workbook ({error}). Save it again, as xlsx or CSV.") from None


def _cell(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int | float) and abs(value) >= 1e15:
        # A spreadsheet keeps 15 digits of a number, so as an id this one is ruined.
        return f"{value:.14E}"
    return "" if value is None else as_string(value).replace("_x000D_", "")


def _rows(sheet: Any, plan: FilePlan) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers state a wrong size, and rows beyond it would be lost.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_cell(value) for value in values]
        if sum(map(len, cells)) > MAX_RECORD:  # Many cells can name one shared text.
            raise too_long(plan.name, "a row")
        if any(map(str.strip, cells)):
            yield number, cells


def describe_workbook(plan: FilePlan, stream: BinaryIO) -> None:
    """Fill in the plan's sheet, header and columns."""
    heads = {
        sheet.title: list(itertools.islice(_rows(sheet, plan), _SAMPLE_ROWS))
        for sheet in _open(stream, plan).worksheets
    }
    if plan.options.sheet is not None:
        wanted = plan.options.sheet
        titles = [title] if (title := find(list(heads), wanted) or find(list(heads), str(wanted))) else []
    else:
        filled = [title for title, rows in heads.items() if rows]
        titles = [title for title in filled if find_header(heads[title], plan)] or filled or list(heads)[:1]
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

    return builder.batches(_rows(_open(stream, plan)[plan.sheet], plan), add)
