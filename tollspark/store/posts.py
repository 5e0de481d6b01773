"""Folders of posts in the cache: each piece of an input, and what settling made of the posts that span pieces."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tollspark.core.errors import InputError
from tollspark.core.stored import stored
from tollspark.fs.files import walk
from tollspark.store.cache import Cache, Ref, code_version, fingerprint
from tollspark.store.codec import pack

THREADS = 8
"""Hashing and calls to a remote store leave Python free."""


def new_folder(role: str, version: str) -> str:
    """A name that no other job writes in. Folders of one `version` hold the same posts."""
    return f"{role}-{version}-{secrets.token_hex(4)}"


@stored("posts")
@dataclass(frozen=True)
class StoredPosts:
    """The record of a finished folder. It is found by its `key` and by the `purges` that its posts have passed."""

    key: str
    purges: list[str]
    code: str
    folder: str
    digests: dict[str, str]
    sizes: dict[str, int]
    """Both are by a file's path below the folder."""
    counts: str = "[]"
    """As JSON."""
    collections: dict[str, list[str]] = field(default_factory=dict)
    """Those in each part of a piece."""
    pieces: list[str] = field(default_factory=list)
    """The folders of the pieces that were settled."""

    @classmethod
    def of(cls, cache: Cache, key: str, purges: Sequence[str], folder: str) -> "StoredPosts":
        """Lists and hashes a folder's files."""
        root = f"{cache.folder}/{folder}"
        files = {file.path.removeprefix(f"{root}/"): file for file in walk(cache.files, root)}
        digests = {name: cache.files.digest(file.path) for name, file in files.items()}
        return cls(key, list(purges), code_version(), folder, digests, {name: one.size for name, one in files.items()})

    @classmethod
    def find(cls, cache: Cache, key: str, purges: Sequence[str] = ()) -> "StoredPosts | None":
        """The record, if there is one and all its files are as they were written."""
        try:
            found = cls.load(cache, key, purges) if cache.has(_ref(key, purges)) else None
            return found if found and cls.of(cache, key, purges, found.folder).digests == found.digests else None
        except OSError:  # Hadoop reports a bad checksum this way.
            return None

    @classmethod
    def load(cls, cache: Cache, key: str, purges: Sequence[str]) -> "StoredPosts":
        """A record that is known to exist. Its folder then counts as used by this run."""
        found = cache.load(_ref(key, purges))
        cache.used.update([found.folder] if found.sizes else ())
        return found

    @classmethod
    def all_in(cls, cache: Cache) -> Iterator["StoredPosts"]:
        """Every whole record that this code can use."""
        for ref in cache.refs(cls):
            with suppress(InputError):
                if (found := cache.load(ref)).code == code_version():
                    yield found

    @property
    def file_name(self) -> str:
        """The record's own."""
        return _ref(self.key, self.purges).file_name

    def save(self, cache: Cache) -> None:
        """Makes the folder known to later runs."""
        cache.write(_ref(self.key, self.purges), pack(self))
        cache.used.update([self.folder] if self.sizes else ())


def _ref(key: str, purges: Sequence[str]) -> Ref[StoredPosts]:
    return Ref(StoredPosts, fingerprint(key, sorted(purges)))
