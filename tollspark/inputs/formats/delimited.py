"""CSV and TSV. One bad quote costs at most its own line."""

import csv
import functools
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TextIO

from tollspark.core.decoding import without_bad_bytes
from tollspark.core.errors import InputError
from tollspark.core.scale import has_known_order
from tollspark.inputs.batches import MAX_RECORD, Builder, RawBatch, too_long
from tollspark.inputs.file_plan import Dialect, FilePlan
from tollspark.inputs.formats.tables import Row, RowMapper, describe_table, find_header, trimmed, usual_width
from tollspark.inputs.layouts import choose_layout

_DELIMITERS = "\t,;|"
_WHOLE_LINE = "\n"
# Stands for a bare carriage return, which the csv module refuses. No decoder gives this character.
_RETURN = "\udc0d"
_LABELLED_LINE = re.compile(r"@(positive|negative|neutral)\s*$", re.IGNORECASE)
_LONG_ID = re.compile(r"\d{5,}")
_SAMPLE_LINES = 400
_MAX_LINES_PER_RECORD = 5_000


class _LongRecord(Exception):
    """A record of more than MAX_RECORD characters, on one line or several."""


class _Lines:
    """Lines for the csv module, which can be handed back when a record turns out to be no record."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._returned: deque[str] = deque()
        self.taken: list[str] = []
        self._length = 0

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        self._length = self._length + len(self.taken[-1]) if self.taken else 0
        if len(self.taken) >= _MAX_LINES_PER_RECORD:
            raise csv.Error("a quote is never closed")
        if self._length > MAX_RECORD:
            raise _LongRecord
        self.taken.append(self._returned.popleft() if self._returned else next(self._lines))
        return self.taken[-1]

    def keep_only_first(self) -> None:
        self._returned.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _records(text: Iterable[str], dialect: Dialect, width: int = 0) -> Iterator[tuple[int, list[str], str, bool]]:
    """Each record's line number, cells and raw text, and whether its quotes were sound."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    lines, number = _Lines(text), 1
    reader: Any = (line.rstrip("\n").split(dialect.delimiter) for line in lines)
    if dialect.last_only:
        reader = (line.rstrip("\n").rsplit(dialect.delimiter, 1) for line in lines)
    elif dialect.quotes:
        escape = "\\" if dialect.backslashes else None
        reader = csv.reader(
            lines, delimiter=dialect.delimiter, strict=True, skipinitialspace=dialect.padded, escapechar=escape
        )
    while True:
        lines.taken.clear()
        try:
            cells = next(reader)
            sound = len(lines.taken) == 1 or not _swallowed_records(cells, lines.taken, dialect, width)
        except StopIteration:
            return
        except csv.Error:
            sound = False
        if not sound:
            lines.keep_only_first()
            cells = _split_leniently(lines.taken[0].rstrip("\n"), dialect)
        raw = "".join(lines.taken)
        if _RETURN in raw:
            cells, raw = [cell.replace(_RETURN, "\n") for cell in cells], raw.replace(_RETURN, "\n")
        if any(map(str.strip, cells)):
            yield number, cells, raw, sound
        number += len(lines.taken)


def _swallowed_records(cells: list[str], lines: list[str], dialect: Dialect, width: int) -> bool:
    """Whether two stray quotes, on different lines, only happened to pair up."""
    if width < 2:
        return False
    if len(trimmed(cells)) > width:
        return True
    rows = [trimmed(line.split(dialect.delimiter)) for line in lines]
    if all(len(row) >= width and _LONG_ID.fullmatch(row[0]) for row in rows):
        return True
    return all(len(row) == width for row in rows) and (dialect.delimiter == "\t" or len(cells) != width)


@functools.cache
def _lenient_field(delimiter: str) -> re.Pattern[str]:
    end = re.escape(delimiter)
    return re.compile(f'(?: *"(.*?)" *|([^{end}]*))({end}|$)')


def _split_leniently(line: str, dialect: Dialect) -> list[str]:
    """A quote encloses a field only if its partner stands right before a delimiter."""
    cells = []
    # Looking for partners takes quadratic time.
    if line.count('"') > 1000:
        return line.split(dialect.delimiter)
    for field in _lenient_field(dialect.delimiter).finditer(line):
        cells.append(field[2] if field[1] is None else re.sub(r'["\\]"', '"', field[1]))
        if not field[3]:
            break
    return cells


def _sample(lines: list[str], dialect: Dialect) -> list[Row]:
    return [(number, cells) for number, cells, _, _ in _records(lines, dialect)]


def describe_delimited(plan: FilePlan, head: str) -> None:
    """Fill in the plan's dialect, header and columns. `head` has its line ends as the file does."""
    inner = bool(re.match(r"[^\r\n]*\r*\n", head))
    lines = [_line(line) for line in io.StringIO(head, "\n" if inner else None).readlines()[:_SAMPLE_LINES]]
    options, labelled = plan.options, [bool(_LABELLED_LINE.search(line)) for line in lines if line.strip()]
    if plan.line_labels is not None or sum(labelled) > 0.8 * len(labelled):
        plan.dialect = Dialect("@" if plan.line_labels is None else _WHOLE_LINE, False, inner_returns=inner)
        plan.dialect = replace(plan.dialect, last_only=plan.line_labels is None)
        plan.names, plan.columns = ("column 1", "column 2"), {"text": "column 1", "label": "column 2"}
        choose_layout(plan)
        return

    def fitness(dialect: Dialect) -> tuple[int, bool, float, bool]:
        rows = _sample(lines, dialect)
        header = find_header(rows, plan)
        width = len(trimmed(header[0][1])) if header else usual_width(rows)
        even = sum(len(trimmed(cells)) == width for _, cells in rows) / max(len(rows), 1)
        is_closed = all(len(cells) > 1 and not cells[-1] for _, cells in rows)  # One column, and an empty one.
        return header[1] if header else 0, width > 1 and even > 0.6, even if width > 1 or header else 0, is_closed

    dialects = [_dialect(lines, delimiter, options.quotes) for delimiter in options.delimiter or _DELIMITERS]
    plan.dialect = max(dialects, key=fitness)
    if options.header is False and not options.delimiter and not fitness(plan.dialect)[1]:
        plan.dialect = Dialect(_WHOLE_LINE, quotes=False)
    plan.dialect = replace(plan.dialect, inner_returns=inner)
    rows = _sample(lines, plan.dialect)
    if rows:
        describe_table(plan, rows)
        # Taken for a header, such a line would leave no rows, and pass for a quiet night.
        if plan.header_line > 1 and re.match(r'\[?\s*\{\s*"', plan.names[0]):
            raise InputError(f"{plan.name} has JSON in line {plan.header_line}, and other text above it. Remove that.")


def _dialect(lines: list[str], delimiter: str, quotes: bool | None) -> Dialect:
    def flaws(dialect: Dialect) -> int:
        return sum(not sound for *_, sound in _records(lines, dialect))

    delimited = [line for line in lines if delimiter in line]
    padded = bool(delimited) and delimiter != "\t" and not re.search(f"{re.escape(delimiter)}[^ \n]", delimited[0])
    dialect = Dialect(delimiter, quotes is not False, padded)
    if dialect.quotes and any('\\"' in line for line in lines):
        escaping = replace(dialect, backslashes=True)
        dialect = escaping if flaws(escaping) < flaws(dialect) else dialect
    if quotes is None and delimiter == "\t":
        # A writer that quotes fields doubles the quotes inside them, and never leaves one bare.
        cells = [cell for line in lines for cell in line.rstrip("\n").split("\t") if '"' in cell]
        bare = sum(cell[0] != '"' and '"' in cell[:-1].replace('""', "") for cell in cells)
        enclosed = sum(bool(re.fullmatch(r'"([^"]|"")*"', cell)) for cell in cells)
        if not dialect.backslashes and bare > enclosed:
            return replace(dialect, quotes=False)
    return dialect


def read_delimited(text: TextIO, plan: FilePlan) -> Iterator[RawBatch]:
    """Give the rows below the header, repairing or rejecting those with the wrong number of fields."""
    assert plan.dialect
    builder, dialect = Builder("line"), plan.dialect
    mapper, width = RowMapper(plan, builder), len(plan.names)
    text_place = plan.names.index(plan.columns["text"])

    def add(line: int, cells: list[str], raw: str, sound: bool) -> None:
        if line <= plan.header_line:
            return
        builder.characters += len(raw)
        if len(cells) > width:
            cells = cells[:width] + trimmed(cells[width:])
        if len(cells) > width and text_place == width - 1:
            cells[text_place:] = [dialect.delimiter.join(cells[text_place:])]
            builder.repairs["unquoted_delimiter"] += 1
        if len(cells) > width:
            builder.reject(line, "too_many_fields", raw)
        elif len(cells) < width and (len(cells) <= text_place or not sound):
            builder.reject(line, "too_few_fields", raw)
        elif not raw.endswith("\n") and _is_cut(cells, sound, plan):
            builder.reject(line, "cut_off", raw)
        else:
            if not sound:
                builder.repairs["stray_quote"] += 1
            mapper.add(line, cells, raw)

    records = _records(_mended(text, builder, dialect.delimiter, width), dialect, width)
    try:
        yield from builder.batches(records if plan.line_labels is None else _with_labels(records, plan), add)
    except _LongRecord:
        raise too_long(plan.name, "a record") from None


def _is_cut(cells: list[str], sound: bool, plan: FilePlan) -> bool:
    """Whether a last line without a line end stops inside quotes, right before its text, or inside its label."""
    last, column = cells[-1], plan.names[len(cells) - 1]
    if not sound:
        return last.count('"') == 1 and last.startswith('"')
    if column == plan.columns.get("label") and len(start := last.strip().lower()) > 1 and not has_known_order(start):
        return any(word.startswith(start) for word in ("positive", "negative", "neutral"))
    return plan.names[-1] == plan.columns["text"] and not (last or plan.textless) and len(cells) > 1


def _with_labels(records: Iterable[tuple[int, list[str], str, bool]], plan: FilePlan) -> Iterator[tuple]:
    labels, line = (plan.line_labels or "").rstrip().splitlines(), 0
    for line, cells, raw, sound in records:
        yield line, [*cells, *labels[line - 1 : line]], raw, sound
    if line != len(labels):
        raise InputError(
            f"{plan.name} has {line:,} lines, and its file of labels has {len(labels):,}. Give each text one label, "
            "on the same line."
        )


def _line(line: str) -> str:
    if "\r" not in line:
        return line
    return line.rstrip("\r\n").replace("\r", _RETURN) + "\n"


def _mended(text: TextIO, builder: Builder, delimiter: str, width: int) -> Iterator[str]:
    while line := text.readline(MAX_RECORD + 1):
        if len(line) > MAX_RECORD:
            raise _LongRecord
        mended = without_bad_bytes(line)
        if mended is not line:
            builder.repairs["bad_bytes"] += 1
        # Joined files keep their byte order marks, and DOS ended a file with Ctrl-Z.
        mended = _line(mended.lstrip("\ufeff\x1a"))
        # They may also differ in their line ends: where every part is a whole row, the return ended it.
        if _RETURN in mended and all(part.count(delimiter) >= width - 1 > 0 for part in mended.split(_RETURN)):
            yield from io.StringIO(mended.replace(_RETURN, "\n"))
        else:
            yield mended
