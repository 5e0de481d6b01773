"""The records that `tollspark purge` keeps in each folder. While one is pending, it holds the ids."""

import json
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from tollspark.core.errors import InputError, require_readable
from tollspark.fs.files import file_system
from tollspark.fs.lease import Lease

PURGE_VERSION = 1
RECORDS = "_purges"


class Learner(BaseModel):
    """A model that learned from a purged post."""

    model_id: str
    collection: str | None
    """None for the pooled model."""
    role: str
    """`source` or `target`: what the post was to it."""


class Purge(BaseModel):
    """The record of one purge in one folder. The ids are left out once it is finished."""

    format_version: int = PURGE_VERSION
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    n_ids: int
    ids: list[str] = []
    former_ids: list[str] = []
    """What earlier runs called these posts. Other posts may have had the same id, so these match only an `id`."""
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
        self.files, self.folder = file_system(folder), f"{folder}/{RECORDS}"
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
        content = purge.model_dump_json(indent=1, exclude={"ids", "former_ids"})
        self.files.write(f"{self.folder}/{purge.started_at:%Y%m%dT%H%M%S.%f}Z.json", content.encode())
        self.files.delete(self._pending)


def pending_ids(folder: str) -> list[str]:
    """Posts that a purge has begun to remove from this folder, and that a job must not copy into a new run."""
    purge = Records(folder).pending()
    return purge.ids + purge.former_ids if purge else []
