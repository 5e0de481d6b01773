"""From the ids that a user gives to the posts that they name, and to every row that is about those posts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tollspark.core.errors import InputError
from tollspark.core.messages import some
from tollspark.core.schemas import LONG_ID, ROW_KEY, Row
from tollspark.fs.files import FileSystem
from tollspark.inputs.purged import PurgedPosts, keys_of_ids, keys_of_posts, keys_of_requests, plain_id
from tollspark.purging.tables import Matches, PostMatcher, rows_named
from tollspark.store.purges import Purge

_DIGITS = frozenset("0123456789")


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
        return row["collection"] in self._numbered and (own := plain_id(row["id"])).isdigit() and len(own) < LONG_ID

    def _has_real_id(self, row: Row) -> bool:
        """An id that several texts share has an ending. So has a subject's row, whose former id is the post's."""
        return not self._is_numbered(row) and plain_id(row["id"]) in (row["id"], row.get("former_id"))

    def require_one_post_each(self) -> None:
        """Refuse a short id that names different posts, and say how to choose."""
        for post_id, rows in sorted(self._named.items()):
            by_collection = defaultdict(list)
            for row in rows if len(plain_id(post_id)) < LONG_ID else ():
                by_collection[row["collection"]].append(row)
            texts = [{row["text_key"] for row in own} for own in by_collection.values()]
            if texts and not self._purge.collections and not set.intersection(*texts):
                raise InputError(
                    f"The id {post_id} names different posts in {some(sorted(by_collection))}, so nothing was purged. "
                    "Say which you mean with --collection NAME."
                )
            for name, own in by_collection.items():
                numbered = list(filter(self._is_numbered, own))
                by_text = {row.get("text") or row["text_key"]: row for row in numbered}
                # The rows of a post with several subjects differ in their text keys.
                if len(by_text) > 1 and len({row.get("post_key") or row["text_key"] for row in numbered}) > 1:
                    raise InputError(
                        f"The id {post_id} is a row number, and names {len(by_text):,} posts of {name}, so nothing was "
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
            if len(plain_id(post_id)) >= LONG_ID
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
