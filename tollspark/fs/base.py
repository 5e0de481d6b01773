"""The interface that every file system implements."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import BinaryIO

TABLE_PREFIX = "table://"


@dataclass(frozen=True)
class FileInfo:
    """A file or folder, with its size in bytes and the time of its last change in seconds since 1970."""

    path: str
    size: int
    modified: float
    is_folder: bool = False

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rsplit("/", 1)[-1]


class FileSystem(ABC):
    """Paths are strings joined with `/`. Only `glob` gives wildcards a meaning. Failures are raised as OSError."""

    atomic_rename: bool
    """Whether `replace` happens in one step. An object store copies and deletes instead."""
    open_to_workers: bool
    """Whether this object can be sent to Spark's Python workers, and opens the same files there."""
    open_to_spark = True
    """Whether Spark's own readers and writers take its URIs."""
    has_links = False
    """Whether `link` can succeed."""

    @abstractmethod
    def absolute(self, path: str) -> str:
        """The canonical form of a path, in which the other methods return paths."""

    @abstractmethod
    def uri(self, path: str) -> str:
        """The path as Spark's writers take it."""

    @abstractmethod
    def info(self, path: str) -> FileInfo | None:
        """Describes what is at the path, or gives None where nothing exists."""

    @abstractmethod
    def children(self, folder: str) -> list[FileInfo]:
        """A folder's files and folders, sorted by name. It is empty where the folder is missing."""

    def glob(self, pattern: str) -> list[FileInfo]:
        """Files and folders that match, sorted by path. `**` is any depth. Nothing above a wildcard is listed."""
        parts = self.absolute(pattern).split("/")
        first = next((place for place, part in enumerate(parts) if set(part) & set("*?[")), len(parts) - 1)
        found = {one.path: one for one in self._matching(FileInfo("/".join(parts[:first]), 0, 0, True), parts[first:])}
        return [found[path] for path in sorted(found)]

    def _matching(self, start: FileInfo, parts: list[str]) -> Iterator[FileInfo]:
        if not parts:
            yield start
        elif start.is_folder:
            if parts[0] == "**":
                yield from self._matching(start, parts[1:])
            for child in self.children(start.path):
                if fnmatchcase(child.name, parts[0]):
                    yield from self._matching(child, parts if parts[0] == "**" else parts[1:])

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A seekable stream of the file. Raises FileNotFoundError."""

    @abstractmethod
    def create(self, path: str, overwrite: bool = True) -> AbstractContextManager[BinaryIO]:
        """A stream to a file that appears whole when the block ends, and not at all if it fails. Makes its folders.

        Without `overwrite`, raises FileExistsError if the file exists. Where renames are atomic, only one of several
        writers that start together succeeds.
        """

    @abstractmethod
    def replace(self, source: str, destination: str) -> None:
        """Move a file to a path in an existing folder, over any file that is there.

        With `atomic_rename`, a folder can be moved too, to a path where nothing exists.
        """

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file or a whole folder, if it exists."""

    @abstractmethod
    def digest(self, path: str) -> str:
        """A hash of a file's content, computed in constant memory."""

    def stamp(self, path: str) -> object:
        """Something that changes whenever the file is written or replaced, even by the same content."""
        return self.info(path)

    def unflushed(self) -> "FileSystem":
        """The same files, for the parts of large tables. Like Spark's writers, it does not wait for the disk."""
        return self

    def flush(self, folder: str) -> None:  # noqa: B027  # Other stores hold a file safely once it is closed.
        """Wait until a folder and all below it would survive a power cut, whoever wrote the files."""

    def link(self, source: str, destination: str) -> bool:
        """Give a file a second name, at no cost in space. False, with nothing done, where that is not possible."""
        return False

    def read(self, path: str) -> bytes:
        """The whole content of a file. Raises FileNotFoundError."""
        with self.open(path) as stream:
            return stream.read()

    def write(self, path: str, content: bytes | bytearray) -> None:
        """Create or replace a file. Readers see the old content or the new, never a part."""
        with self.create(path) as stream:
            stream.write(content)


def partial_name() -> str:
    """A new name for a file that is still being written. Pruning and purging know leftovers by this form."""
    return f".{uuid.uuid4().hex}.partial"
