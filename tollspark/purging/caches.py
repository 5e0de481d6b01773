"""Caches hold texts without their ids, so they are emptied whole."""

import re
from collections.abc import Iterator

from tollspark.fs.base import FileInfo
from tollspark.fs.files import file_system, walk
from tollspark.purging.tables import PostMatcher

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


def sources_holding(folder: str, matcher: PostMatcher) -> dict[str, set[str]]:
    """By the fingerprint of each set of sources that is cached whole, the hashes of the posts that it holds."""
    files, holding = file_system(folder), {}
    for entry in entries(folder):
        if (named := _SOURCES.fullmatch(entry.name)) and files.children(f"{entry.path}/rejects"):
            parts = [file.path for file in walk(files, f"{entry.path}/posts") if file.name.endswith(".parquet")]
            holding[named[1]] = {one for part in parts for one in matcher.find(files, part).hashes}
    return holding
