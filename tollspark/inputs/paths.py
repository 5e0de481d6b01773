"""From a path as typed to its files and their collection, and choosing collections by name."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from tollspark.core.errors import InputError, require_readable
from tollspark.fs.base import TABLE_PREFIX, FileInfo, FileSystem
from tollspark.fs.files import file_system, is_local, walk
from tollspark.fs.table_formats import live_files
from tollspark.inputs.settings import InputSpec

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")

MANIFEST, MANIFEST_KIND, MANIFEST_VERSION = "_manifest.json", "tollspark ingest", 1

_WILDCARD = re.compile(r"\*+|\?|\[[^\]]+\]|\{[^}]*,[^}]*\}")
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|zip|snappy)$", re.IGNORECASE)
_DATA = re.compile(r"\.(parquet|csv|tsv|json|jsonl|ndjson)$", re.IGNORECASE)
_ARCHIVED_POSTS = re.compile(r"(^|/)data/(tweets?|note-tweet)(-part\d+)?\.js$")
# What Windows and Office leave beside a user's files.
_LITTER = re.compile(r"~\$.*|thumbs\.db|desktop\.ini", re.IGNORECASE)


def alternatives(pattern: str) -> list[str]:
    """Expand every `{a,b}` in a glob, and give the plain globs that it stands for."""
    found = _ALTERNATIVES.search(pattern)
    if found is None:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [expanded for option in found[1].split(",") for expanded in alternatives(before + option + after)]


def matches(name: str, globs: Sequence[str]) -> bool:
    """Say whether a name is one of the globs or fits one, case-sensitively. Without globs, every name does."""
    return not globs or name in globs or any(fnmatchcase(name, one) for glob in globs for one in alternatives(glob))


@dataclass(frozen=True)
class ResolvedInput:
    """An input with the files that its path stands for, in sorted order."""

    spec: InputSpec
    files: list[FileInfo]
    collection: str
    """For posts whose collection neither the input's name nor a column gives."""
    applied_label_maps: tuple[dict[str, Any], ...] = ()
    """For the output of `tollspark ingest`: the maps that its labels have already been through."""


def resolve(specs: "list[InputSpec] | tuple[InputSpec, ...]") -> list[ResolvedInput]:
    """Expand each input to its files, and refuse one that has none."""
    with readable():
        return [_resolve(spec) for spec in specs]


@contextmanager
def readable() -> Iterator[None]:
    """Turn a failure to list or open a file into an error that names it."""
    try:
        yield
    except OSError as error:
        cause = f"{error.filename or error}: {error.strerror or 'no such file'}"
        raise InputError(f"Cannot read {cause}. Check the path and its permissions.") from None


def _resolve(spec: InputSpec) -> ResolvedInput:
    system = file_system(spec.path)
    exact = system.info(spec.path)
    patterns = alternatives(spec.path) if _WILDCARD.search(spec.path) else []
    roots = [exact] if exact else [found for one in patterns for found in _shown(system, one)]
    if not roots:
        raise InputError(
            f"{'Nothing matches' if patterns else 'There is no file or folder'} {spec.path}. Check the path."
        )
    files: dict[str, FileInfo] = {}
    maps: list[dict[str, Any]] = []
    for root in roots:
        found = [root]
        if root.is_folder:
            manifest = read_manifest(system, root.path)
            found = walk(system, f"{root.path}/posts" if manifest else root.path)
            if root.name == "posts":
                manifest = manifest or read_manifest(system, root.path.removesuffix("/posts"))
            maps += manifest.get("label_maps", []) if manifest else []
            paths = set(post_files([file.path for file in found]))
            found = [file for file in found if file.path in paths]
        files |= {file.path: file for file in found}
    if not (exact and not exact.is_folder):
        files = {file.path: file for file in live_files(system, list(files.values()))}
    if not files:
        raise InputError(f"{spec.path} holds no files (names that begin with . or _ are skipped). Check the path.")
    return ResolvedInput(spec, [files[path] for path in sorted(files)], _last_part(spec.path, exact), tuple(maps))


def _shown(system: FileSystem, pattern: str) -> Iterator[FileInfo]:
    """The matches of a glob, but for those that a wildcard found in a hidden folder, such as Spark's `_temporary`."""
    parts = system.absolute(pattern).split("/")
    first = next((place for place, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
    for found in system.glob(pattern):
        if _is_shown(found.name) and all(_is_shown(name) or name in parts for name in found.path.split("/")[first:]):
            yield found


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "_")) and not _LITTER.fullmatch(name)


def post_files(paths: list[str]) -> list[str]:
    """Give those of a folder's or zip's paths to read. An X account archive holds many files beside its posts."""
    shown = [path for path in paths if _is_shown(path.rsplit("/", 1)[-1])]
    archives = tuple(path[: found.end(1)] for path in shown if (found := re.search(r"(^|/)data/account\.js$", path)))
    return [path for path in shown if not path.startswith(archives) or _ARCHIVED_POSTS.search(path)]


def parallel_files(files: Sequence[FileInfo]) -> dict[str, FileInfo | None]:
    """Give the file of labels for each `NAME_text.txt` that has one, by path; and None for files that only serve it."""
    by_path, found = {file.path: file for file in files}, dict[str, FileInfo | None]()
    for path in (path for path in by_path if path.endswith("text.txt")):
        if labels := by_path.get(path.removesuffix("text.txt") + "labels.txt"):
            found |= {path: labels, labels.path: None, f"{path.rpartition('/')[0]}/mapping.txt": None}
    return found


def read_manifest(system: FileSystem, folder: str) -> dict[str, Any] | None:
    """Give the manifest that `tollspark ingest` wrote in a folder, or None if it wrote none."""
    try:
        manifest = json.loads(system.read(f"{folder}/{MANIFEST}"))
    except (OSError, ValueError):
        return None
    if not isinstance(manifest, dict) or manifest.get("kind") != MANIFEST_KIND:
        return None
    require_readable(manifest.get("format_version"), MANIFEST_VERSION, f"{folder}/{MANIFEST}")
    return manifest


def _last_part(path: str, exact: FileInfo | None) -> str:
    """The path's last part, without extension. A glob's wildcards are dropped, and its folder named if need be."""
    if path.startswith(TABLE_PREFIX):
        return re.split("[./]", path.rstrip("`/"))[-1].strip("`")
    parts = [part for part in path.split("/") if part]
    if is_local(path) and (not parts or parts[-1] in (".", "..", "~")):
        parts = os.path.abspath(os.path.expanduser(path)).split("/")
    name = parts.pop()
    if exact and exact.is_folder:
        return _DATA.sub("", name) or name or "posts"
    name = plain_name(name)
    if exact:
        return name
    for part in (name, *reversed(parts), os.path.basename(os.getcwd())):
        if plain := _WILDCARD.sub("", part).strip("-_. "):
            return plain
    return "posts"


def plain_name(path: str) -> str:
    """A file's name, without its extensions."""
    name = path.rpartition("/")[2]
    return os.path.splitext(_COMPRESSED.sub("", name))[0] or name


def partition_values(path: str) -> dict[str, str | None]:
    """Give the columns that Hive-style folders directly above a file add to it, such as `collection=007`."""
    values: dict[str, str | None] = {}
    for folder in reversed(path.split("/")[:-1]):
        key, equals, value = folder.partition("=")
        if not (key and equals):
            break
        values.setdefault(unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) or None)
    return values


def refuse_overlap(folder: str, inputs: Sequence[ResolvedInput]) -> None:
    """Refuse an absolute output folder that overlaps an input, which it would replace or become part of."""
    output = PurePosixPath(folder)
    for one in inputs:
        system = file_system(one.spec.path)
        root = system.absolute(one.spec.path)
        matched = root.startswith("/") and any(parent.match(root) for parent in (output, *output.parents))
        paths = (PurePosixPath(path) for path in (root, *(system.absolute(file.path) for file in one.files)))
        if matched or output.is_relative_to(root) or any(path.is_relative_to(output) for path in paths):
            raise InputError(
                f"The output {folder} overlaps the input {one.spec.path}, which it would overwrite or become part of. "
                "Choose a folder that neither holds an input nor lies inside one."
            )
