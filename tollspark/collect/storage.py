"""The folder that `collect` writes: pages, each collection's state, and the ids of purged posts."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tollspark.collect.pages import Page, related_ids, results, without
from tollspark.collect.settings import folder_name
from tollspark.core.errors import InputError, require_readable
from tollspark.fs.base import FileSystem
from tollspark.fs.files import file_system
from tollspark.fs.lease import Lock

FORMAT_VERSION = 1
STATE = "_state.json"


def _parse(content: bytes, path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged: it does not hold JSON objects. Restore it from a backup.") from None


def read_record(files: FileSystem, path: str) -> dict[str, Any] | None:
    """A JSON object with a format version that this release knows, or None where the file is missing."""
    try:
        record = _parse(files.read(path), path)
    except FileNotFoundError:
        return None
    require_readable(record.get("format_version"), FORMAT_VERSION, path)
    return record


class Folder:
    """The output folder of `collect`, which holds a folder for each collection."""

    def __init__(self, path: str) -> None:
        self.files = file_system(path)
        self.path = self.files.absolute(path).rstrip("/")
        self._confirm_lease: Callable[[], None] = lambda: None
        info = self.files.info(self.path)
        if info and not info.is_folder:
            raise InputError(f"{path} is a file. Give the folder that holds, or is to hold, the collections.")
        if self.files.info(f"{self.path}/{STATE}"):
            raise InputError(f"{path} is a single collection. Give the folder above it.")

    @contextmanager
    def locked(self, now: Callable[[], float] = time.time) -> Iterator[None]:
        """Be the folder's only writer while the block runs, or raise InputError if there is another."""
        lock = Lock(self.files, f"{self.path}/_locks", self.path, now)
        with lock.held():
            self._confirm_lease = lock.confirm
            yield

    @cached_property
    def purged(self) -> set[str]:
        """The ids of the posts that may never be stored here again."""
        record = read_record(self.files, f"{self.path}/_purged.json")
        return set(record["ids"]) if record else set()

    def ban(self, ids: set[str]) -> None:
        """Never store these posts again."""
        if not ids <= self.purged:
            record = {"format_version": FORMAT_VERSION, "ids": sorted(self.purged | ids)}
            self.write(f"{self.path}/_purged.json", json.dumps(record).encode())
            self.purged.update(ids)

    def write(self, path: str, content: bytes) -> None:
        """Replace a file whole, unless this process has lost its lock."""
        self._confirm_lease()
        self.files.write(path, content)

    def read_pages(self, path: str) -> list[Page]:
        """The pages in one JSON Lines file. Raises InputError if it is damaged."""
        pages = [_parse(line, path) for line in self.files.read(path).splitlines() if line.strip()]
        for page in pages:
            require_readable(page.get("tollspark", {}).get("format_version"), FORMAT_VERSION, path)
        return pages

    def write_pages(self, path: str, pages: list[Page]) -> None:
        """Replace a JSON Lines file with these pages, one to a line."""
        self.write(path, "".join(json.dumps(page, separators=(",", ":")) + "\n" for page in pages).encode())


class Collection:
    """A page and the progress it stands for are saved in one write, to the state. The page is then copied out."""

    def __init__(self, folder: Folder, path: str) -> None:
        self.folder, self.path = folder, path
        self.state = read_record(folder.files, f"{path}/{STATE}") or {}

    @classmethod
    def named(cls, folder: Folder, name: str, source: dict[str, Any]) -> "Collection":
        """`source` is what may not change between runs, since progress would lose its meaning."""
        collection = cls(folder, f"{folder.path}/{folder_name(name)}")
        if not collection.state:
            if any(not file.name.startswith(".") for file in folder.files.children(collection.path)):
                raise InputError(
                    f"{collection.path} holds files but no {STATE}, so collecting into it could buy posts twice. "
                    "Restore that file, or give the query another name."
                )
            collection.state = {"format_version": FORMAT_VERSION, "collection": name, "source": source, "pages": 0}
        if collection.state.get("source") != source:
            raise InputError(
                f"{collection.path} was collected with {json.dumps(collection.state.get('source'))}, but the "
                f"configuration now says {json.dumps(source)}. Change it back, or give the new query a new name."
            )
        return collection

    def page_files(self) -> Iterator[str]:
        """The paths of the stored pages, including those that hold only errors."""
        for folder in (self.path, f"{self.path}/_errors"):
            for file in self.folder.files.children(folder):
                if file.name.endswith(".jsonl") and not file.name.startswith((".", "_")):
                    yield file.path

    def save(self, changes: dict[str, Any], page: Page | None = None, labels: dict[str, str] | None = None) -> int:
        """Record progress, together with the page that made it. Returns how many results were stored."""
        self.state |= changes
        mark = {"format_version": FORMAT_VERSION, "collection": self.state["collection"]}
        page = (page or {}) | {"tollspark": mark | ({"labels": labels} if labels else {})}
        self.folder.ban(related_ids(page, self.folder.purged))
        page = without(page, self.folder.purged)
        if results(page) or page.get("errors"):
            self.state |= {"pages": self.state["pages"] + 1, "pending": page}
        self._write_state()
        self.finish_saving()
        return len(results(page))

    def finish_saving(self) -> None:
        """Copy out the page that the state holds, if any. Safe to repeat."""
        if page := self.state.pop("pending", None):
            # Readers refuse a file without posts, so pages of errors alone are kept out of their sight.
            place = self.path if results(page) else f"{self.path}/_errors"
            self.folder.write_pages(f"{place}/{self.state['pages']:08d}.jsonl", [page])
            self._write_state()

    def _write_state(self) -> None:
        self.folder.write(f"{self.path}/{STATE}", json.dumps(self.state).encode())
