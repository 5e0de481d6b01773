"""Rows of cells, from CSV or a sheet: finding the header, or the columns where there is none."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile, zip_longest
from typing import Any

from tollspark.core.errors import InputError
from tollspark.core.scale import canonical, has_known_order
from tollspark.core.schemas import ORIGIN_COLUMNS
from tollspark.inputs.batches import Builder
from tollspark.inputs.columns import KEPT, choose, fold
from tollspark.inputs.file_plan import Context, FilePlan, Layout
from tollspark.inputs.guessing import fill_columns
from tollspark.inputs.ids import kind_of_ids
from tollspark.inputs.layouts import candidates, choose_layout
from tollspark.inputs.settings import Columns, InputSettings
from tollspark.inputs.times import is_time

Row = tuple[int, list[str]]
"""A line number, and the cells that start there."""

_TITLE_ROWS, _IGNORED = 30, InputSettings().ignore_labels
_ID = re.compile(r"\d{5,}([.,]0)?|\d([.,]\d+)?[eE]\+\d+")
_NUMBER = re.compile(r"\d+(\.0)?")
_TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T].{4,24})?|\w{3} \w{3} \d\d \d\d:\d\d:\d\d \S+ \d{4}")


def trimmed(cells: Sequence[str]) -> list[str]:
    """Give a row's cells without the empty ones at its end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return list(cells[:end])


def usual_width(rows: Sequence[Row]) -> int:
    """Give the most frequent number of cells in a row, not counting empty ones at its end."""
    widths = Counter(len(trimmed(cells)) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(rows: Sequence[Row], plan: FilePlan) -> tuple[Row, int] | None:
    """Give the row that has a layout's signature, or else names the text column and most others, and their number."""
    best: tuple[Row, int] | None = None
    widest, options = 0, plan.options
    # A position would fit any row, and a sentence that ends in "text" is no name.
    named = options.columns.by_name()
    for row in rows[:_TITLE_ROWS] if options.header is not False else []:
        cells = trimmed(row[1])
        if any(layout.fields for layout in candidates([cell.strip() for cell in cells], plan.format)):
            return row, len(cells)
        found = choose([cell for cell in cells if len(cell.split()) <= 3 or named], Columns(**named))
        has_text = "text" in found or (isinstance(options.columns.text, int) and found)
        # A post may consist of one word such as "review"; but nothing as wide as a header stands above it.
        if has_text and (len(found) > 1 or len(cells) > widest) and (best is None or len(found) > best[1]):
            best = row, len(found)
        widest = max(widest, len(cells))
    return best


def describe_table(plan: FilePlan, rows: Sequence[Row]) -> None:
    """Fill in the plan's header and columns from a table's first rows."""
    options, width = plan.options, usual_width(rows)
    found = find_header(rows, plan)
    first = _first_row(rows, width)
    if found or options.header or (options.header is None and not _looks_like_a_post(first[1])):
        plan.header_line, cells = _whole_header(found[0] if found else first, rows, bool(found))
        names = [cell.strip().lstrip("\ufeff") for cell in cells[: max(len(trimmed(cells)), width)]]
        plan.names = tuple(name or f"column {place}" for place, name in enumerate(names, 1))
        choose_layout(plan)
        below = [cells for line, cells in rows if line > plan.header_line]
        fill_columns(plan, lambda name: [row[at] for at in [plan.names.index(name)] for row in below if len(row) > at])
        for name in plan.columns.values():
            if plan.names.count(name) > 1:
                _choose_among_namesakes(plan, name)
    else:
        plan.names = tuple(f"column {place}" for place in range(1, width + 1))
        plan.columns = choose(plan.names, options.columns, plan.keep)
        whole = [trimmed(cells) for _, cells in rows if len(trimmed(cells)) == width]
        _guess_columns(plan, whole)
        choose_layout(plan)
        plan.columns |= plan.layout.columns(plan.names, plan)
        is_free = "id" not in plan.columns and options.columns.id is None and "column 1" not in plan.columns.values()
        if is_free and sum(bool(_NUMBER.fullmatch(row[0])) for row in whole) > 0.8 * len(whole):
            plan.columns["id"], plan.former["id"] = "column 1", ""
        if "id" in plan.columns:
            plan.id_kind = kind_of_ids((row[plan.names.index(plan.columns["id"])] for row in whole), plan.file.size)


def _first_row(rows: Sequence[Row], width: int) -> Row:
    """It stands below any notes, and below names for groups of columns where each column has its own."""
    wide = [row for row in rows if len(trimmed(row[1])) >= min(width, 2) and row[1][0][:4] != "sep="] or rows
    above = list(takewhile(lambda row: not _looks_like_a_post(row[1]), wide[:5]))
    filled = [sum(map(bool, map(str.strip, cells))) for _, cells in above]
    is_grouped = 1 < len(above) < len(wide[:5]) and max(filled[:-1]) <= width / 2 and filled[-1] == width
    return above[-1] if is_grouped else wide[0]


def _whole_header(header: Row, rows: Sequence[Row], is_known: bool) -> Row:
    """Its last line and its names. Further rows belong to it that have words where the rest have numbers or times."""
    (line, names), below = header, [row for row in rows if row[0] > header[0]]
    for place, (number, cells) in enumerate(below[:2]):
        rest = list(zip_longest(*(row for _, row in below[2:12] or below[place + 1 :]), fillvalue=""))
        typed = [cell for cell, own in zip(cells, rest, strict=False) if sum(map(_is_typed, own)) > 0.8 * len(own)]
        n_words = len({one for one in map(canonical, typed) if re.search(r"[^\W\d]{4}", one or "")} - {*_IGNORED})
        is_merged = not is_known and sum(map(bool, map(str.strip, names))) < sum(map(bool, map(str.strip, cells)))
        is_survey = any(re.match(r'\{"ImportId"|Open-Ended Response$', one) for _, own in below[place:2] for one in own)
        if not is_survey and (
            any(_is_typed(one) or _looks_like_a_post([one]) for one in cells) or n_words < 2 - is_merged
        ):
            break
        pairs = zip_longest(names, cells, fillvalue="")
        line, names = number, [own or name for name, own in pairs] if is_merged and not is_survey else names
    return line, names


def _is_typed(cell: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.,]+", cell.strip()) or _is_label(cell) or is_time(cell))


def _choose_among_namesakes(plan: FilePlan, name: str) -> None:
    places = [place for place, other in enumerate(plan.names, 1) if other == name]
    field = next(field for field, column in plan.columns.items() if column == name)
    if field in ORIGIN_COLUMNS or (field not in Columns.model_fields and not field.startswith(KEPT)):
        return
    if not isinstance(getattr(plan.options.columns, field, None), int):
        raise InputError(
            f"{plan.name} has {len(places)} columns called {name!r}. Rename all but one, or give the right one's "
            f"position, such as input.columns.{field}={places[0]}."
        )
    plan.names = tuple(f"{name} ({place})" if place in places else own for place, own in enumerate(plan.names, 1))
    plan.columns = plan.layout.columns(plan.names, plan)


def _is_label(cell: str) -> bool:
    key = canonical(cell)
    return key is not None and has_known_order(key) and not re.fullmatch(r"-?\d{3,}", key)


def _looks_like_a_post(cells: list[str]) -> bool:
    if len(trimmed(cells)) == 1:  # A survey's question is as long as an answer.
        return len(cells[0].split()) > 4 and not cells[0].rstrip().endswith(("?", ":"))
    is_value = (
        _is_label(one) or _ID.fullmatch(one) or _TIME.fullmatch(one) or one.lower() in _IGNORED[:4]
        for one in map(str.strip, cells)
    )
    return bool(_NUMBER.fullmatch(cells[0])) or any(is_value)


def _guess_columns(plan: FilePlan, rows: list[list[str]]) -> None:
    """Tell unnamed columns by their content: the wordiest is the text."""
    cells = dict(zip(plan.names, zip(*rows, strict=True), strict=True))
    free = [name for name in plan.names if name not in plan.columns.values()]

    def assign(field: str, names: list[str]) -> None:
        if field in plan.columns or getattr(plan.options.columns, field) is not None or not names:
            return
        if len(names) > 1 and field == "label":
            raise InputError(
                f"{plan.name} has no header, and {' and '.join(names)} could each be the label. Give its position, "
                f"such as input.columns.label={plan.names.index(names[0]) + 1}, or add a header."
            )
        plan.columns[field] = names[0]
        free.remove(names[0])

    def mostly(test: Callable[[str], Any]) -> list[str]:
        return [name for name in free if sum(bool(test(cell.strip())) for cell in cells[name]) > len(rows) / 2]

    assign("created_at", mostly(_TIME.fullmatch))
    assign("id", mostly(_ID.fullmatch))
    labels = mostly(_is_label)
    counters = [name for name in labels if len(set(cells[name])) == len(rows) and all(map(str.isdigit, cells[name]))]
    if len(labels) > 1 or len(rows) > 11:
        assign("id", counters[:1])
    assign("label", [name for name in labels if name in free and (name not in counters or len(rows) <= 11)])
    assign("text", sorted(free, key=lambda name: -sum(len(cell.split()) for cell in set(cells[name]))))


class RowMapper:
    """Adds a table's rows to a builder."""

    def __init__(self, plan: FilePlan, builder: Builder) -> None:
        self._plan, self._builder, self._context = plan, builder, Context(plan, {})
        self._places = {field: plan.names.index(name) for field, name in plan.wanted.items() if name in plan.names}
        self._extras = [(name, plan.names.index(name)) for name in plan.layout.extras if name in plan.names]
        self._text, self._width, self._posts = self._places["text"], len(plan.names), plan.layout.posts
        builder.places = self._places if type(plan.layout).posts is Layout.posts else None

    def add(self, line: int, cells: list[str], raw: Any) -> None:
        """Add the posts of the row that starts at a line. `raw` is what the rejects table would show of it."""
        if len(cells) < self._width:
            cells = cells + [""] * (self._width - len(cells))
        if self._plan.header_line and cells[self._text] == self._plan.names[self._text] and self._is_header(cells):
            self._builder.add(line, "repeated_header", raw)
            return
        if self._builder.places is not None:
            self._builder.add(line, cells, raw)
            return
        values = {field: cells[place] or None for field, place in self._places.items()}
        record = {name: cells[place] for name, place in self._extras} if self._extras else {}
        for post in self._posts(record, values, self._context):
            self._builder.add(line, post, raw)

    def _is_header(self, cells: list[str]) -> bool:
        names = self._plan.names
        return len(names) > 1 and all(fold(cell) in ("", fold(name)) for cell, name in zip(cells, names, strict=False))
