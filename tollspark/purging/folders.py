"""The kinds of folder that tollspark writes, and how each is purged.

`scan` only reads, and adds what it finds to the record. `remove` can be repeated from any point.
"""

from collections import defaultdict

from tollspark.collect.purge import delete_partial_files, purge_collected
from tollspark.collect.storage import STATE
from tollspark.collect.storage import Folder as CollectFolder
from tollspark.core.errors import InputError
from tollspark.fs.files import FileSystem, file_system
from tollspark.fs.lease import MAINTENANCE, maintenance_lock
from tollspark.inputs.paths import read_manifest
from tollspark.inputs.purged import PurgedPosts
from tollspark.labelling.stored import StoredLabels
from tollspark.purging import caches
from tollspark.purging.models import affected_models, unchecked_runs
from tollspark.purging.search import Search
from tollspark.purging.tables import Matches, PostMatcher, all_files
from tollspark.report.page import write_report
from tollspark.store.output import Output, start_of
from tollspark.store.purges import Purge, Purged, Records, keep_out
from tollspark.store.run import RunFolder


class Folder:
    """A folder to purge, with its records of purges. Each kind of folder is a subclass."""

    kind: str

    def __init__(self, path: str) -> None:
        self.files = file_system(path)
        self.path = self.files.absolute(path)
        self.records = Records(self.path)
        self.lock = maintenance_lock(self.files, self.path)

    def require_idle(self) -> None:
        """Refuse while a job may be writing. Call it with the lock held, which keeps later jobs out."""

    def tables(self, purge: Purge) -> dict[str, FileSystem]:
        """Give the Parquet files that may hold posts, by path."""
        return {}

    def scan(self, purge: Purge, search: Search) -> None:
        """Add what is about to go to the record."""

    def remove(self, purge: Purge) -> None:
        """Remove the posts that the record names. It is safe to repeat after an interruption."""
        raise NotImplementedError

    def related_ids(self) -> set[str]:
        """Give the ids of other posts that must go from the other folders too."""
        return set()

    def _parts(self, folders: list[str]) -> dict[str, FileSystem]:
        found = (file.path for folder in folders for file in all_files(self.files, folder))
        return {path: self.files for path in found if path.endswith(".parquet")}

    def _search(self, purge: Purge, search: Search) -> dict[str, Matches]:
        """By file. Those below this folder are named from there, and recorded."""
        earlier = Purged.of(self.path)
        found = search.matches(PurgedPosts.of(earlier.read()[0] if earlier else ()))
        found = {path.removeprefix(f"{self.path}/"): one for path, one in found.items()}
        purge.removed = {
            name: one.n_rows for name, one in found.items() if not caches.sources_key(name)
        } | purge.removed
        return found

    def _rewrite(self, purge: Purge, folders: list[str]) -> None:
        keep_out(self.path, purge)
        delete_partial_files(self.files, (file for folder in folders for file in all_files(self.files, folder)))
        matcher = PostMatcher(purge)
        for name in sorted(purge.removed, reverse=True):  # The newest run first: it is the one in use.
            if self.files.info(path := f"{self.path}/{name}") and matcher.find(self.files, path).n_rows:
                matcher.remove(self.files, path)


class CollectedFolder(Folder):
    """The output folder of `collect`."""

    kind = "collected"

    def remove(self, purge: Purge) -> None:
        """Remove the posts, their other versions and their retweets, and never store them again."""
        purge.removed = {"pages": purge_collected(self.path, set(purge.ids))}

    def related_ids(self) -> set[str]:
        """Give every id that this folder has purged, which includes retweets and other versions."""
        return CollectFolder(self.path).purged


class IngestFolder(Folder):
    """The output folder of `ingest`."""

    kind = "ingested"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        # Beside the posts that they are about, so that the next ingest replaces both.
        self.records = Records(f"{self.path}/posts")
        self._tables = [f"{self.path}/posts", f"{self.path}/rejects"]

    def require_idle(self) -> None:
        """Refuse while an ingest into the folder is unfinished."""
        if self.files.info(f"{self.path}/_unfinished_ingest"):
            raise InputError(f"An ingest into {self.path} is running, or was killed. Let it end or repeat it first.")

    def tables(self, purge: Purge) -> dict[str, FileSystem]:
        """Give the parts of the posts and the rejects."""
        return self._parts(self._tables)

    def scan(self, purge: Purge, search: Search) -> None:
        """Record which of those hold the posts."""
        self._search(purge, search)

    def remove(self, purge: Purge) -> None:
        """Write those files again without the posts."""
        self._rewrite(purge, self._tables)


class CacheFolder(Folder):
    """A cache folder that lies outside any output folder."""

    kind = "cache"

    def scan(self, purge: Purge, search: Search) -> None:
        """Record the number of entries, unless an interrupted purge already has."""
        purge.cache_entries = purge.cache_entries or len(list(caches.entries(self.path)))

    def remove(self, purge: Purge) -> None:
        """Empty the cache, since its texts cannot be told apart by id."""
        caches.empty(self.path)


class RunsFolder(Folder):
    """The output folder of `run` or `score`, with the caches that its runs used."""

    kind = "runs"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._output = Output(path)

    def require_idle(self) -> None:
        """Refuse while a run is writing in the folder."""
        if running := self._output.running():
            raise InputError(f"Run {running[0]} is writing in {self.path}. Purge again when it has ended.")

    def tables(self, purge: Purge) -> dict[str, FileSystem]:
        """Give the tables of every run, the stored labels, and the sources that are cached."""
        self._output.recover()
        sources = (caches.source_parts(folder) for folder in self._caches(purge))
        return self._parts(self._table_folders()) | {path: files for parts in sources for path, files in parts.items()}

    def scan(self, purge: Purge, search: Search) -> None:
        """Record which of those hold the posts, and which models learned from them."""
        runs, folders, scored = self._whole_runs(), self._caches(purge), defaultdict[str, set[str]](set)
        sources = {caches.sources_key(path): False for folder in folders for path in caches.source_parts(folder)}
        for name, found in self._search(purge, search).items():
            if key := caches.sources_key(name):
                sources[key] = True
                continue
            folder, run_id = name.removesuffix(".parquet").split("/")[:2]
            # A stored label reaches every later model, also when its post is in none of those runs.
            later = (run.id for run in runs if start_of(run.id) >= start_of(run_id))
            for one in [run_id] if folder == "runs" else later:
                scored[one] |= found.collections
        if self.records.pending() is None:  # Afterwards, the cache may be gone.
            purge.cache_entries = sum(len(list(caches.entries(folder))) for folder in folders)
            purge.unchecked_runs = unchecked_runs(runs, sources)
        purge.models = list(
            {repr(one): one for one in [*purge.models, *affected_models(runs, scored, sources)]}.values()
        )

    def remove(self, purge: Purge) -> None:
        """Write those files and their runs' reports again without the posts, and empty the caches."""
        run_ids = {name.split("/")[1] for name in purge.removed if name.startswith("runs/")}
        changed = [self._output.run(run_id) for run_id in sorted(run_ids)]
        for run in changed:
            self.files.delete(run.path("report.html"))
        for folder in self._caches(purge):
            caches.empty(folder)
        self._rewrite(purge, self._table_folders())
        for run in filter(RunFolder.is_whole, changed):
            write_report(run, run.manifest)

    def _whole_runs(self) -> list[RunFolder]:
        return [run for run in map(self._output.run, self._output.run_ids()) if run.is_whole()]

    def _table_folders(self) -> list[str]:
        runs = [self._output.run(run_id).folder for run_id in self._output.run_ids()]
        return [*runs, StoredLabels(self._output).folder]

    def _caches(self, purge: Purge) -> list[str]:
        elsewhere = sorted({cache for run in self._whole_runs() if (cache := run.manifest.cache)})
        missing = [folder for folder in elsewhere if file_system(folder).info(folder) is None]
        notes = [f"The cache {folder} was not found. If it still exists, purge it too." for folder in missing]
        purge.notes = list(dict.fromkeys(purge.notes + notes))
        return list({file_system(one).absolute(one): 0 for one in [self.path, self._output.path("cache"), *elsewhere]})


def open_folder(path: str) -> Folder:
    """Tell from its contents which kind of folder this is. One that tollspark did not write raises InputError."""
    files = file_system(path)
    children = files.children(path)
    names = {child.name for child in children}
    if read_manifest(files, path) or "_unfinished_ingest" in names:
        return IngestFolder(path)
    if Output(path).run_ids() or names & {"_running", "LATEST"}:
        return RunsFolder(path)
    if "_purged.json" in names or any(child.is_folder and files.info(f"{child.path}/{STATE}") for child in children):
        return CollectedFolder(path)
    if any(caches.entries(path)) or (names and names <= {"v1", "_purges", MAINTENANCE}):
        return CacheFolder(path)
    problem = "does not exist" if files.info(path) is None else "is not a folder that tollspark wrote"
    raise InputError(
        f"{path} {problem}. Give the whole --output folder of `run`, `score`, `ingest` or `collect`, or a cache. "
        "Your own files are never changed."
    )
