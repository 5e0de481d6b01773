"""Freeing the space of old runs, without losing a post unnoticed."""

import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from tollspark.config import Config
from tollspark.core.errors import is_full_disk
from tollspark.session import spark_session
from tollspark.store import history
from tollspark.store.cache import Cache
from tollspark.store.history import leftovers, unused_entries, unused_weights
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
    removed, n_entries = dict[str, int](), 0

    def attempt() -> Pruning:
        with nullcontext() if dry_run else output.lock.held():
            if output.running():
                return Pruning(removed, {}, None)
            done = _prune(output, config, drop_posts, dry_run)
        return Pruning(removed | done.removed, done.spared, n_entries + (done.cache_entries or 0))

    # The lock itself takes space, so these go without it, and look for other processes before each removal.
    for make_room in () if dry_run else (_empty_own_cache, _remove_one_run, _empty_moved_cache):
        with _unless_the_disk_is_full():
            return attempt()
        with _unless_the_disk_is_full():
            freed = make_room(output, config, drop_posts)
            removed, n_entries = removed | freed.removed, n_entries + (freed.cache_entries or 0)
    return attempt()


@contextmanager
def _unless_the_disk_is_full() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_full_disk(error):
            raise


def _is_idle(output: Output) -> bool:
    return not output.running() and not output.lock.is_held()


def _empty(cache: Cache, output: Output) -> Pruning:
    """A cache only saves time: the runs hold their own models and posts."""
    n_entries = 0
    for entry in itertools.takewhile(lambda _: _is_idle(output), unused_entries(cache)):
        cache.files.delete(entry.path)
        n_entries += 1
    return Pruning({}, {}, n_entries)


def _empty_own_cache(output: Output, _config: Config, _drop_posts: bool) -> Pruning:
    return _empty(Cache(output.path("cache")), output)


def _remove_one_run(output: Output, config: Config, drop_posts: bool) -> Pruning:
    """What a dead job left, and the oldest run that pruning would remove anyway."""
    if _is_idle(output):
        output.recover()
    before = history.states(output)
    oldest = dict(itertools.islice(prune(output, config, drop_posts, dry_run=True).removed.items(), 1))
    if not _is_idle(output) or history.states(output) != before:
        return Pruning({}, {}, 0)
    for run_id in oldest:
        output.remove(run_id)
    return Pruning(oldest, {}, 0)


def _empty_moved_cache(output: Output, config: Config, _drop_posts: bool) -> Pruning:
    """The last resort, since it may lie on another disk, or serve other outputs too."""
    folder = config.run.cache or ((latest := output.latest()) and output.run(latest).manifest.cache)
    return _empty(Cache(folder), output) if folder else Pruning({}, {}, 0)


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

    from tollspark.spark.queries import current, named, scores_of

    published = [run_id for run_id, state in states.items() if state in (history.LATEST, history.PUBLISHED)]
    # Any published run's row outranks that of a run which is not published.
    standing = F.concat(F.col("run_id").isin(published).cast("int").cast("string"), "run_id")
    rows = named(scores_of(spark, map(output.run, states)).withColumn("run_id", standing))
    return {run_id[1:]: count for run_id, count in current(rows).groupBy("run_id").count().collect()}
