"""The records that `tollspark purge` keeps in each folder. While one is pending, it holds the ids."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, Field

from tollspark.core.errors import InputError, require_readable
from tollspark.core.schemas import PURGES
from tollspark.fs.files import file_system, walk
from tollspark.store.run import parquet_bytes

PURGE_VERSION = 2
_HASHES = f"{PURGES}/hashes-v{{}}"


class Learner(BaseModel):
    """A model that learned from a purged post."""

    model_config = ConfigDict(protected_namespaces=())  # pydantic 2.7 warns of any field named `model_*`.

    model_id: str
    collection: str | None
    """None for the pooled model."""
    role: str
    """`source` or `target`: what the post was to it."""


class Purge(BaseModel):
    """The record of one purge in one folder. The ids and hashes are left out once it is finished."""

    format_version: int = PURGE_VERSION
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    n_ids: int
    ids: list[str] = []
    collections: list[str] = []
    run_id: str | None = None
    """These two say where the ids are looked up, if not everywhere."""
    former_ids: list[str] = []
    hashes: list[str] = []
    """These two are what a pending purge of version 1 had found."""
    keys: list[int] = []
    """The hashes by which the posts are recognised."""
    posts: list[tuple[str, str]] = []
    """The collection and id of each row that was found."""
    removed: dict[str, int] = {}
    """Rows by file, below the folder."""
    cache_entries: int = 0
    models: list[Learner] = []
    unchecked_runs: list[str] = []
    """Their sources are no longer cached, so it is unknown whether those held a purged post."""
    notes: list[str] = []


class Records:
    """A folder's purge records."""

    def __init__(self, folder: str) -> None:
        self.files, self.folder = file_system(folder), f"{folder}/{PURGES}"
        self._pending = f"{self.folder}/pending.json"

    def pending(self) -> Purge | None:
        """The record of a purge that has begun and not finished, if there is one."""
        try:
            document = json.loads(self.files.read(self._pending))
            require_readable(document.get("format_version"), PURGE_VERSION, self._pending)
            return Purge.model_validate(document)
        except FileNotFoundError:
            return None
        except InputError:
            raise
        except (ValueError, AttributeError):
            raise InputError(f"{self._pending} is damaged. Delete it, and repeat the last `tollspark purge`.") from None

    def save_pending(self, purge: Purge) -> None:
        """Save a purge with its ids, so that it can be finished after a kill."""
        self.files.write(self._pending, purge.model_dump_json().encode())

    def finish(self, purge: Purge) -> None:
        """Named by its start, so that finishing it twice leaves one record."""
        purge.finished_at = datetime.now(UTC)
        content = purge.model_dump_json(indent=1, exclude={"ids", "former_ids", "hashes", "keys", "posts"})
        self.files.write(f"{self.folder}/{purge.started_at:%Y%m%dT%H%M%S.%f}Z.json", content.encode())
        self.files.delete(self._pending)

    def runs_changed_since(self, moment: float) -> set[str]:
        """The runs that lost rows to a purge which started after this time."""
        start = f"{datetime.fromtimestamp(moment, UTC):%Y%m%dT%H%M%S.%f}"
        later = [
            file for file in self.files.children(self.folder) if file.name.endswith("Z.json") and file.name > start
        ]
        removed = (name for file in later for name in json.loads(self.files.read(file.path))["removed"])
        return {name.split("/")[1] for name in removed if name.startswith("runs/")}


def keep_out(folder: str, purge: Purge) -> None:
    """Remember the purged posts, so that later jobs into the folder leave them out. It is safe to repeat."""
    for version, hashes in (1, purge.hashes), (PURGE_VERSION, purge.keys):
        if hashes:
            content = parquet_bytes(pa.table({"purged": sorted(hashes)}))
            name = hashlib.sha256(content).hexdigest()[:24]
            file_system(folder).write(f"{folder}/{_HASHES.format(version)}/part-{name}.parquet", content)


@dataclass(frozen=True)
class Purged:
    """The Parquet files, of one column `purged`, that hold the hashes of a folder's purged posts."""

    folder: str
    parts: tuple[str, ...]
    """Their paths below the folder. They are named by their content."""

    @classmethod
    def of(cls, folder: str) -> "Purged | None":
        """None if no post was ever purged from the folder."""
        files = file_system(folder)
        folder, parts = files.absolute(folder), list[str]()
        for table in files.children(f"{folder}/{PURGES}"):
            if version := re.fullmatch(r"hashes-v(\d+)", table.name):
                require_readable(int(version[1]), PURGE_VERSION, table.path)
                parts += [f"{PURGES}/{table.name}/{part.name}" for part in walk(files, table.path)]
        return cls(folder, tuple(parts)) if parts else None

    def read(self) -> tuple[list[int], list[str]]:
        """The hashes of the present version, and those of version 1."""
        files, found = file_system(self.folder), dict[bool, list]({True: [], False: []})
        for part in self.parts:
            try:
                table = pq.ParquetFile(pa.BufferReader(files.read(f"{self.folder}/{part}"))).read(use_threads=False)
            except pa.ArrowException:
                raise InputError(
                    f"{self.folder}/{part} is damaged. Restore it, or delete it and purge again."
                ) from None
            found[part.startswith(_HASHES.format(1))] += table["purged"].to_pylist()
        return found[False], found[True]


def pending_ids(folder: str) -> list[str]:
    """Posts that a purge has begun to remove from this folder, and that a job must not copy into a new run."""
    purge = Records(folder).pending()
    if purge and purge.format_version == 1:
        return purge.ids + purge.former_ids
    return sorted({post_id for _, post_id in purge.posts}) if purge else []
