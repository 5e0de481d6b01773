"""Files of post ids, with or without labels."""

import csv
import io
import re
from dataclasses import dataclass, field

from tollspark.core.decoding import decode
from tollspark.core.errors import InputError
from tollspark.fs.files import file_system

MAX_BYTES = 100 << 20
_ID = re.compile(r"[0-9]{1,19}")
_ID_HEADERS = ("tweetid", "postid", "statusid", "idstr", "id", "ids")
_LABEL_HEADERS = ("label", "sentiment", "polarity", "class")
_HEADER_FIX = "Add a first line that names the columns, with `id` and, if there are labels, `label`."


@dataclass
class IdList:
    """The ids of a list file, with their labels."""

    labels: dict[str, str] = field(default_factory=dict)
    """Every id once, in the file's order. Empty text means no label."""
    conflicts: set[str] = field(default_factory=set)
    """Ids listed with different labels, which therefore get none."""

    def add(self, post_id: str, label: str) -> None:
        """Record one line of the file. An empty label never replaces another."""
        known = self.labels.get(post_id, "")
        if known and label and known.casefold() != label.casefold():
            self.conflicts.add(post_id)
        self.labels[post_id] = "" if post_id in self.conflicts else known or label


def read_id_list(path: str) -> IdList:
    """Read a delimited file of ids, with or without a header. A line with no valid id raises InputError."""
    lines = io.StringIO(read_list_file(path, "`ids` in the configuration", MAX_BYTES), newline=None).readlines()
    skipped = _title_length(lines)
    separator = separator_of(next((line for line in lines[skipped:] if line.strip()), ""))
    rows = csv.reader(["\n"] * skipped + lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    found, columns = IdList(), None
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            if columns is None:
                columns = _named_columns(cells)
                if columns:
                    continue
                columns = _unnamed_columns(cells, path)
            found.add(*_entry(cells, columns, f"{path}, line {rows.line_num}"))
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}, is not valid CSV: {error}. Mend its quotes.") from None
    if not found.labels:
        raise InputError(f"{path} holds no post ids. List one id a line.")
    return found


def read_list_file(path: str, option: str, max_bytes: int) -> str:
    """Read a whole file of ids, which `option` names."""
    files = file_system(path)
    info = files.info(path)
    if info is None or info.is_folder:
        raise InputError(f"The id list {path} is not a file. Check {option}.")
    if info.size > max_bytes:
        raise InputError(f"The id list {path} is over {max_bytes >> 20} MB. Split it, and give each part separately.")
    text = decode(files.read(path))
    if "\x00" in text:
        raise InputError(f"{path} is not a text file. Unpack it, or list one id a line.")
    return text


def separator_of(line: str, marks: str = "\t;,|") -> str:
    """Give the first of `marks` that a line holds, or a comma if it holds none."""
    return next((mark for mark in marks if mark in line), ",")


def _title_length(lines: list[str]) -> int:
    """How many lines stand above the header. A line that could hold a post is never among them."""
    for index, line in enumerate(lines[:20]):
        if re.search(r"\d{10}|^\W*\d+\W*([\t;,|]|$)", line):
            break
        if _named_columns(line.split(separator_of(line))):
            return index
    return 0


def _named_columns(cells: list[str]) -> tuple[int, int | None] | None:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    ids = [names.index(name) for name in _ID_HEADERS if name in names]
    labels = [names.index(name) for name in _LABEL_HEADERS if name in names]
    labels += [index for index, name in enumerate(names) if name.endswith(_LABEL_HEADERS)]
    return (ids[0], labels[0] if labels else None) if ids else None


def _unnamed_columns(cells: list[str], path: str) -> tuple[int, int | None]:
    """An id, then perhaps a topic, then a label."""
    while not cells[-1] and len(cells) > 2:
        cells = cells[:-1]
    if len(cells) > 3:
        raise InputError(f"{path} has {len(cells)} columns, and it is unclear which to use. {_HEADER_FIX}")
    return 0, max(1, len(cells) - 1)


def _entry(cells: list[str], columns: tuple[int, int | None], place: str) -> tuple[str, str]:
    post_id, label = (cells[index] if index is not None and index < len(cells) else "" for index in columns)
    if _ID.fullmatch(post_id):
        return str(int(post_id)), label
    if re.fullmatch(r"\d+([.,]\d+)?[eE]\+?\d+|\d+\.\d+", post_id):
        raise InputError(
            f"{place}: the id {post_id} may be rounded, as in a spreadsheet. Export the ids again, as text."
        )
    raise InputError(f"{place}: {post_id[:40]!r} is not a post id. Mend or remove that line. {_HEADER_FIX}")
