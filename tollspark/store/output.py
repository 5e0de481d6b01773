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

import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.errors import InputError, require_readable
from tollspark.store.claims import claimed, is_live
from tollspark.store.files import file_system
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


def new_run_id(as_of: date | None = None) -> str:
    """Sorts by the time that the run stands for, then by when it started."""
    now = datetime.now(UTC)
    moment = now if as_of is None else min(now, datetime.combine(as_of, time.max, UTC))
    return f"{moment:%Y%m%dT%H%M%S}Z-{int(now.timestamp() * 1000):011x}{secrets.token_hex(2)}"


class Output:
    def __init__(self, folder: str) -> None:
        self.files = file_system(folder)
        self.folder = self.files.absolute(folder)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path(f"runs/{run_id}"), self.files)

    def latest(self) -> str | None:
        try:
            run_id = self.files.read(self.path("LATEST")).decode(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not RUN_ID.fullmatch(run_id):
            raise InputError(f"{self.path('LATEST')} does not hold a run id. Write one from runs/ in it, or delete it.")
        return run_id

    def run_ids(self) -> list[str]:
        """Of every run folder, oldest first."""
        return self._ids("runs")

    def published(self) -> list[str]:
        latest = self.latest() or ""
        return [run_id for run_id in self._ids("index") if run_id <= latest]

    def running(self) -> list[str]:
        return [run_id for run_id in self._ids("_running") if is_live(self.files, self._claim(run_id))]

    def collections_of(self, run_id: str) -> list[str]:
        path = self._entry(run_id)
        (entry,) = pq.read_table(io.BytesIO(self.files.read(path))).to_pylist()
        require_readable(entry["format_version"], INDEX_VERSION, path)
        return entry["collections"]

    @contextmanager
    def new_run(self, as_of: date | None = None) -> Iterator[RunFolder]:
        """A folder to write a run in. It is removed if the block fails, or by the next run if this one is killed."""
        self.recover()
        run = self.run(new_run_id(as_of))
        try:
            with claimed(self.files, self._claim(run.id)):
                yield run
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report.
                self._abandon(run.id)
            raise

    def recover(self) -> None:
        """Remove what dead runs left, and finish a rollback that was interrupted."""
        # Listed in this order, a run that is publishing right now is seen as running or as published.
        indexed, claims, running = self._ids("index"), self._ids("_running"), self.running()
        latest = self.latest()
        for run_id in claims:
            if run_id not in running and self.files.info(self._claim(run_id)):
                self._abandon(run_id)
        for run_id in indexed:
            if latest and run_id > latest and run_id not in running:
                self.files.delete(self._entry(run_id))

    def publish(self, run: RunFolder) -> None:
        """`LATEST` moves last, and never backwards: a backfill joins the history without displacing a later run."""
        if not run.is_whole():
            raise RuntimeError(f"{run.folder} was removed while it was being written.")
        self._add_to_index(run)
        if run.id > (self.latest() or ""):
            self._point_at(run.id)

    def point_latest_at(self, run_id: str) -> None:
        """Make any whole run the latest, and withdraw those after it."""
        self.recover()
        self._add_to_index(self.run(run_id))
        self._point_at(run_id)
        self.recover()

    def remove(self, run_id: str) -> None:
        """Readers lose sight of the run before any of its files go."""
        self.files.delete(self._entry(run_id))
        self.files.delete(self.run(run_id).path("manifest.json"))
        self.files.delete(self.run(run_id).folder)

    def _abandon(self, run_id: str) -> None:
        if run_id not in self.published():
            self.remove(run_id)
        self.files.delete(self._claim(run_id))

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

    def _ids(self, folder: str) -> list[str]:
        names = (child.name.partition(".")[0] for child in self.files.children(self.path(folder)))
        return [name for name in names if RUN_ID.fullmatch(name)]

    def _entry(self, run_id: str) -> str:
        return self.path(f"index/{run_id}.parquet")

    def _claim(self, run_id: str) -> str:
        return self.path(f"_running/{run_id}.json")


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
