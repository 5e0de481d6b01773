"""Local files, without a JVM."""

import glob
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import unquote

from tollspark.fs.files import FileInfo

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


def _plain(path: str) -> str:
    if not path.lower().startswith("file:/"):
        return os.path.expanduser(path)
    plain = "/" + path[len("file:") :].lstrip("/")
    # Hadoop takes `%20` literally, while most other tools decode it.
    return plain if os.path.exists(plain) else unquote(plain)


@contextmanager
def parquet_writer(
    path: str, schema: "pa.Schema", few_values: Sequence[str], filtered_on: Sequence[str]
) -> "Iterator[pq.ParquetWriter]":
    """The file appears whole or not at all, so a task may be retried or run twice."""
    import pyarrow.parquet as pq

    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            with pq.ParquetWriter(stream, schema, use_dictionary=few_values, write_statistics=filtered_on) as writer:
                yield writer
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial, final)
    finally:
        partial.unlink(missing_ok=True)


class LocalFiles:
    def absolute(self, path: str) -> str:
        return os.path.realpath(_plain(path))

    def uri(self, path: str) -> str:
        return "file://" + os.path.abspath(_plain(path))

    def info(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(_plain(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return FileInfo(os.path.abspath(_plain(path)), status.st_size, status.st_mtime, stat.S_ISDIR(status.st_mode))

    def children(self, folder: str) -> list[FileInfo]:
        try:
            return self._existing([entry.path for entry in os.scandir(_plain(folder))])
        except (FileNotFoundError, NotADirectoryError):
            return []

    def glob(self, pattern: str) -> list[FileInfo]:
        return self._existing(glob.glob(_plain(pattern), recursive=True))

    def open(self, path: str) -> BinaryIO:
        return open(_plain(path), "rb")

    def read(self, path: str) -> bytes:
        with self.open(path) as stream:
            return stream.read()

    def write(self, path: str, content: bytes) -> None:
        final = Path(_plain(path))
        final.parent.mkdir(parents=True, exist_ok=True)
        partial = final.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            self.replace(str(partial), str(final))
        except OSError as error:
            # A full disk names no file, and other errors name the temporary one.
            raise OSError(error.errno, error.strerror, str(final)) from None
        finally:
            partial.unlink(missing_ok=True)

    def replace(self, source: str, destination: str) -> None:
        """Move one file over another, atomically."""
        for path in (Path(source), Path(destination)):
            # Hadoop would check the new content against the checksum it kept for the old.
            path.with_name(f".{path.name}.crc").unlink(missing_ok=True)
        os.replace(source, destination)

    def delete(self, path: str) -> None:
        target = Path(_plain(path))
        while target.is_dir() and not target.is_symlink():
            with suppress(FileNotFoundError):  # Two runs that start together clear away the same dead one.
                shutil.rmtree(target)
        target.unlink(missing_ok=True)

    def digest(self, path: str) -> str:
        with open(_plain(path), "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def _existing(self, paths: list[str]) -> list[FileInfo]:
        return [info for path in sorted(paths) if (info := self.info(path))]
