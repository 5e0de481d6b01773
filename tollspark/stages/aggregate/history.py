"""Joining a run's days to the history, with no post counted twice.

A day that the history lacks, or has with the very same posts, needs no work. Any other day is counted again from the
scores of the runs that hold it, by the rule of the `tollspark_current` view.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date, timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from tollspark.analysis.aggregates import CollectionAggregate
from tollspark.analysis.past import Past
from tollspark.analysis.score_sums import EPOCH
from tollspark.analysis.stored_rows import StoredRows
from tollspark.core.scale import Scale
from tollspark.core.schemas import SCORES, TEXT, has_own, sql_type
from tollspark.execution.tables import read_table
from tollspark.stages.aggregate.sums import aggregate_scores, day_number
from tollspark.stages.job import Job
from tollspark.store.lookup import score_columns
from tollspark.store.run import RunFolder
from tollspark.training.refit import last_holders

_COLUMNS = ("id", "former_id", "theme", "status", "label_rank", "probabilities", "created_at", "text_key")
_MICROS_A_DAY = 86_400_000_000


def gather_pasts(
    job: Job, scale: Scale, aggregates: Mapping[str, CollectionAggregate], purged: Collection[str]
) -> dict[str, Past]:
    """What earlier runs on this scale know of each of these targets, whose sums in this run are `aggregates`."""
    zone, earlier = job.config.output.time_zone, set(job.earlier)
    run_of, targets_of = functools.cache(job.output.run), functools.cache(job.output.collections_of)
    rows_of = functools.cache(lambda run_id: StoredRows(run_of(run_id), purged))
    stored, holders = {}, dict[str, dict[date, set[str]]]()
    for name, last in last_holders(job.output, job.run.id, aggregates.keys()).items():
        if last.scale != scale:
            continue
        columns, extents = ["day", "n_posts", "digest", "runs"], aggregates[name].extents
        known = rows_of(last.id).rows("history/days", name, columns) if last.manifest.time_zone == zone else []
        stored[name], own = rows_of(last.id) if known else StoredRows(), defaultdict(set)
        # Backfills, and runs from before the history, another time zone or at the same time as the last.
        for run in map(run_of, earlier - {last.id, *last.manifest.earlier_runs} if known else earlier):
            if run.is_whole() and name in targets_of(run.id) and run.scale == scale:
                shifts = [0] if run.manifest.time_zone == zone else [-1, 0, 1]
                for day in {row["day"] for row in rows_of(run.id).rows("trends", name, ["day"])}:
                    for shift in shifts:
                        own[day + timedelta(shift)].add(run.id)
        for row in known:
            now = extents.get(day := row["day"])
            if day and (day in own or (now and (now.n_posts, now.digest) != (row["n_posts"], row["digest"]))):
                own[day] |= earlier.intersection([*row["runs"], last.id])
        holders[name] = own
    recounted = _recount(job, len(scale), {name: days for name, days in holders.items() if days})
    return {
        name: Past(
            stored[name], {day: list(map(run_of, sorted(ids))) for day, ids in days.items()}, recounted.get(name)
        )
        for name, days in holders.items()
    }


def _recount(
    job: Job, n_classes: int, holders: Mapping[str, Mapping[date, set[str]]]
) -> dict[str, CollectionAggregate]:
    if not holders:
        return {}
    output, days = job.config.output, sorted({(day - EPOCH).days for own in holders.values() for day in own})
    ids = {run_id for own in holders.values() for runs in own.values() for run_id in runs}
    runs = [run for run in (*map(job.output.run, sorted(ids)), job.run) if run.parts("scores")]
    # The range lets Parquet skip most of a large run unread.
    first, last = (F.timestamp_micros(F.lit(_MICROS_A_DAY * day)) for day in (days[0] - 1, days[-1] + 2))
    wanted = F.col("created_at").between(first, last) & day_number(output.time_zone).isin(days)
    posts = functools.reduce(DataFrame.union, (_scores(job, run) for run in runs))
    posts = posts.where(wanted & F.col("collection").isin(list(holders)))
    # The rows of one post share its former id, if its id has changed.
    post = Window.partitionBy("collection", F.coalesce("former_id", "id"))
    current = posts.withColumn("newest_run", F.max("run_id").over(post)).where("run_id = newest_run")
    return aggregate_scores(current, n_classes, output.copies_in_shares, output.time_zone)


def _scores(job: Job, run: RunFolder) -> DataFrame:
    """The same columns from a run of any release."""
    present = score_columns(run)
    own = [name for name in _COLUMNS if has_own(present, name) or name == "text_key"]
    schema = ", ".join(f"{name} {sql_type(SCORES.get(name, TEXT))}" for name in ("run_id", "collection", *own))
    columns = [name if name in own else F.lit(None).cast("string").alias(name) for name in _COLUMNS]
    return read_table(job.spark, run.path("scores"), schema=schema).select("run_id", "collection", *columns)
