"""The runs of an output folder: their states, going back to one, and which of them retention lets go."""

import time
from collections.abc import Mapping

from tollspark.core.errors import InputError
from tollspark.store.output import Output, start_of
from tollspark.store.sql_views import kept_types, write_views

LATEST, PUBLISHED, HELD_BACK, WITHDRAWN = "latest", "published", "held back", "withdrawn"
RUNNING, UNFINISHED = "running", "unfinished"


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
