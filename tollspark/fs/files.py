"""One interface to files, and the choice of its back end."""

import re
from dataclasses import dataclass
from typing import BinaryIO, Protocol

_SCHEME = re.compile(r"^([A-Za-z][A-Za-z0-9+.-]+):/")


@dataclass(frozen=True)
class FileInfo:
    path: str
    size: int
    modified: float
    is_folder: bool = False

    @property
    def name(self) -> str:
        return self.path.rsplit("/", 1)[-1]


class FileSystem(Protocol):
    """Paths are strings joined with `/`. Only `glob` gives wildcards a meaning."""

    def absolute(self, path: str) -> str:
        """The canonical form of a path, in which the other methods return paths."""

    def uri(self, path: str) -> str:
        """The path as Spark's writers take it."""

    def info(self, path: str) -> FileInfo | None:
        """None where nothing exists."""

    def children(self, folder: str) -> list[FileInfo]:
        """A folder's files and folders, sorted by name. Empty where the folder is missing."""

    def glob(self, pattern: str) -> list[FileInfo]:
        """Files and folders that match, sorted by path."""

    def open(self, path: str) -> BinaryIO:
        """A seekable stream. Raises FileNotFoundError."""

    def read(self, path: str) -> bytes:
        """Raises FileNotFoundError."""

    def write(self, path: str, content: bytes) -> None:
        """Create or replace a file, and its parents. Readers see the old content or the new, never a part."""

    def delete(self, path: str) -> None:
        """Remove a file or a whole folder, if it exists."""

    def digest(self, path: str) -> str:
        """A hash of a file's content, computed in constant memory."""


def is_local(path: str) -> bool:
    scheme = _SCHEME.match(path)
    return scheme is None or scheme[1].lower() == "file"


def file_system(path: str) -> FileSystem:
    """Local paths need no JVM. Any other URI goes through Spark, and so uses the cluster's credentials."""
    if is_local(path):
        from tollspark.fs.local import LocalFiles

        return LocalFiles()
    from tollspark.fs.hadoop import HadoopFiles
    from tollspark.session import spark_session

    return HadoopFiles(spark_session(), path)


def walk(files: FileSystem, folder: str) -> list[FileInfo]:
    """Every file below a folder, except hidden ones and markers such as `_SUCCESS`."""
    found: list[FileInfo] = []
    for child in files.children(folder):
        if not child.name.startswith((".", "_")):
            found += walk(files, child.path) if child.is_folder else [child]
    return found


def literal_uri(files: FileSystem, path: str) -> str:
    """The path as Spark's readers take it: they expand wildcards, which a real name may hold."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", files.uri(path))
