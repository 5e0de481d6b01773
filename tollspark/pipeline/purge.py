"""One purge over the kinds of folder that tollspark writes.

`scan` only reads, and adds what it finds to the record. `remove` can be repeated from any point.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from tollspark.analysis.mentions import rewrite_mentions
from tollspark.collect.storage import STATE, delete_partial_files, purge_collected
from tollspark.collect.storage import Folder as CollectFolder
from tollspark.core.errors import InputError
from tollspark.fs.base import FileSystem
from tollspark.fs.files import file_system, file_systems
from tollspark.fs.lease import MAINTENANCE, maintenance_lock
from tollspark.inputs.ids import is_short
from tollspark.inputs.paths import read_manifest
from tollspark.inputs.purged import PurgedPosts, plain_id
from tollspark.pipeline.purge_cache import cached_sources, clear, entries
from tollspark.pipeline.purge_search import Matches, PostMatcher, Search, all_files
from tollspark.report.page import write_report
from tollspark.store.answers import StoredAnswers
from tollspark.store.labels import StoredLabels
from tollspark.store.output import Output, start_of
from tollspark.store.purges import Learner, Purge, Purged, Records, keep_out
from tollspark.store.run import RunFolder

# These are written again from their scores.
_MENTIONS = re.compile(r"/runs/[^/]+/mentions/[^/]+$")
_CACHED_SOURCES = re.compile(r"/v\d+/sources-[0-9a-f]{24}-[0-9a-f]{8}/")


def affected_models(
    runs: Sequence[RunFolder], scored: Mapping[str, set[str]], sources: Mapping[str, bool]
) -> Iterator[Learner]:
    """Yield the models that learned from a purged post.

    `scored` gives each run's targets that hold one, and `sources` whether a set of sources does.
    """
    kept = {run.id for run in runs}
    for run in runs:
        manifest = run.manifest
        if sources.get(_sources_of(run)):
            yield Learner(model_id=manifest.fallback.model_id, collection=None, role="source")
            for name, entry in manifest.models.items():
                if name not in manifest.alerts.failed_targets:
                    yield Learner(model_id=entry.model_id, collection=name, role="source")
        for name in sorted(scored.get(run.id, set()) & manifest.models.keys()):
            entry = manifest.models[name]
            # Where the run that adapted a model is gone, a later run's posts are the best evidence of what it saw.
            if entry.basis and (entry.since == run.id or entry.since not in kept):
                yield Learner(model_id=entry.model_id, collection=name, role="target")


def unchecked_runs(runs: Sequence[RunFolder], sources: Mapping[str, bool]) -> list[str]:
    """List the runs whose sources are not among the checked `sources`, because they are no longer cached."""
    return [run.id for run in runs if _sources_of(run) and _sources_of(run) not in sources]


def _sources_of(run: RunFolder) -> str:
    record = run.manifest.inputs.get("sources")
    return record.fingerprint if record else ""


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

    def earlier_keys(self) -> list[int]:
        """Give the hashes that earlier purges left."""
        return earlier.read()[0] if (earlier := Purged.of(self.path)) else []

    def _parts(self, folders: list[str]) -> dict[str, FileSystem]:
        found = (file.path for folder in folders for file in all_files(self.files, folder))
        return {path: self.files for path in found if path.endswith(".parquet") and not _MENTIONS.search(path)}

    def _search(self, purge: Purge, search: Search) -> dict[str, Matches]:
        """By file. Those below this folder are named from there, and recorded."""
        found = search.matches(PurgedPosts.of(self.earlier_keys()))
        found = {path.removeprefix(f"{self.path}/"): one for path, one in found.items()}
        purge.removed = {
            name: one.n_rows for name, one in found.items() if not _CACHED_SOURCES.search(name)
        } | purge.removed
        return found

    def _rewrite(self, purge: Purge, folders: list[str]) -> None:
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
        keep_out(self.path, purge)
        self._rewrite(purge, self._tables)


class CacheFolder(Folder):
    """A cache folder that lies outside any output folder."""

    kind = "cache"

    def remove(self, purge: Purge) -> None:
        """Empty the cache. Without an output folder's runs, the posts cannot be told by their other names."""
        purge.cache_entries += clear(self.path)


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
        """Give the tables of every run, the stored labels and answers, and the sources that are cached."""
        self._output.recover()
        sources = file_systems(path for own in self._sources(purge).values() for path in own)
        return self._parts(self._table_folders()) | sources

    def scan(self, purge: Purge, search: Search) -> None:
        """Record which of those hold the posts, and which models learned from them."""
        runs, scored, by_file = self._whole_runs(), defaultdict[str, set[str]](set), self._search(purge, search)
        sources = {
            key: any(path.removeprefix(f"{self.path}/") in by_file for path in paths)
            for key, paths in self._sources(purge).items()
        }
        for name, found in by_file.items():
            if _CACHED_SOURCES.search(name):
                continue
            folder, run_id = name.removesuffix(".parquet").split("/")[:2]
            # A stored label reaches every later model, also when its post is in none of those runs.
            later = (run.id for run in runs if start_of(run.id) >= start_of(run_id))
            for one in [run_id] if folder == "runs" else later:
                scored[one] |= found.collections
        if self.records.pending() is None:  # Afterwards, the cache may be gone.
            purge.unchecked_runs = unchecked_runs(runs, sources)
        purge.models = list(
            {repr(one): one for one in [*purge.models, *affected_models(runs, scored, sources)]}.values()
        )

    def remove(self, purge: Purge) -> None:
        """Write those files and their runs' reports again without the posts, and clear the caches of them."""
        run_ids = {name.split("/")[1] for name in purge.removed if name.startswith("runs/")}
        changed = [self._output.run(run_id) for run_id in sorted(run_ids)]
        for run in changed:
            self.files.delete(run.path("report.html"))
        before = self._purges()
        keep_out(self.path, purge)
        for folder in self._caches(purge):
            purge.cache_entries += clear(folder, PostMatcher(purge), before, self._purges())
        self._rewrite(purge, self._table_folders())
        for run in filter(RunFolder.is_whole, changed):
            for path in (path for path in run.parts("scores") if path.removeprefix(f"{self.path}/") in purge.removed):
                rewrite_mentions(run, path)
            write_report(run, run.manifest)

    def _purges(self) -> Sequence[str]:
        return purged.parts if (purged := Purged.of(self.path)) else ()

    def _sources(self, purge: Purge) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        for key, paths in (pair for folder in self._caches(purge) for pair in cached_sources(folder).items()):
            found[key] += paths
        return found

    def _whole_runs(self) -> list[RunFolder]:
        return [run for run in map(self._output.run, self._output.run_ids()) if run.is_whole()]

    def _table_folders(self) -> list[str]:
        runs = [self._output.run(run_id).folder for run_id in self._output.run_ids()]
        return [*runs, StoredLabels(self._output).folder, StoredAnswers(self._output).folder]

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
    if any(entries(path)) or (names and names <= {"v1", "_purges", MAINTENANCE}):
        return CacheFolder(path)
    problem = "does not exist" if files.info(path) is None else "is not a folder that tollspark wrote"
    raise InputError(
        f"{path} {problem}. Give the whole --output folder of `run`, `score`, `ingest` or `collect`, or a cache. "
        "Your own files are never changed."
    )


def purge_folders(
    paths: Sequence[str], ids: set[str], collections: Sequence[str] = (), run_id: str | None = None
) -> Iterator[tuple[Folder, Purge]]:
    """Purge each folder, and yield its record once it is done. An interrupted purge is finished and yielded first.

    With `collections` or a `run_id`, the ids are looked up only there.
    """
    folders = list({folder.path: folder for folder in map(open_folder, paths)}.values())
    # Collected pages tell which other posts are retweets or edits of these, and caches which models learned from them.
    folders.sort(key=lambda folder: isinstance(folder, CacheFolder) - isinstance(folder, CollectedFolder))
    given = Purge(n_ids=len(ids), ids=sorted(ids), collections=list(collections), run_id=run_id)
    with ExitStack() as locks:
        for folder in folders:  # All before any changes, so that a refusal changes nothing.
            locks.enter_context(folder.lock.held())
            folder.require_idle()
        if doubtful := [one for one in ids if is_short(plain_id(one))]:
            trial = given.model_copy(update={"ids": doubtful})
            tables = {path: files for one in folders for path, files in one.tables(trial).items()}
            Search(trial, tables).require_one_post_each(
                PurgedPosts.of(key for one in folders for key in one.earlier_keys())
            )
        for folder in folders:
            pending = folder.records.pending()
            if pending:
                yield folder, _execute(folder, pending)
            if ids and not (pending and ids.issubset(pending.ids) and pending.collections == given.collections):
                yield (
                    folder,
                    _execute(
                        folder, Purge(**given.model_dump(include={"n_ids", "collections", "run_id"}), ids=sorted(ids))
                    ),
                )
            ids = ids and ids | folder.related_ids()


def _execute(folder: Folder, purge: Purge) -> Purge:
    """The record is saved before anything goes, since what goes is the evidence for it."""
    folder.scan(purge, Search(purge, folder.tables(purge)))
    folder.records.save_pending(purge)
    folder.remove(purge)
    folder.lock.confirm()
    folder.records.finish(purge)
    return purge
