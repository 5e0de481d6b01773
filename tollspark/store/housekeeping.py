"""Removing cache entries and leftovers that are no longer needed. Only names that tollspark gives are ever touched."""

import re
from collections.abc import Collection, Iterable

from tollspark.fs.base import FileInfo, FileSystem
from tollspark.fs.lease import MAINTENANCE
from tollspark.store.cache import Cache
from tollspark.store.output import Output
from tollspark.store.run import RunFolder

_POSTS = re.compile(r"(sources|targets)-[0-9a-f]{24}-[0-9a-f]{8}")
_ENTRY = re.compile(rf"[a-z]+-[0-9a-f]{{24}}\.npz|\.[0-9a-f]{{32}}\.partial|{_POSTS.pattern}")
_WEIGHTS = re.compile(r"(tuned-[0-9a-f]+)\.safetensors")
_LEFTOVER = re.compile(r"\.[0-9a-f]{32}\.partial|_(scratch|probe)-[0-9a-f]{12}")


def drop_unused_posts(cache: Cache, before: float, sources_too: bool) -> None:
    """Each night's ingested posts are as large as its input, so the earlier nights' go at once."""
    for child in cache.files.children(cache.folder):
        found = _POSTS.fullmatch(child.name)
        if (
            found
            and child.name not in cache.used
            and (sources_too or found[1] == "targets")
            and _last_written(cache.files, child) < before
        ):
            cache.files.delete(child.path)


def unused_entries(cache: Cache, keep: Collection[str] = (), before: float = float("inf")) -> list[FileInfo]:
    """Every entry that is not named in `keep` and was written before a time."""
    return [
        child
        for child in cache.files.children(cache.folder)
        if _ENTRY.fullmatch(child.name) and child.name not in keep and _last_written(cache.files, child) < before
    ]


def unused_weights(output: Output, runs: Iterable[RunFolder]) -> list[FileInfo]:
    """The shared copies of tuned weights that none of these runs refers to."""
    used = {entry.tuned_id for run in runs for entry in (*run.manifest.models.values(), run.manifest.fallback)}
    named = ((file, _WEIGHTS.fullmatch(file.name)) for file in output.files.children(output.path("models")))
    return [file for file, found in named if found and found[1] not in used]


def leftovers(output: Output, before: float) -> list[FileInfo]:
    """Temporary files of commands that were killed."""
    return [
        child
        for folder in (
            output.folder,
            *map(output.path, ("index", "views", "models", "_running", MAINTENANCE, "stored_labels")),
        )
        for child in output.files.children(folder)
        if _LEFTOVER.fullmatch(child.name) and _last_written(output.files, child) < before
    ]


def _last_written(files: FileSystem, entry: FileInfo) -> float:
    """A folder is as old as its newest file. Its own time is always now on S3A, and 1970 on other object stores."""
    children = files.children(entry.path) if entry.is_folder else []
    return max((_last_written(files, child) for child in children), default=entry.modified)
