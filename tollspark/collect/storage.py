"""The folder that `collect` writes: API v2 pages, each collection's state, and the ids that were purged."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tollspark.collect.settings import folder_name
from tollspark.core.errors import InputError, require_readable
from tollspark.fs.base import FileInfo, FileSystem
from tollspark.fs.files import file_system
from tollspark.fs.lease import Lock

Page = dict[str, Any]
Post = dict[str, Any]

_INCLUDED = ("tweets", "posts")
_ID_EPOCH_MS = 1288834974657

FORMAT_VERSION = 1
STATE = "_state.json"


def time_of(post_id: int) -> float:
    """Tell from a post's id when it was written, in seconds since 1970."""
    return ((post_id >> 22) + _ID_EPOCH_MS) / 1000


def first_id_at(time: float) -> int:
    """Give the lowest id that a post written at this time, in seconds since 1970, can have."""
    return (round(time * 1000) - _ID_EPOCH_MS) << 22


def results(page: Page) -> list[Post]:
    """List the posts that answer the request, without those that they refer to."""
    return page.get("data") or []


def all_posts(page: Page) -> list[Post]:
    """List the results and the posts that they refer to, which is everything that is billed."""
    includes = page.get("includes") or {}
    return results(page) + [post for key in _INCLUDED for post in includes.get(key, [])]


def error_id(error: dict[str, Any]) -> str:
    """Give the id of the post that one of a page's `errors` is about."""
    return str(error.get("resource_id") or error.get("value"))


def n_unavailable(page: Page) -> int:
    """Count the posts that a page names in its `errors` and does not hold. A returned one may lack only a field."""
    return len(set(map(error_id, page.get("errors", []))) - {post["id"] for post in results(page)})


def _versions(post: Post) -> set[str]:
    return {post["id"], *post.get("edit_history_tweet_ids", []), *post.get("edit_history_post_ids", [])}


def _retweeted(post: Post) -> set[str]:
    references = post.get("referenced_tweets", []) + post.get("referenced_posts", [])
    return {reference["id"] for reference in references if reference.get("type") in ("retweeted", "reposted")}


def related_ids(page: Page, ids: set[str]) -> set[str]:
    """Find the ids not yet in `ids` that this page shows to be other versions of those posts, or retweets of them."""
    posts = all_posts(page)
    related = {version for post in posts if not ids.isdisjoint(_versions(post)) for version in _versions(post)}
    for post in posts:
        if any(original in ids or original in related for original in _retweeted(post)):
            related |= _versions(post)
    return related - ids


def without(page: Page, ids: set[str]) -> Page:
    """Copy the page without these posts, their labels and the errors about them."""

    def kept(posts: list[Post]) -> list[Post]:
        return [post for post in posts if post["id"] not in ids]

    page = dict(page)
    if page.get("data"):
        page["data"] = kept(page["data"])
    if page.get("includes"):
        page["includes"] = {key: kept(value) if key in _INCLUDED else value for key, value in page["includes"].items()}
    if page.get("errors"):
        page["errors"] = [error for error in page["errors"] if error_id(error) not in ids]
    if labels := page.get("tollspark", {}).get("labels"):
        page["tollspark"] = page["tollspark"] | {"labels": {key: labels[key] for key in labels if key not in ids}}
    return page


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


def purge_collected(folder: str, ids: set[str]) -> int:
    """Remove these posts, their other versions and retweets of them from the output folder of `collect`.

    They are never stored there again. Returns the number of distinct posts removed. If interrupted, call it again.
    """
    store = Folder(folder)
    if store.files.info(store.path) is None:
        raise InputError(f"{folder} does not exist. Give the folder that `tollspark collect` wrote.")
    with store.locked():
        collections = [
            Collection(store, child.path)
            for child in store.files.children(store.path)
            if child.is_folder and not child.name.startswith((".", "_"))
        ]
        for collection in collections:
            collection.finish_saving()
            delete_partial_files(store.files, store.files.children(collection.path))
        # The ban comes first: the pages about to change are the only evidence of which posts belong together.
        store.ban(ids)
        while related := _related_posts(store, _page_files(collections)):
            store.ban(related)
        return len({post_id for path in _page_files(collections) for post_id in _rewrite(store, path)})


def _page_files(collections: list[Collection]) -> Iterator[str]:
    for collection in collections:
        yield from collection.page_files()


def delete_partial_files(files: FileSystem, found: Iterable[FileInfo]) -> None:
    """Delete those of these files that a killed write left behind, since they can hold posts."""
    for file in [file for file in found if file.name.startswith(".") and ".partial" in file.name]:
        files.delete(file.path)


def _related_posts(store: Folder, paths: Iterator[str]) -> set[str]:
    return {post_id for path in paths for page in store.read_pages(path) for post_id in related_ids(page, store.purged)}


def _rewrite(store: Folder, path: str) -> set[str]:
    pages = store.read_pages(path)
    cleaned = [without(page, store.purged) for page in pages]
    if cleaned == pages:
        return set()
    # A page that lost its last result goes too, since readers refuse a file without posts.
    kept = [new for old, new in zip(pages, cleaned, strict=True) if results(new) or not results(old)]
    if kept:
        store.write_pages(path, kept)
    else:
        store.files.delete(path)
    return {post["id"] for page in pages for post in all_posts(page)} & store.purged
