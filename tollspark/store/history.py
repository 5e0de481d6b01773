"""The runs of an output folder: their states, going back to one, and what retention lets go of them and the cache."""

import re
import time
from collections.abc import Collection, Iterable, Mapping

from tollspark.core.errors import InputError
from tollspark.fs.base import FileInfo, FileSystem
from tollspark.fs.lease import MAINTENANCE
from tollspark.store.cache import Cache
from tollspark.store.output import Output, start_of
from tollspark.store.run import RunFolder
from tollspark.store.sql_views import kept_types, write_views

LATEST, PUBLISHED, HELD_BACK, WITHDRAWN = "latest", "published", "held back", "withdrawn"
RUNNING, UNFINISHED = "running", "unfinished"

_POSTS = re.compile(r"(sources|targets)-[0-9a-f]{24}-[0-9a-f]{8}")
_ENTRY = re.compile(rf"[a-z]+-[0-9a-f]{{24}}\.npz|\.[0-9a-f]{{32}}\.partial|{_POSTS.pattern}")
_WEIGHTS = re.compile(r"(tuned-[0-9a-f]+)\.safetensors")
_LEFTOVER = re.compile(r"\.[0-9a-f]{32}\.partial|_(scratch|probe)-[0-9a-f]{12}")


def open_output(folder: str) -> Output:
    """An existing output folder. Raises InputError if it holds no runs."""
    output = Output(folder)
    if not output.run_ids():
        raise InputError(f"{folder} holds no runs. Give the --output folder of `tollspark run`.")
    return output


def states(output: Output) -> dict[str, str]:
    """The state of each run, such as `latest` or `held back`, by run id and oldest first."""
    # Listed in this order, a run that ends meanwhile is seen as running or in its final state.
    run_ids, running, published, latest = output.run_ids(), output.running(), set(output.published()), output.latest()

    def state(run_id: str) -> str:
        if run_id in running:
            return RUNNING
        if not (run := output.run(run_id)).is_whole():
            return UNFINISHED
        if run_id in published or run_id == latest:
            return LATEST if run_id == latest else PUBLISHED
        return HELD_BACK if run.manifest.alerts.gates_failed else WITHDRAWN

    found = {run_id: state(run_id) for run_id in sorted({*run_ids, *running})}
    return {run_id: one for run_id, one in found.items() if one != UNFINISHED or output.holds_files_of(run_id)}


def roll_back(output: Output, run_id: str | None = None) -> tuple[str, list[str]]:
    """Make a run the latest, by default the one before it. Returns its id, and the runs that this withdraws."""
    with output.lock.held():
        return _roll_back(output, run_id)


def _roll_back(output: Output, run_id: str | None) -> tuple[str, list[str]]:
    output.recover()
    published = [one for one in output.published() if output.run(one).is_whole()]
    if run_id is None:
        latest = output.latest() or ""
        if not (earlier := [one for one in published if one < latest]):
            raise InputError(f"{output.folder} has no earlier published run. Name a run with --to; see `runs list`.")
        run_id = earlier[-1]
    if run_id not in output.run_ids():
        raise InputError(f"{output.folder} has no run {run_id}. `tollspark runs list` shows the ids.")
    if run_id in output.running():
        raise InputError(f"Run {run_id} is still running. Wait for it to end, or choose another run.")
    run = output.run(run_id)
    if run.manifest and not run.parts("scores"):
        raise InputError(f"{run.path('scores')} is missing. Restore it, or choose another run.")
    # A held-back run wrote no views, and an earlier one may have another scale or other columns.
    write_views(output, run, kept_types(run))
    output.point_latest_at(run_id)
    return run_id, [one for one in published if one > run_id]


def expired(run_states: Mapping[str, str], keep_runs: int, keep_days: float) -> list[str]:
    """Whole runs that come before the newest `keep_runs` published ones, and started over `keep_days` ago."""
    published = [run_id for run_id, state in run_states.items() if state in (LATEST, PUBLISHED)]
    if len(published) < keep_runs:
        return []
    return [
        run_id
        for run_id, state in run_states.items()
        if state in (PUBLISHED, HELD_BACK, WITHDRAWN)
        and run_id < published[-keep_runs]
        and start_of(run_id) <= time.time() - keep_days * 86_400
    ]


def drop_unused_posts(cache: Cache, before: float, sources_too: bool) -> None:
    """Each night's ingested posts are as large as its input, so the earlier nights' go at once."""
    for child in cache.files.children(cache.folder):
        found = _POSTS.fullmatch(child.name)
        if (
            found
            and child.name not in cache.used
            and (sources_too or found[1] == "targets")
            and _last_written(cache.files, child) < before
        ):
            cache.files.delete(child.path)


def unused_entries(cache: Cache, keep: Collection[str] = (), before: float = float("inf")) -> list[FileInfo]:
    """Every entry that is not named in `keep` and was written before a time."""
    return [
        child
        for child in cache.files.children(cache.folder)
        if _ENTRY.fullmatch(child.name) and child.name not in keep and _last_written(cache.files, child) < before
    ]


def unused_weights(output: Output, runs: Iterable[RunFolder]) -> list[FileInfo]:
    """The shared copies of tuned weights that none of these runs refers to."""
    used = {entry.tuned_id for run in runs for entry in (*run.manifest.models.values(), run.manifest.fallback)}
    named = ((file, _WEIGHTS.fullmatch(file.name)) for file in output.files.children(output.path("models")))
    return [file for file, found in named if found and found[1] not in used]


def leftovers(output: Output, before: float) -> list[FileInfo]:
    """Temporary files of commands that were killed."""
    return [
        child
        for folder in (
            output.folder,
            *map(output.path, ("index", "views", "models", "_running", MAINTENANCE, "stored_labels")),
        )
        for child in output.files.children(folder)
        if _LEFTOVER.fullmatch(child.name) and _last_written(output.files, child) < before
    ]


def _last_written(files: FileSystem, entry: FileInfo) -> float:
    """A folder is as old as its newest file. Its own time is always now on S3A, and 1970 on other object stores."""
    children = files.children(entry.path) if entry.is_folder else []
    return max((_last_written(files, child) for child in children), default=entry.modified)
