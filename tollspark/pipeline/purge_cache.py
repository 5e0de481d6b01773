"""Purging a cache. An entry stays only if it is known to hold nothing of the posts, so that the next night is cheap."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tollspark.collect.storage import delete_partial_files
from tollspark.core.errors import InputError
from tollspark.fs.base import FileInfo
from tollspark.fs.files import file_system, walk
from tollspark.inputs.cleaning import MARKERS, POSTS
from tollspark.pipeline.purge_search import PostMatcher, all_files
from tollspark.store.cache import Cache, Ref
from tollspark.store.posts import StoredPosts
from tollspark.training.sample import Sample, Samples

_VERSION, _SCRATCH = re.compile(r"v\d+"), re.compile(r"_scratch-[0-9a-f]{12}")
# Every artifact is named by a fingerprint. A user may have pointed `run.cache` at a folder with other things in it.
_ENTRY = re.compile(r"\.?\w+-[0-9a-f]{24}\b.*|\.+[0-9a-f]{32}\.partial.*")
_FROM_SOURCES = ("pooled", "policy", "screening", "starterfit", "sourcesketch", "tunedid", "tuned")
"""The kinds of entry that are learned from the sources alone, and that a night needs even if it keeps its models."""


def entries(folder: str) -> Iterator[FileInfo]:
    """Yield the files and folders that tollspark wrote in a cache folder, and none of the user's."""
    files = file_system(folder)
    for child in files.children(folder):
        if _SCRATCH.fullmatch(child.name):
            yield child
        elif _VERSION.fullmatch(child.name):
            yield from (entry for entry in files.children(child.path) if _ENTRY.fullmatch(entry.name))


def cached_sources(folder: str) -> dict[str, list[str]]:
    """The paths of the posts of each set of sources that is cached whole, by its fingerprint."""
    cache = Cache(folder)
    records = [one for one in StoredPosts.all_in(cache) if one.folder.startswith("sources-") and _is_there(cache, one)]
    parts = {
        one.folder: [f"{cache.folder}/{one.folder}/{name}" for name in one.sizes if name.startswith(POSTS)]
        for one in records
    }
    whole = (one for one in records if one.pieces and parts.keys() >= set(one.pieces))
    return {one.key: [path for own in (one.folder, *one.pieces) for path in parts[own]] for one in whole}


def clear(
    folder: str, matcher: PostMatcher | None = None, before: Sequence[str] = (), after: Sequence[str] = ()
) -> int:
    """Delete the entries that may hold what the matcher finds, or without one all. Give their number.

    A piece that had passed the purges `before`, and holds nothing of this one, has then passed those `after`.
    """
    cache, found = Cache(folder), list(entries(folder))
    kept = _clean_entries(cache, matcher, before, after) if matcher else set[str]()
    if matcher and not any(one.name.startswith("sources-") and one.name not in kept for one in found):
        kept |= {one.name for one in found if one.name.partition("-")[0] in _FROM_SOURCES}
    doomed = [one.path for one in found if one.path.removeprefix(f"{cache.folder}/") not in kept]
    for path in doomed:
        cache.files.delete(path)
    return len(doomed)


def _clean_entries(cache: Cache, matcher: PostMatcher, before: Sequence[str], after: Sequence[str]) -> set[str]:
    """The folders of posts that hold no match, their records, and the samples that were drawn from them alone."""
    kept, verdicts, tables = set[str](), dict[str, bool](), list[StoredPosts]()
    for record in StoredPosts.all_in(cache):
        if record.folder not in verdicts:
            verdicts[record.folder] = _is_clean(cache, record, matcher)
        if verdicts[record.folder] and record.pieces:
            tables.append(record)
        elif verdicts[record.folder]:
            kept |= {record.folder, record.file_name}
            if sorted(record.purges) == sorted(before):
                (passed := replace(record, purges=list(after))).save(cache)
                kept.add(passed.file_name)
    tables = [one for one in tables if kept.issuperset(one.pieces)]
    kept.update(name for one in tables for name in (one.folder, one.file_name))
    for ref in cache.refs(Samples):
        with suppress(InputError):
            if (samples := cache.load(ref)).posts in {one.key for one in tables}:
                kept |= {ref.file_name, *(Ref(Sample, one.key).file_name for one in samples.drawn.values())}
    return kept


def _is_there(cache: Cache, record: StoredPosts) -> bool:
    root = f"{cache.folder}/{record.folder}"
    return {file.path.removeprefix(f"{root}/"): file.size for file in walk(cache.files, root)} == record.sizes


def _is_clean(cache: Cache, record: StoredPosts, matcher: PostMatcher) -> bool:
    root = f"{cache.folder}/{record.folder}"
    delete_partial_files(cache.files, all_files(cache.files, root))
    paths = [f"{root}/{name}" for name in record.sizes if not name.startswith(MARKERS)]
    with suppress(InputError, OSError):  # It is damaged.
        return _is_there(cache, record) and not any(matcher.find(cache.files, path).n_rows for path in paths)
    return False
