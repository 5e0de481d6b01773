"""Looking up a file of post ids, with or without labels. The stored pages are the record of progress."""

import csv
import io
import re
from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from tollspark.collect.api import Api, ApiFailure, Clock, content_parameters, worst_cost_of_result
from tollspark.collect.settings import Outcome, QuerySettings
from tollspark.collect.storage import Collection, Folder, Page, error_id, n_unavailable, results
from tollspark.core.decoding import decode
from tollspark.core.errors import InputError
from tollspark.fs.files import file_system

MAX_BYTES = 100 << 20
_ID = re.compile(r"[0-9]{1,19}")
_ID_HEADERS = ("tweetid", "postid", "statusid", "idstr", "id", "ids")
_LABEL_HEADERS = ("label", "sentiment", "polarity", "class")
_HEADER_FIX = "Add a first line that names the columns, with `id` and, if there are labels, `label`."

_GONE = ("resource-not-found", "not-authorized-for-resource", "resource-unavailable")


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


def _resolved_ids(page: Page) -> set[str]:
    """Ids that need not be asked for again: returned, deleted or protected."""
    gone = [error for error in page.get("errors", []) if str(error.get("type")).endswith(_GONE)]
    return {post["id"] for post in results(page)} | set(map(error_id, gone))


class Hydration:
    """The task of fetching the posts that one query's id list names, a page at a time."""

    def __init__(self, query: QuerySettings, folder: Folder, clock: Clock) -> None:
        self._query, self._folder, self._clock = query, folder, clock
        self.collection, self.outcome = Collection.named(folder, query.name, {"ids": True}), Outcome(query.name)
        listed = read_id_list(str(query.ids))
        self._labels = listed.labels
        self._waiting: deque[str] = deque()
        self._unanswered = 0
        if listed.conflicts:
            self.outcome.warnings.append(
                f"{len(listed.conflicts)} ids, such as {min(listed.conflicts)}, have different labels in "
                f"{query.ids}, so they get none."
            )

    def prepare(self) -> None:
        """Finish an interrupted save, update the stored labels from the list, and queue the ids still missing."""
        self.collection.finish_saving()
        self._waiting = deque(self._missing(relabel=True))

    def step(self, api: Api) -> bool:
        """Fetch and store one page. Return False once there is no more."""
        if not self._waiting:
            if self._unanswered:
                raise ApiFailure(f"X gave no final answer for {self._unanswered} ids. The next run asks again.")
            return False
        ids = list(islice(self._waiting, api.budget.page_size(self._query, 1, 100)))
        request = {"ids": ",".join(ids)} | content_parameters(self._query)
        page = api.get("/2/tweets", request, len(ids) * worst_cost_of_result(self._query))
        self.outcome.posts += self.collection.save({"served": self._clock.time()}, page, self._labels_of(page))
        self.outcome.partial_errors += n_unavailable(page)
        self._unanswered += len(set(ids) - _resolved_ids(page))
        for _ in ids:
            self._waiting.popleft()
        return True

    def count(self, api: Api | None) -> int | None:
        """Count the listed ids that are neither stored, gone nor purged. This needs no request."""
        return len(self._missing(relabel=False))

    def _labels_of(self, page: Page) -> dict[str, str]:
        stored = page.get("tollspark", {}).get("labels", {})
        labels = {post["id"]: self._labels.get(post["id"], stored.get(post["id"])) for post in results(page)}
        return {post_id: label for post_id, label in labels.items() if label}

    def _missing(self, relabel: bool) -> list[str]:
        settled = self._folder.purged | _resolved_ids(self.collection.state.get("pending", {}))
        for path in self.collection.page_files():
            pages = self._folder.read_pages(path)
            settled.update(*map(_resolved_ids, pages))
            if relabel and any(self._labels_of(page) != page["tollspark"].get("labels", {}) for page in pages):
                for page in pages:
                    page["tollspark"]["labels"] = self._labels_of(page)
                self._folder.write_pages(path, pages)
        return [post_id for post_id in self._labels if post_id not in settled]
