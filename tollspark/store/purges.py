"""The records that `tollspark purge` keeps in each folder. While one is pending, it holds the ids."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from tollspark.core.errors import InputError, require_readable
from tollspark.core.folders import PURGES
from tollspark.core.schemas import ID_ENDINGS
from tollspark.fs.files import file_system, walk
from tollspark.fs.lease import Lease
from tollspark.store.run import parquet_bytes

PURGE_VERSION = 1
_HASHES = f"{PURGES}/hashes-v{PURGE_VERSION}"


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
    former_ids: list[str] = []
    """What earlier runs called these posts. Other posts may have had the same id, so these match only an `id`."""
    hashes: list[str] = []
    """The `post_hash` of each post that was found."""
    removed: dict[str, int] = {}
    """Rows by file, below the folder."""
    cache_entries: int = 0
    models: list[Learner] = []
    unchecked_runs: list[str] = []
    """Their sources are no longer cached, so it is unknown whether those held a purged post."""
    notes: list[str] = []


class Records:
    """A folder's purge records, and the lease that keeps a second purge out."""

    def __init__(self, folder: str) -> None:
        self.files, self.folder = file_system(folder), f"{folder}/{PURGES}"
        self.lease = Lease(self.files, f"{self.folder}/running.json", folder)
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
        content = purge.model_dump_json(indent=1, exclude={"ids", "former_ids", "hashes"})
        self.files.write(f"{self.folder}/{purge.started_at:%Y%m%dT%H%M%S.%f}Z.json", content.encode())
        self.files.delete(self._pending)


def post_hash(collection: str, post_id: str, text_key: int) -> str:
    """What a folder remembers of a purged post. A later post with the same id and another text has another hash."""
    return hashlib.sha256(f"{collection}\x1f{re.sub(ID_ENDINGS, '', post_id)}\x1f{text_key}".encode()).hexdigest()[:20]


def keep_out(folder: str, hashes: Collection[str]) -> None:
    """Remember these posts, so that later jobs into the folder leave them out. It is safe to repeat."""
    if hashes:
        content = parquet_bytes(pa.table({"purged": sorted(hashes)}))
        name = hashlib.sha256(content).hexdigest()[:24]
        file_system(folder).write(f"{folder}/{_HASHES}/part-{name}.parquet", content)


@dataclass(frozen=True)
class Purged:
    """The Parquet table, of one column `purged`, that holds the hashes of a folder's purged posts."""

    table: str
    parts: tuple[str, ...]
    """Named by their content."""

    @classmethod
    def of(cls, folder: str) -> "Purged | None":
        """None if no post was ever purged from the folder."""
        files = file_system(folder)
        parts = walk(files, table := f"{files.absolute(folder)}/{_HASHES}")
        return cls(table, tuple(part.name for part in parts)) if parts else None


def pending_ids(folder: str) -> list[str]:
    """Posts that a purge has begun to remove from this folder, and that a job must not copy into a new run."""
    purge = Records(folder).pending()
    return purge.ids + purge.former_ids if purge else []
