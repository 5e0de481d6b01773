"""Hadoop file systems (`hdfs://`, `s3a://`, `gs://` and so on), reached through the driver's JVM."""

import errno
import io
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO, ClassVar, cast

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import SparkSession

from tollspark.core.errors import InputError
from tollspark.fs.base import FileInfo, FileSystem, partial_name
from tollspark.fs.local import LocalFiles

# Py4J sends bytes as text, so large transfers go in pieces.
_CHUNK = 4 << 20
# Here a file appears whole when it is closed, while a rename is a copy that is not atomic.
_OBJECT_STORES = {"s3", "s3a", "s3n", "gs", "oss", "cos", "cosn", "obs"}
_ERROR_CODES = {
    "FileNotFoundException": errno.ENOENT,
    "FileAlreadyExistsException": errno.EEXIST,
    "AccessControlException": errno.EACCES,
    "AccessDeniedException": errno.EACCES,
}


@contextmanager
def _os_errors(path: str) -> Iterator[None]:
    """Raise what the local back end would, so that callers need not know which one they have."""
    try:
        yield
    except Py4JJavaError as error:
        cause, kinds = error.java_exception, []
        kind = cause.getClass()
        while kind is not None:
            kinds.append(kind.getSimpleName())
            kind = kind.getSuperclass()
        if "IOException" not in kinds:
            raise
        code = next((_ERROR_CODES[name] for name in kinds if name in _ERROR_CODES), errno.EIO)
        raise OSError(code, cause.toString().partition("\n")[0], path) from None


def _fetched(jvm: Any, stream: Any, count: int = -1) -> bytes:
    """So many bytes of a Java stream, or all. They pass through a file, since Py4J carries only 10 MB a second."""
    with tempfile.NamedTemporaryFile(prefix="tollspark-") as spool:
        with closing(jvm.java.io.FileOutputStream(spool.name)) as copy:
            jvm.org.apache.commons.io.IOUtils.copyLarge(stream, copy, 0, count)
        return spool.read()


class _Stream(io.RawIOBase):
    def __init__(self, stream: Any, path: str, size: int, jvm: Any) -> None:
        self._name = path
        self._stream, self._size, self._jvm, self._position = stream, size, jvm, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position, _CHUNK)
        if count <= 0:
            return 0
        with _os_errors(self._name):
            self._stream.seek(self._position)
            count = len(content := _fetched(self._jvm, self._stream, count))
            buffer[:count] = content
        self._position += count
        return count

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


class _Upload(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._stream.write(piece := bytes(content[:_CHUNK]))
        return len(piece)


def has_connector(spark: SparkSession, scheme: str) -> bool:
    """Whether the session has a class for a scheme's URIs, as EMR has for `s3`."""
    hadoop = cast(Any, spark.sparkContext._jvm).org.apache.hadoop
    try:
        hadoop.fs.FileSystem.getFileSystemClass(scheme, spark._jsparkSession.sessionState().newHadoopConf())
    except Py4JJavaError:
        return False
    return True


class CarriedFiles:
    """What HadoopFiles become in a task, which has no JVM to call: the files that Spark carries in and out."""

    open_to_workers = False
    received: ClassVar[dict[str, bytes]] = {}
    written: ClassVar[dict[str, bytes]] = {}

    def read(self, path: str) -> bytes:
        """A file that the task was sent, or has just written."""
        return self.written.get(path) or self.received[path]

    def open(self, path: str) -> BinaryIO:
        """The same as a stream."""
        return io.BytesIO(self.read(path))

    def write(self, path: str, content: bytes) -> None:
        """Holds a file until Spark takes it."""
        self.written[path] = content

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """A stream whose content becomes such a file."""
        yield (stream := io.BytesIO())
        self.write(path, stream.getvalue())

    def unflushed(self) -> "CarriedFiles":
        """There is no disk to wait for."""
        return self


class HadoopFiles(FileSystem):
    """The file system that holds `root`, opened with the session's connectors and credentials."""

    open_to_workers = False

    def __init__(self, spark: SparkSession, root: str) -> None:
        self._jvm = cast(Any, spark.sparkContext._jvm)
        self._path = self._jvm.org.apache.hadoop.fs.Path
        self._configuration = spark._jsparkSession.sessionState().newHadoopConf()  # With the session's `fs.*`.
        try:
            self._system = self._path(root).getFileSystem(self._configuration)
        except Py4JJavaError as error:
            raise InputError(
                f"Spark cannot open {root}: {error.java_exception.getMessage()}. Check the URI, and that this "
                "file system's connector is on Spark's class path (spark-submit --packages)."
            ) from None
        self._scheme, self._root = self._system.getUri().getScheme(), root

    def __reduce__(self) -> tuple[type, tuple]:
        return CarriedFiles, ()

    @property
    def atomic_rename(self) -> bool:  # type: ignore[override]
        """Azure renames in one step only with a hierarchical namespace, which is when it has access control lists."""
        if self._scheme in ("abfs", "abfss"):
            with _os_errors(self._root):
                return self._system.hasPathCapability(self._path(self._root), "fs.capability.paths.acls")
        return self._scheme not in (*_OBJECT_STORES, "wasb", "wasbs")

    def absolute(self, path: str) -> str:
        """The whole URI, with scheme and authority."""
        return self._system.makeQualified(self._path(path)).toString()

    def uri(self, path: str) -> str:
        """The same as `absolute`, since Spark takes Hadoop's URIs."""
        return self.absolute(path)

    def info(self, path: str) -> FileInfo | None:
        """Describes the file or folder from Hadoop's status, or gives None."""
        status = self._unless_missing(self._system.getFileStatus, path)
        return None if status is None else _describe(status)

    def children(self, folder: str) -> list[FileInfo]:
        """A folder's entries, sorted by name. A file or a missing folder has none."""
        found = _describe_all(self._unless_missing(self._system.listStatus, folder))
        # Hadoop lists a file as its own child.
        return [] if len(found) == 1 and found[0].path == self.absolute(folder) else found

    def glob(self, pattern: str) -> list[FileInfo]:
        """What matches a pattern in Hadoop's syntax, sorted by path. Hadoop itself takes `**` for one level."""
        if "**" in pattern:
            return super().glob(pattern)
        return _describe_all(self._unless_missing(self._system.globStatus, pattern))

    def open(self, path: str) -> BinaryIO:
        """A seekable stream, which fetches pieces through the JVM as they are read."""
        with _os_errors(path):
            size = self._system.getFileStatus(self._path(path)).getLen()
            return io.BufferedReader(_Stream(self._system.open(self._path(path)), path, size, self._jvm), 1 << 16)

    def read(self, path: str) -> bytes:
        """Reads to the end without asking for the size, since the file may be replaced in between."""
        with _os_errors(path), closing(self._system.open(self._path(path))) as stream:
            return _fetched(self._jvm, stream)

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[BinaryIO]:
        """A stream to a temporary file that is then renamed, or on an object store to the file itself."""
        final = self._path(path)
        with _os_errors(path):
            if self._scheme in _OBJECT_STORES:
                with self._upload(final, overwrite, on_failure="abort") as stream:  # Closing would publish the part.
                    yield stream
                return
            partial = self._path(final.getParent(), partial_name())
            try:
                with self._upload(partial, True, on_failure="close") as stream:
                    yield stream
                self._move(partial, final, overwrite)
            except BaseException:
                with suppress(Py4JError):
                    self._system.delete(partial, False)
                raise

    def replace(self, source: str, destination: str) -> None:
        """Moves a file over another, in one step where `atomic_rename` says so."""
        with _os_errors(destination):
            self._move(self._path(source), self._path(destination), overwrite=True)

    def delete(self, path: str) -> None:
        """Removes a file or a whole folder, and raises OSError where Hadoop would only answer false."""
        with _os_errors(path):
            if not self._system.delete(self._path(path), True) and self.info(path):
                raise OSError(errno.EIO, "Hadoop could not delete it", path)

    def digest(self, path: str) -> str:
        """The file system's own ETag or checksum where it keeps one, and otherwise a SHA-256 computed in the JVM."""
        with _os_errors(path):
            status = self._system.getFileStatus(self._path(path))
            if "getEtag" in dir(status) and (tag := status.getEtag()):  # S3A and ABFS.
                return f"etag:{tag}:{status.getLen()}"
            checksum = self._system.getFileChecksum(self._path(path))
            if checksum is not None:
                return bytes(checksum.getBytes()).hex()
            with closing(self._system.open(self._path(path))) as stream:
                return self._jvm.org.apache.commons.codec.digest.DigestUtils.sha256Hex(stream)

    @contextmanager
    def _upload(self, path: Any, overwrite: bool, on_failure: str) -> Iterator[BinaryIO]:
        stream = self._system.create(path, overwrite)
        try:
            with io.BufferedWriter(_Upload(stream), 1 << 16) as buffered:
                yield buffered
        except BaseException:
            with suppress(Py4JError):
                getattr(stream, on_failure)()
            raise
        stream.close()

    def _move(self, moved: Any, final: Any, overwrite: bool) -> None:
        # Resolving sees through a mount table, to the file system that really holds the file.
        source = self._system.resolvePath(moved)
        destination = self._path(self._system.resolvePath(final.getParent()), final.getName())
        if source.toUri().getScheme() == "file":
            # Hadoop's local rename deletes the old file first; the operating system's does not.
            move = LocalFiles().replace if overwrite else LocalFiles().move_if_absent
            move(source.toUri().getPath(), destination.toUri().getPath())
        elif not self._system.rename(moved, final):
            if not overwrite:
                raise OSError(errno.EEXIST, "It exists already", final.toString())
            # HDFS refuses a plain rename onto a file, but can overwrite atomically through FileContext.
            hadoop = self._jvm.org.apache.hadoop.fs
            rename = getattr(hadoop, "Options$Rename")
            options = self._jvm.java.lang.reflect.Array.newInstance(rename.OVERWRITE.getDeclaringClass(), 1)
            options[0] = rename.OVERWRITE
            if self._configuration.get(f"fs.AbstractFileSystem.{source.toUri().getScheme()}.impl"):
                hadoop.FileContext.getFileContext(source.toUri(), self._configuration).rename(
                    source, destination, options
                )
            elif not (self._system.delete(final, False) and self._system.rename(moved, final)):
                raise OSError(errno.EIO, "Hadoop could not replace it", final.toString())

    def _unless_missing(self, call: Any, path: str) -> Any:
        with suppress(FileNotFoundError), _os_errors(path):
            return call(self._path(path))
        return None


def _describe(status: Any) -> FileInfo:
    return FileInfo(
        status.getPath().toString(), status.getLen(), status.getModificationTime() / 1000, status.isDirectory()
    )


def _describe_all(statuses: Any) -> list[FileInfo]:
    return sorted(map(_describe, statuses or []), key=lambda info: info.path)
