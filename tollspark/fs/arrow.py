"""Object stores through `pyarrow.fs`, for the schemes that Spark has no connector for."""

import errno
import functools
import hashlib
import io
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import pyarrow as pa
from pyarrow import fs

from tollspark.core.errors import InputError
from tollspark.fs.base import FileInfo, FileSystem

_BUFFER_BYTES = 1 << 20


@functools.cache
def open_store(bucket: str) -> tuple[fs.FileSystem, str]:
    """The store of a URI such as `s3://bucket`, with the environment's credentials, and the bucket's path in it."""
    try:
        return fs.FileSystem.from_uri(bucket)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {bucket}: {error}. Check the URI, the credentials and the endpoint.") from None


@contextmanager
def _os_errors(path: str) -> Iterator[None]:
    """Arrow's errors have neither a file name nor, mostly, a number."""
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO
        raise OSError(code, str(error).rstrip("."), path) from None


def _version_of(stream: pa.NativeFile) -> str | None:
    facts = {name.lower(): value for name, value in stream.metadata().items()}
    return (facts.get("crc32c") or facts.get("etag") or b"").decode() or None


class ArrowFiles(FileSystem):
    """The bucket that holds `root`. The driver and the Python workers reach it, and the JVM does not."""

    atomic_rename, open_to_workers, open_to_spark = False, True, False

    def __init__(self, root: str) -> None:
        scheme, _, rest = root.partition(":")
        self._bucket = f"{scheme.lower()}://{rest.lstrip('/').partition('/')[0]}"
        self._store, base = open_store(self._bucket)
        self._base = base.rstrip("/")  # Azure's ends with one.

    def absolute(self, path: str) -> str:
        """The URI without doubled or final slashes."""
        key = path.partition(":")[2].lstrip("/").partition("/")[2]
        return self._bucket + posixpath.normpath("/" + key.lstrip("/")).rstrip("/")

    def uri(self, path: str) -> str:
        """The same as `absolute`, which a Spark with a connector could take."""
        return self.absolute(path)

    def info(self, path: str) -> FileInfo | None:
        """Describes the object, or the folder that other objects' names imply, or gives None."""
        with _os_errors(path):
            found = self._store.get_file_info(self._key(path))
        return None if found.type == fs.FileType.NotFound else self._describe(found)

    def children(self, folder: str) -> list[FileInfo]:
        """A folder's entries, sorted by name."""
        with _os_errors(folder):
            found = self._store.get_file_info(fs.FileSelector(self._key(folder), allow_not_found=True))
        return sorted(map(self._describe, found), key=lambda info: info.path)

    def open(self, path: str) -> BinaryIO:
        """A seekable stream, which fetches ranges as they are read."""
        with _os_errors(path):
            return io.BufferedReader(self._store.open_input_file(self._key(path)), _BUFFER_BYTES)

    def read(self, path: str) -> bytes:
        """Arrow asks for the size first, so an object that was replaced meanwhile is read again."""
        with _os_errors(path):
            while True:
                with self._store.open_input_file(self._key(path)) as stream:
                    version, content = _version_of(stream), stream.read()
                with self._store.open_input_file(self._key(path)) as again:
                    if _version_of(again) == version:
                        return content

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[BinaryIO]:
        """A stream to a local file, which is uploaded at the end: Arrow cannot abandon an upload that it has begun."""
        with tempfile.NamedTemporaryFile(prefix="tollspark-") as spool:
            # A stream of its own, since wrappers such as TextIOWrapper close what they are given.
            with open(spool.fileno(), "wb", closefd=False) as stream:
                yield stream
            if not overwrite and self.info(path):
                raise FileExistsError(errno.EEXIST, "It exists already", path)
            with _os_errors(path):
                fs.copy_files(spool.name, self._key(path), destination_filesystem=self._store, use_threads=False)

    def replace(self, source: str, destination: str) -> None:
        """Copies an object over another, and then deletes it."""
        with _os_errors(destination):
            self._store.move(self._key(source), self._key(destination))

    def delete(self, path: str) -> None:
        """Removes an object, or every object below a folder."""
        if found := self.info(path):
            with suppress(FileNotFoundError), _os_errors(path):
                (self._store.delete_dir if found.is_folder else self._store.delete_file)(self._key(path))

    def digest(self, path: str) -> str:
        """The store's own checksum or ETag, which takes no download. Without either, the SHA-256."""
        with _os_errors(path), self._store.open_input_file(self._key(path)) as stream:
            if version := _version_of(stream):
                return f"etag:{version}:{stream.size()}"
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def _key(self, path: str) -> str:
        return self._base + self.absolute(path).removeprefix(self._bucket)

    def _describe(self, found: fs.FileInfo) -> FileInfo:
        path = self._bucket + found.path.removeprefix(self._base)
        return FileInfo(path, found.size or 0, (found.mtime_ns or 0) / 1e9, not found.is_file)
