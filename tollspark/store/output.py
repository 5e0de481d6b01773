"""An output folder: its runs, the index of published ones, and `LATEST`.

A run is published when it is in the index and its id is not after `LATEST`. Each step that changes this replaces one
small file, so a reader never sees half of it, and no folder is ever renamed.
"""

import io
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, time
from time import sleep

import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.errors import InputError, require_readable
from tollspark.core.schemas import LARGE_TABLES, SMALL_TABLES
from tollspark.fs.base import FileInfo
from tollspark.fs.files import file_system, is_local
from tollspark.fs.lease import Lease, Lock, maintenance_lock
from tollspark.store.run import RunFolder, parquet_bytes

INDEX_VERSION = 1
RUN_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{15}")
INDEX_SCHEMA = pa.schema(
    {
        "format_version": pa.int32(),
        "run_id": pa.string(),
        "as_of": pa.date32(),
        "published_at": pa.timestamp("us", "UTC"),
        "scale": pa.list_(pa.string()),
        "collections": pa.list_(pa.string()),
        "stale": pa.list_(pa.string()),
    }
)
# Longer than a dead holder's lock lasts.
_WAIT_SECONDS = 1800
_RENEWAL_SECONDS = 2
_RUN_FILES = {"manifest.json", "report.html", "models", *LARGE_TABLES}


def new_run_id(as_of: date | None = None) -> str:
    """Sorts by the time that the run stands for, then by when it started."""
    now = datetime.now(UTC)
    moment = now if as_of is None else min(now, datetime.combine(as_of, time.max, UTC))
    return f"{moment:%Y%m%dT%H%M%S}Z-{int(now.timestamp() * 1000):011x}{secrets.token_hex(2)}"


def start_of(run_id: str) -> float:
    """When the run really started, in seconds since 1970."""
    return int(run_id[-15:-4], 16) / 1000


def _is_ours(file: FileInfo) -> bool:
    known = _RUN_FILES.union(table.split("/")[0] for table in SMALL_TABLES)
    return file.name in known or (file.name.startswith(".") and file.name.endswith((".partial", ".crc")))


class Output:
    """The store of runs in one folder: it starts, publishes, lists and removes them."""

    def __init__(self, folder: str) -> None:
        self.files = file_system(folder)
        self.folder = self.files.absolute(folder)

    @property
    def lock(self) -> Lock:
        """Held by whatever changes or removes finished runs. A job that starts meanwhile waits for it."""
        return maintenance_lock(self.files, self.folder)

    def path(self, name: str) -> str:
        """The absolute path of a file or folder below the output folder."""
        return f"{self.folder}/{name}"

    def run(self, run_id: str) -> RunFolder:
        """The folder of the run with this id, which need not exist."""
        return RunFolder(self.path(f"runs/{run_id}"), self.files)

    def latest(self) -> str | None:
        """The run id in `LATEST`, or None before the first run is published."""
        try:
            run_id = self.files.read(self.path("LATEST")).decode(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not RUN_ID.fullmatch(run_id):
            raise InputError(f"{self.path('LATEST')} does not hold a run id. Write one from runs/ in it, or delete it.")
        return run_id

    def run_ids(self) -> list[str]:
        """The ids of all run folders, oldest first."""
        return self._ids("runs")

    def published(self) -> list[str]:
        """The ids of the published runs, oldest first, without those whose folder someone has deleted."""
        latest, indexed = self.latest() or "", self._indexed()
        return sorted({run_id for run_id in indexed if run_id <= latest}.intersection(self.run_ids()))

    def running(self) -> list[str]:
        """The ids of the runs whose lease a live process holds, oldest first."""
        return [run_id for run_id in self._leased() if self._lease(run_id).is_held()]

    def collections_of(self, run_id: str) -> list[str]:
        """The targets of a published run. A damaged index entry is written again from the manifest."""
        path = self._entry(run_id)
        try:
            (entry,) = pq.ParquetFile(io.BytesIO(self.files.read(path))).read(use_threads=False).to_pylist()
        except (ValueError, OSError):
            self._add_to_index(self.run(run_id))
            return sorted(self.run(run_id).manifest.models)
        require_readable(entry.get("format_version"), INDEX_VERSION, path)
        return entry["collections"]

    @contextmanager
    def new_run(self, as_of: date | None = None) -> Iterator[RunFolder]:
        """A folder to write a run in. It is removed if the block fails, or by the next run if this one is killed."""
        self.recover()
        run = self.run(new_run_id(as_of))
        try:
            with self._lease(run.id).held():
                self.lock.wait(_WAIT_SECONDS)  # Whoever takes the lock from here on sees this run's lease.
                yield run
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report.
                self._abandon(run.id)
            raise

    def recover(self) -> None:
        """Remove what dead runs left, and finish a publication, rollback or removal that was interrupted."""
        # Listed in this order, a run that is publishing right now is seen as running or as published.
        folders, indexed, leased, running = self.run_ids(), self._indexed(), self._leased(), self.running()
        latest = self.latest()
        # Such a store can lose LATEST in a kill. The lease of the run that was moving it is then still there.
        earlier = [one for one in indexed if one not in leased]
        if latest is None and earlier and set(leased).intersection(indexed).difference(running):
            self._point_at(latest := max(earlier))
        if latest and self.run(latest).is_whole():
            self.collections_of(latest)  # Refuses a newer release's folder before anything in it is touched.
        if latest in leased and latest not in running:
            self._advance(latest)
        elif latest and latest not in leased:
            for run_id in indexed:
                if run_id > latest and run_id not in running:
                    self.files.delete(self._entry(run_id))
        for run_id in leased:
            if run_id not in running and self.files.info(self._lease(run_id).path):
                self._abandon(run_id)
        unclaimed = [one for one in set(folders).difference(indexed, leased) if not self.run(one).is_whole()]
        if unclaimed and not is_local(self.folder):  # Some stores delete a lease for a moment, to renew it.
            sleep(_RENEWAL_SECONDS)
        for run_id in set(unclaimed).difference(self._leased() if unclaimed else ()):
            if not self.run(run_id).is_whole():
                self._delete_files(run_id)

    def publish(self, run: RunFolder) -> None:
        """`LATEST` moves last, and never backwards: a backfill joins the history without displacing a later run."""
        self.recover()
        if not (run.is_whole() and self.files.info(self._lease(run.id).path)):
            raise RuntimeError(f"{run.folder} stalled, and was cleared away as a dead run. Start the job again.")
        self.require_history(run)
        self._add_to_index(run)
        if run.id > (self.latest() or ""):
            self._point_at(run.id)
            self._advance(run.id)

    def require_history(self, run: RunFolder) -> None:
        """Refuse a new run if a rollback withdrew one that it took models and history from."""
        published = set(self.published())
        for run_id in run.manifest.earlier_runs:
            if run_id not in published and self.run(run_id).is_whole():
                raise InputError(f"Run {run_id} was withdrawn while this job was building on it. Start the job again.")

    def point_latest_at(self, run_id: str) -> None:
        """Make any whole run the latest, and withdraw those after it."""
        self.recover()
        self._add_to_index(self.run(run_id))
        self._point_at(run_id)
        self.recover()

    def remove(self, run_id: str) -> None:
        """Readers lose sight of the run before any of its files go. Files that others put in its folder stay."""
        if run_id == self.latest():
            raise InputError(f"{run_id} has just become the latest run, so it stays. Run the command again.")
        for path in (self._entry(run_id), self.run(run_id).path("manifest.json"), self._lease(run_id).path):
            self.files.delete(path)
        self._delete_files(run_id)

    def holds_files_of(self, run_id: str) -> bool:
        """Whether the run's folder still holds anything that tollspark wrote."""
        return any(map(_is_ours, self.files.children(self.run(run_id).folder)))

    def _delete_files(self, run_id: str) -> None:
        folder = self.run(run_id).folder
        children = self.files.children(folder)
        for path in [folder] if all(map(_is_ours, children)) else [one.path for one in children if _is_ours(one)]:
            self.files.delete(path)

    def _advance(self, written: str) -> None:
        """Two runs can write `LATEST` at once, the older one last. Both are indexed by then, so it can mend that."""
        while (newest := max(self._indexed(), default=written)) > written:
            self._point_at(written := newest)

    def _abandon(self, run_id: str) -> None:
        if run_id in self.published():
            self.files.delete(self._lease(run_id).path)
        else:
            self.remove(run_id)

    def _add_to_index(self, run: RunFolder) -> None:
        manifest = run.manifest
        entry = {
            "format_version": INDEX_VERSION,
            "run_id": run.id,
            "as_of": manifest.as_of or manifest.started_at.date(),
            "published_at": datetime.now(UTC),
            "scale": [str(label) for label in manifest.scale],
            "collections": sorted(manifest.models),
            "stale": sorted(manifest.alerts.failed_targets),
        }
        self.files.write(self._entry(run.id), parquet_bytes(pa.Table.from_pylist([entry], INDEX_SCHEMA)))

    def _point_at(self, run_id: str) -> None:
        self.files.write(self.path("LATEST"), f"{run_id}\n".encode())

    def _indexed(self) -> list[str]:
        return self._ids("index", ".parquet")

    def _leased(self) -> list[str]:
        return self._ids("_running", ".json")

    def _ids(self, folder: str, suffix: str = "") -> list[str]:
        names = (child.name for child in self.files.children(self.path(folder)) if child.name.endswith(suffix))
        return [run_id for name in names if RUN_ID.fullmatch(run_id := name.removesuffix(suffix))]

    def _entry(self, run_id: str) -> str:
        return self.path(f"index/{run_id}.parquet")

    def _lease(self, run_id: str) -> Lease:
        return Lease(self.files, self.path(f"_running/{run_id}.json"), self.run(run_id).folder)


def find_run(path: str) -> RunFolder:
    """The run in this folder, or this output folder's latest."""
    run = RunFolder(path)
    if run.is_whole():
        return run
    output = Output(path)
    if latest := output.latest():
        return output.run(latest)
    raise InputError(
        f"{path} holds no published run. Give the --output folder of `tollspark run`, or one of its runs/."
    )
