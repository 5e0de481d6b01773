"""Local files, without a JVM."""

import copy
import errno
import functools
import glob
import hashlib
import itertools
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from tollspark.fs.base import FileInfo, FileSystem, partial_name
from tollspark.session import require_spellable


def _plain(path: str) -> str:
    if not path.lower().startswith("file:/"):
        return os.path.expanduser(path)
    plain = "/" + path[len("file:") :].lstrip("/")
    # Hadoop takes `%20` literally, while most other tools decode it.
    return plain if os.path.exists(plain) else unquote(plain)


def _drop_checksums(*paths: str) -> None:
    """Hadoop would check new content against the checksum that it kept for the old."""
    for path in map(Path, map(_plain, paths)):
        with suppress(OSError):  # There is none, or the name is too long to have one.
            path.with_name(f".{path.name}.crc").unlink()


def _after_a_fresh_look(call: Callable[[str], Any], path: str) -> Any:
    """An NFS client remembers that a file was missing, until its folder is opened again."""
    try:
        return call(path)
    except FileNotFoundError:
        for folder in reversed(Path(path).parents):
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY))
        return call(path)


def _sync(*paths: str | Path) -> None:
    """Flush files, or the names in folders. Some disks cannot, and a folder above ours may be closed to us."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.EACCES, errno.EROFS):
                raise OSError(error.errno, error.strerror, str(path)) from None


class LocalFiles(FileSystem):
    """This machine's disks, and on a cluster the folders that every node mounts at the same path."""

    atomic_rename = open_to_workers = has_links = _flush = True

    def unflushed(self) -> "LocalFiles":
        """The same files, written without waiting for the disk."""
        files = copy.copy(self)
        files._flush = False
        return files

    def flush(self, folder: str) -> None:
        """Flushes every file and folder below it, and the folders that lead to it."""
        for parent, _, names in os.walk(_plain(folder), topdown=False):
            _sync(*(os.path.join(parent, name) for name in names), parent)
        _sync(*Path(self.absolute(folder)).parents)

    def absolute(self, path: str) -> str:
        """A plain path without `file:`, `~` or symbolic links."""
        return os.path.realpath(_plain(path))

    def uri(self, path: str) -> str:
        """A `file://` URI, since a cluster's default file system is often not the local one."""
        require_spellable(plain := os.path.abspath(_plain(path)))
        is_volume = plain.startswith("/Volumes/") and "DATABRICKS_RUNTIME_VERSION" in os.environ
        return plain if is_volume else f"file://{plain}"

    def info(self, path: str) -> FileInfo | None:
        """Describes what the path leads to, following links, or gives None."""
        try:
            status = _after_a_fresh_look(os.stat, _plain(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return FileInfo(os.path.abspath(_plain(path)), status.st_size, status.st_mtime, stat.S_ISDIR(status.st_mode))

    def children(self, folder: str) -> list[FileInfo]:
        """A folder's entries, sorted by name, without links that lead nowhere."""
        try:
            return self._existing([entry.path for entry in os.scandir(_plain(folder))])
        except (FileNotFoundError, NotADirectoryError):
            return []

    def glob(self, pattern: str) -> list[FileInfo]:
        """What matches the pattern, sorted by path. `**` matches any depth of folders."""
        return self._existing(glob.glob(_plain(pattern), recursive=True))

    def open(self, path: str) -> BinaryIO:
        """A seekable stream, with a buffer large enough for reading a corpus."""
        return _after_a_fresh_look(functools.partial(open, mode="rb", buffering=1 << 18), _plain(path))

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[BinaryIO]:
        """A stream to a temporary file beside the path, which is flushed, renamed, and its new name flushed too."""
        final = Path(_plain(path))
        new_folders = list(itertools.takewhile(lambda folder: not folder.exists(), final.parents))
        try:
            final.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:  # Callers would take that for the file itself.
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), error.filename) from None
        partial = final.with_name(partial_name())
        try:
            with partial.open("wb", buffering=0) as file:
                # A stream of its own, since wrappers such as TextIOWrapper close what they are given.
                with open(file.fileno(), "wb", closefd=False) as stream:
                    yield stream
                if self._flush:
                    os.fsync(file.fileno())
            (self.replace if overwrite else self.move_if_absent)(str(partial), str(final))
            if self._flush:
                _sync(*(made.parent for made in (final, *new_folders)))
        except OSError as error:
            if error.errno is None or error.filename not in (None, str(partial)):
                raise
            # A full disk names no file, and other errors name the temporary one.
            raise OSError(error.errno, error.strerror, str(final)) from None
        finally:
            partial.unlink(missing_ok=True)

    def replace(self, source: str, destination: str) -> None:
        """Renames atomically, and removes the checksums that Hadoop kept for either name."""
        _drop_checksums(source, destination)
        os.replace(_plain(source), _plain(destination))

    def move_if_absent(self, source: str, destination: str) -> None:
        """Like `replace`, but raises FileExistsError if the destination exists."""
        try:
            os.link(source, destination)
        except OSError:  # Or the disk has no hard links, and looking first is the best that it allows.
            if os.path.lexists(destination):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), destination) from None
            self.replace(source, destination)
        else:
            _drop_checksums(source, destination)
            os.unlink(source)

    def delete(self, path: str) -> None:
        """Removes a file or a whole folder. A link is removed, and never followed."""
        target = Path(_plain(path))
        while target.is_dir() and not target.is_symlink():
            with suppress(FileNotFoundError):  # Two runs that start together clear away the same dead one.
                shutil.rmtree(target)
        target.unlink(missing_ok=True)

    def digest(self, path: str) -> str:
        """The SHA-256 of a file's content, in hex."""
        with open(_plain(path), "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def stamp(self, path: str) -> object:
        """The inode and its change time, which a copy that keeps the old size and modification time still moves."""
        if self.info(path) is None:
            return None
        return [(one.st_ino, one.st_ctime_ns, one.st_size) for one in (os.stat(_plain(path)), os.lstat(_plain(path)))]

    def link(self, source: str, destination: str) -> bool:
        """A hard link. Every file is replaced whole and never written in place, so the two cannot affect each other."""
        try:
            os.makedirs(os.path.dirname(_plain(destination)), exist_ok=True)
            os.link(_plain(source), _plain(destination))
        except OSError:
            return False
        return True

    def _existing(self, paths: list[str]) -> list[FileInfo]:
        return [info for path in sorted(paths) if (info := self.info(path))]
