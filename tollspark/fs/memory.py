"""Files in one process's memory."""

import errno
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import BinaryIO

from tollspark.fs.base import FileInfo, FileSystem


class MemoryFiles(FileSystem):
    """`contents` holds each file by its path. There are no folders, and a task that is sent these gets a copy."""

    atomic_rename = open_to_workers = open_to_spark = False

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}

    def absolute(self, path: str) -> str:
        """The path itself."""
        return path

    uri = absolute

    def info(self, path: str) -> FileInfo | None:
        """Describes the file, or gives None."""
        return FileInfo(path, len(self.contents[path]), 0) if path in self.contents else None

    def children(self, folder: str) -> list[FileInfo]:
        """The files directly below a path."""
        return [file for file in self.glob("*") if file.path.rpartition("/")[0] == folder]

    def glob(self, pattern: str) -> list[FileInfo]:
        """The files that match, sorted by path."""
        return list(filter(None, (self.info(path) for path in sorted(self.contents) if fnmatchcase(path, pattern))))

    def open(self, path: str) -> BinaryIO:
        """A stream of the file."""
        if path not in self.contents:
            raise FileNotFoundError(errno.ENOENT, "There is no such file", path)
        return io.BytesIO(self.contents[path])

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[BinaryIO]:
        """A stream whose content becomes the file."""
        yield (stream := io.BytesIO())
        if not overwrite and path in self.contents:
            raise FileExistsError(errno.EEXIST, "It exists already", path)
        self.contents[path] = stream.getvalue()

    def replace(self, source: str, destination: str) -> None:
        """Gives a file another path."""
        self.contents[destination] = self.contents.pop(source)

    def delete(self, path: str) -> None:
        """Removes a file, if it exists."""
        self.contents.pop(path, None)

    def digest(self, path: str) -> str:
        """The SHA-256 of a file's content, in hex."""
        return hashlib.sha256(self.read(path)).hexdigest()
