"""Removing cache entries that are no longer needed. Only names that tollspark gives are ever touched."""

import re
from collections.abc import Collection

from tollspark.store.cache import Cache

_POSTS = re.compile(r"(sources|targets)-[0-9a-f]{24}-[0-9a-f]{8}")
_ENTRY = re.compile(rf"[a-z]+-[0-9a-f]{{24}}\.npz|\.[0-9a-f]{{32}}\.partial|{_POSTS.pattern}")


def drop_unused_posts(cache: Cache, before: float, sources_too: bool) -> None:
    """Each night's ingested posts are as large as its input, so the earlier nights' go at once."""
    for child in cache.files.children(cache.folder):
        found = _POSTS.fullmatch(child.name)
        if (
            found
            and child.name not in cache.used
            and child.modified < before
            and (sources_too or found[1] == "targets")
        ):
            cache.files.delete(child.path)


def drop_entries(cache: Cache, keep: Collection[str] = (), before: float = float("inf")) -> int:
    """Remove every entry that is not named in `keep` and was written before a time. Returns how many."""
    unused = [
        child
        for child in cache.files.children(cache.folder)
        if _ENTRY.fullmatch(child.name) and child.name not in keep and child.modified < before
    ]
    for child in unused:
        cache.files.delete(child.path)
    return len(unused)
