"""Freeing the space of old runs, without losing a post unnoticed."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from tollspark.config import Config
from tollspark.session import spark_session
from tollspark.store import history
from tollspark.store.cache import Cache
from tollspark.store.housekeeping import leftovers, unused_entries, unused_weights
from tollspark.store.output import Output, start_of

_LEFTOVER_SECONDS = 86_400


@dataclass(frozen=True)
class Pruning:
    """What pruning removed, or in a dry run would remove."""

    removed: dict[str, int]
    """Runs, each with the number of posts that go with it."""
    spared: dict[str, int]
    """Expired runs that stay, each with the number of posts that would have been lost."""
    cache_entries: int | None
    """None where a job is running. Nothing is removed then, since it may read any run and any entry."""


def prune(output: Output, config: Config, drop_posts: bool = False, dry_run: bool = False) -> Pruning:
    """Removes expired runs and unused cache entries. A run with the last copy of a post needs `drop_posts`."""
    with nullcontext() if dry_run else output.lock.held():
        if output.running():
            return Pruning({}, {}, None)
        return _prune(output, config, drop_posts, dry_run)


def _prune(output: Output, config: Config, drop_posts: bool, dry_run: bool) -> Pruning:
    if not dry_run:
        output.recover()
    states, latest = history.states(output), output.latest()
    whole = {
        run_id: output.run(run_id) for run_id in states if states[run_id] not in (history.RUNNING, history.UNFINISHED)
    }
    # Reading every manifest first refuses a newer release's run before anything is removed.
    used = {run_id: run.manifest.cache_entries for run_id, run in whole.items()}
    expired = history.expired(states, config.retention.keep_runs, config.retention.keep_days)
    held = last_copies(output, {run_id: states[run_id] for run_id in whole}) if expired else {}
    spared = {run_id: held[run_id] for run_id in expired if run_id in held and not drop_posts}
    removed = {run_id: held.get(run_id, 0) for run_id in expired if run_id not in spared}
    if not dry_run:
        for run_id in removed:
            output.remove(run_id)
        weights = unused_weights(output, (run for run_id, run in whole.items() if run_id not in removed))
        for file in (*weights, *leftovers(output, time.time() - _LEFTOVER_SECONDS)):
            output.files.delete(file.path)

    cache = Cache(config.run.cache or output.path("cache"))
    needed = {name for run_id, names in used.items() if run_id not in expired for name in names}
    # What is newer than the latest run is the work of one that died, and the next start resumes from it.
    unused = unused_entries(cache, needed, start_of(latest) if latest else 0)
    for file in [] if dry_run else unused:
        cache.files.delete(file.path)
    return Pruning(removed, spared, len(unused))


def last_copies(output: Output, states: Mapping[str, str]) -> dict[str, int]:
    """For each run, how many posts rely on it: those whose current row it has, or that were never published."""
    spark = spark_session()
    from pyspark.sql import functions as F

    from tollspark.execution.tables import read_table

    published = [run_id for run_id, state in states.items() if state in (history.LATEST, history.PUBLISHED)]
    tables = [run.path("scores") for run in map(output.run, states) if output.files.info(run.path("scores"))]
    scores = read_table(spark, *tables, schema="run_id string, collection string, id string")
    standing = F.struct(F.col("run_id").isin(published).alias("published"), "run_id")
    keepers = scores.groupBy("collection", "id").agg(F.max(standing)["run_id"].alias("run_id"))
    return dict(map(tuple, keepers.groupBy("run_id").count().collect()))
