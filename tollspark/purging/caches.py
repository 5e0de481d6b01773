"""Caches hold texts without their ids, so they are emptied whole."""

import re
from collections.abc import Iterator

from tollspark.fs.base import FileInfo, FileSystem
from tollspark.fs.files import file_system, walk

_VERSION, _SCRATCH = re.compile(r"v\d+"), re.compile(r"_scratch-[0-9a-f]{12}")
# Every artifact is named by a fingerprint. A user may have pointed `run.cache` at a folder with other things in it.
_ENTRY = re.compile(r"\.?\w+-[0-9a-f]{24}\b.*|\.+[0-9a-f]{32}\.partial.*")
_SOURCES = re.compile(r"sources-([0-9a-f]{24})-[0-9a-f]{8}")


def entries(folder: str) -> Iterator[FileInfo]:
    """Yield the files and folders that tollspark wrote in a cache folder, and none of the user's."""
    files = file_system(folder)
    for child in files.children(folder):
        if _SCRATCH.fullmatch(child.name):
            yield child
        elif _VERSION.fullmatch(child.name):
            yield from (entry for entry in files.children(child.path) if _ENTRY.fullmatch(entry.name))


def empty(folder: str) -> None:
    """Delete every entry of a cache folder. Other files in it stay."""
    files = file_system(folder)
    for entry in list(entries(folder)):
        files.delete(entry.path)


def source_parts(folder: str) -> dict[str, FileSystem]:
    """The parts of each set of sources that is cached whole, by path."""
    files = file_system(folder)
    whole = (one for one in entries(folder) if _SOURCES.fullmatch(one.name) and files.children(f"{one.path}/rejects"))
    return {
        file.path: files for one in whole for file in walk(files, f"{one.path}/posts") if file.name.endswith(".parquet")
    }


def sources_key(path: str) -> str:
    """The fingerprint of the sources that such a part belongs to, or "" for any other file."""
    return found[1] if (found := re.search(rf"/{_SOURCES.pattern}/posts/", path)) else ""
