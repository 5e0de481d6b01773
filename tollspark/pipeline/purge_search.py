"""From the ids that a user gives to every row that is about their posts, in Parquet files of any size."""

import csv
import json
import mmap
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tollspark.collect.hydrate import read_list_file, separator_of
from tollspark.core.errors import InputError, some
from tollspark.core.schemas import EXAMPLE_IDS, ROW_KEY, Row, has_own
from tollspark.fs.base import FileInfo, FileSystem
from tollspark.inputs.columns import choose
from tollspark.inputs.fields import as_mask, clean_ids
from tollspark.inputs.ids import is_short
from tollspark.inputs.purged import PurgedPosts, keys_of_ids, keys_of_posts, keys_of_requests, plain_id, plain_ids
from tollspark.inputs.settings import Columns
from tollspark.store.purges import Purge

MAX_BYTES = 200 << 20

_BATCH_ROWS, _BUFFER_BYTES = 65_536, 1 << 20
_ID_COLUMNS = ("id", "source_id", "former_id", "post_key")
_POST_COLUMNS = ("collection", *_ID_COLUMNS, "is_repost", "repost_of", "text_key", "text")
# Nobody writes so long a text twice by chance.
_DISTINCT_TEXT = 50

_DIGITS = frozenset("0123456789")


def read_ids(paths: Sequence[str], typed: Sequence[str] = ()) -> set[str]:
    """Gather the ids in these files and those `typed` as options. One that a spreadsheet rounded is an error."""
    return _clean_ids(list(typed), "--id").union(*(_clean_ids(list(_listed(path)), path) for path in paths))


def _clean_ids(ids: list[str], origin: str) -> set[str]:
    cleaned, ruined = clean_ids(pa.array(ids, pa.string()))
    if ruined.any():
        raise InputError(
            f"{origin} has the id {ids[int(ruined.argmax())]}, which a spreadsheet has rounded. Give the ids as text."
        )
    return set(cleaned.drop_null().to_pylist())


def _listed(path: str) -> Iterator[str]:
    text = read_list_file(path, "the path given to --ids", MAX_BYTES)
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if lines and lines[0][1].lstrip().startswith(("{", "[")):
        yield from (_compliance_id(line, f"{path}, line {number},") for number, line in lines)
    elif lines:
        separator = separator_of(lines[0][1], "\t;,")
        try:
            yield from _column(list(csv.reader((line for _, line in lines), delimiter=separator, strict=True)), path)
        except csv.Error as error:
            raise InputError(f"{path} is not valid CSV: {error}. List one id a line.") from None


def _compliance_id(line: str, place: str) -> str:
    try:
        post_id = json.loads(line)["id"]
    except (ValueError, KeyError, TypeError):
        post_id = None
    if type(post_id) not in (str, int):
        raise InputError(f"{place} is not a JSON object with an `id`. Download the compliance result again.")
    return str(post_id)


def _column(rows: list[list[str]], path: str) -> Iterator[str]:
    name = choose(rows[0], Columns()).get("id")
    place = rows[0].index(name) if name else 0
    for row in rows[bool(name) :]:
        if len(row) <= place or (not name and (len(row) > 1 or len(row[0].split()) > 1)):
            raise InputError(
                f"{path} has a line that gives no single id: {','.join(row)[:60]!r}. List one id a line, or add a "
                "header that names the `id` column."
            )
        yield row[place]


def _post_columns(names: list[str]) -> list[str]:
    """What a table has of the columns that tell posts apart. None, if its rows are no posts."""
    late = {"text", "text_key"}.intersection(names)
    return [name for name in _POST_COLUMNS if name in late or has_own(names, name)] if "text_key" in names else []


def rows_named(files: FileSystem, path: str, ids: Collection[str]) -> Iterator[Row]:
    """Yield the posts of a Parquet file that have one of these as an id of any kind, with only their own columns."""
    wanted = pa.array(list(ids), pa.string())
    with _opened(files, path) as file:
        columns = _post_columns(file.schema_arrow.names)
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns) if columns else ():
            names = [plain_ids(batch["id"]), *(batch[name] for name in _ID_COLUMNS if name in columns)]
            yield from batch.filter(
                np.any([as_mask(pc.is_in(one.cast(pa.string()), wanted)) for one in names], axis=0)
            ).to_pylist()


@dataclass
class Matches:
    """The rows of one file that are about the posts to purge."""

    n_rows: int = 0
    posts: list[Row] = field(default_factory=list)
    reposts: list[Row] = field(default_factory=list)

    @property
    def collections(self) -> set[str]:
        """Those that hold any of the posts."""
        return {row["collection"] for row in (*self.posts, *self.reposts)}


class PostMatcher:
    """Finds and removes the rows that are about a purge's posts."""

    def __init__(self, purge: Purge) -> None:
        self._purged = PurgedPosts.of(purge.keys, purge.hashes)
        # The run that held a post may be gone, while a later one still names it as an example.
        anywhere = [one for one in (*purge.ids, *purge.former_ids) if not is_short(one) or purge.format_version == 1]
        self._shown = {*purge.posts, *((None, one) for one in anywhere)}

    def find(self, files: FileSystem, path: str) -> Matches:
        """Search a Parquet file of posts, rejects or examples, a batch at a time."""
        found = Matches()
        with _opened(files, path) as file:
            names = file.schema_arrow.names
            posts, others = _post_columns(names), [name for name in ("id", "raw", EXAMPLE_IDS) if name in names]
            columns = posts or ([*others, *{"collection"}.intersection(names)] if others else [])
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns) if columns else ():
                if posts:
                    own, reposts = (batch.filter(mask).to_pylist() for mask in self._marks(batch, posts))
                    found = Matches(found.n_rows + len(own) + len(reposts), found.posts + own, found.reposts + reposts)
                else:
                    found.n_rows += int(self._mask(batch).sum())
        return found

    def remove(self, files: FileSystem, path: str) -> None:
        """Replace a Parquet file with one that lacks the posts. Readers see the old file or the new."""
        with tempfile.TemporaryFile() as spool:
            with _opened(files, path) as file, pq.ParquetWriter(spool, file.schema_arrow) as writer:
                for batch in file.iter_batches(_BATCH_ROWS):
                    if len(rest := self._without(batch)):
                        writer.write_batch(rest)
            spool.flush()
            with mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) as content:
                files.write(path, cast(bytes, content))

    def _marks(self, batch: pa.RecordBatch, own: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        posts = {name: batch[name] if name in own else pa.nulls(len(batch), pa.string()) for name in _POST_COLUMNS}
        # Earlier releases' scores do not say which posts are reposts. There, a long text's very copies count as such.
        known = pc.coalesce(posts["is_repost"].cast(pa.bool_()), pc.starts_with(posts["text"], "RT @"))
        copies = pc.and_(
            posts["is_repost"].is_null(), pc.greater_equal(pc.binary_length(posts["text"]), _DISTINCT_TEXT)
        )
        texts = pc.if_else(known, posts["text"], pa.scalar(None, posts["text"].type))
        return self._purged.marks(posts | {"is_repost": pc.or_kleene(known, copies), "text": texts})

    def _is_shown(self, collection: str, post_id: str) -> bool:
        return (collection, post_id) in self._shown or (None, post_id) in self._shown

    def _mask(self, batch: pa.RecordBatch) -> np.ndarray:
        names = batch.schema.names
        if own := _post_columns(names):
            return np.logical_or(*self._marks(batch, own))
        if "raw" in names:
            return np.array(list(map(self._purged.is_in, batch["raw"].to_pylist())), bool)
        lists = [[one] for one in batch["id"].to_pylist()] if "id" in names else batch[EXAMPLE_IDS].to_pylist()
        rows = zip(batch["collection"].to_pylist(), lists, strict=True)
        return np.array([any(self._is_shown(name, one) for one in ids or ()) for name, ids in rows], bool)

    def _without(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A reject loses only its content, so that the rejects still add up. A list of examples loses the posts."""
        if "id" in batch.schema.names:
            return batch.filter(~self._mask(batch))
        if (place := batch.schema.get_field_index(EXAMPLE_IDS)) >= 0:
            rows = zip(batch["collection"].to_pylist(), batch[place].to_pylist(), strict=True)
            rest = [ids and [one for one in ids if not self._is_shown(name, one)] for name, ids in rows]
            return batch.set_column(place, batch.schema.field(place), pa.array(rest, batch[place].type))
        place = batch.schema.get_field_index("raw")
        emptied = pc.if_else(self._mask(batch), pa.scalar(None, batch["raw"].type), batch["raw"])
        return batch.set_column(place, batch.schema.field(place), emptied)


@contextmanager
def _opened(files: FileSystem, path: str) -> Iterator[pq.ParquetFile]:
    with files.open(path) as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        except pa.ArrowException as error:
            raise InputError(f"{path} is damaged ({error}). Restore or delete it, and purge again.") from None


def all_files(files: FileSystem, folder: str) -> Iterator[FileInfo]:
    """Yield every file below a folder, hidden ones too."""
    for child in files.children(folder):
        yield from all_files(files, child.path) if child.is_folder else [child]


class Search:
    """One purge's search of some Parquet `files`, which are given by path with their file system."""

    def __init__(self, purge: Purge, files: Mapping[str, FileSystem]) -> None:
        self._purge, self._files = purge, files
        self._named: dict[str, list[Row]] = defaultdict(list)
        given = {*purge.ids, *purge.former_ids}
        endings = defaultdict(list)
        for one in given:
            endings[plain_id(one)].append(one)
        rows = [
            row | {"path": path}
            for path in files
            for row in rows_named(files[path], path, {*given, *endings, *_DIGITS})
        ]
        # The first two releases gave row numbers no key. There, an id of one digit gives them away.
        self._numbered = {
            row["collection"] for row in rows if "post_key" not in row and row.get("source_id") in _DIGITS
        }
        for row in filter(self._is_chosen, rows):
            names = {plain_id(row["id"]), *(row.get(name) for name in ("id", "source_id", "former_id", "post_key"))}
            # On the night on which an id had one text, it had no ending.
            for one in given.intersection(names).union(endings.get(row["id"], ()) if self._has_real_id(row) else ()):
                self._named[one].append(row)

    def _is_chosen(self, row: Row) -> bool:
        collections, run_id = self._purge.collections, self._purge.run_id
        return (not collections or row["collection"] in collections) and (not run_id or f"/{run_id}/" in row["path"])

    def _is_numbered(self, row: Row) -> bool:
        if "post_key" in row:
            return (row["post_key"] or "").startswith(ROW_KEY)
        return row["collection"] in self._numbered and (own := plain_id(row["id"])).isdigit() and is_short(own)

    def _has_real_id(self, row: Row) -> bool:
        """An id that several texts share has an ending. So has a subject's row, whose former id is the post's."""
        return not self._is_numbered(row) and plain_id(row["id"]) in (row["id"], row.get("former_id"))

    def require_one_post_each(self, earlier: PurgedPosts) -> None:
        """Refuse a short id that names different posts, and say how to choose."""
        for post_id, rows in sorted(self._named.items()):
            by_collection = defaultdict(list)
            for row in rows if is_short(plain_id(post_id)) else ():
                by_collection[row["collection"]].append(row)
            texts = [{row["text_key"] for row in own} for own in by_collection.values()]
            is_real = not any(map(self._is_numbered, rows))
            if len(texts) > 1 and not self._purge.collections and not (set.intersection(*texts) and is_real):
                raise InputError(
                    f"The id {post_id} names different posts in {some(sorted(by_collection))}, so nothing was purged. "
                    "Say which you mean with --collection NAME."
                )
            # The post that the number stood for is gone, so this is another.
            is_repeated = post_id.isdigit() and not self._purge.run_id and earlier.has(keys_of_requests([post_id]))[0]
            for name, own in by_collection.items():
                numbered = list(filter(self._is_numbered, own))
                by_text = {row.get("text") or row["text_key"]: row for row in numbered}
                # The rows of a post with several subjects differ in their text keys.
                n_posts = min(len(by_text), len({row.get("post_key") or row["text_key"] for row in numbered}))
                if n_posts + is_repeated > 1:
                    raise InputError(
                        f"The id {post_id} is a row number, and has named several posts of {name}, so nothing was "
                        f"purged. Choose one with {some(map(_choice, by_text.values()), 10)}."
                    )

    def matches(self, earlier: PurgedPosts) -> dict[str, Matches]:
        """Add the posts' keys and rows to the purge, and give them by file. `earlier` are the folder's last purges."""
        purge, named = self._purge, [row for rows in self._named.values() for row in rows]
        keys = {*purge.keys, *self._keys_of_ids(earlier), *self._keys_of(named)}
        # A row that is found may know the post by another name, under which more rows stand.
        while True:
            purge.keys = sorted(keys)
            matcher = PostMatcher(purge)
            found = {path: matcher.find(files, path) for path, files in self._files.items()}
            shown = {(row["collection"], row["id"]) for one in found.values() for row in (*one.posts, *one.reposts)}
            keys.update(self._keys_of(row for one in found.values() for row in one.posts))
            if len(keys) == len(purge.keys) and shown.issubset(purge.posts):
                return {path: one for path, one in found.items() if one.n_rows}
            purge.posts = sorted({*purge.posts, *shown})

    def _keys_of(self, rows: Iterable[Row]) -> list[int]:
        posts = list(
            {(row["collection"], row["id"], row.get("post_key"), row["text_key"]): row for row in rows}.values()
        )
        return keys_of_posts(posts, list(map(self._has_real_id, posts)), bool(self._purge.collections))

    def _keys_of_ids(self, earlier: PurgedPosts) -> Iterator[int]:
        """An id that names no post yet keeps it out, unless it is short and an earlier purge has taken its post."""
        purge, requests = self._purge, keys_of_requests(self._purge.ids)
        banned = [
            post_id
            for post_id, is_repeated in zip(purge.ids, earlier.has(requests), strict=True)
            if not is_short(plain_id(post_id))
            or (post_id not in self._named and not purge.run_id and (purge.collections or not is_repeated))
        ]
        yield from requests.tolist()
        for collection in purge.collections or [""]:
            yield from keys_of_ids(banned, [collection] * len(banned))


def _choice(row: Row) -> str:
    run = re.search(r"/runs/([^/]+)/", row["path"])
    option = (
        f"--id {row.get('post_key') or row['id']}"
        if row.get("post_key") or "~" in row["id"] or not run
        else f"--run {run[1]}"
    )
    return f"{option} ({(row.get('text') or '')[:30]!r})"
