"""Joining a run's days to the history, with no post counted twice.

A day that the history lacks, or has with the very same posts, needs no work. Nor does one whose files tonight's input
still holds. Any other day that gains posts, or has some that tonight's replace, is counted again from the scores of the
runs. Posts without a time are the day None.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.analysis.scored_target import Past, StoredRows
from tollspark.analysis.sums import EPOCH, NO_DAY, SUMMED_COLUMNS, CollectionAggregate
from tollspark.core.scale import Scale
from tollspark.spark.continuity import reads_all_of
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.queries import aggregate_scores, current, day_number, link, named, scores_of
from tollspark.store.output import start_of
from tollspark.store.purges import Records
from tollspark.store.run import RUN_VERSION, RunFolder
from tollspark.training.refit import last_holders

TargetDay = tuple[str, date | None]
# The links of so many posts are sent to every executor, which spares shuffling the rows that they are looked for in.
_FEW_POSTS = 500_000


def gather_pasts(
    job: Job, posts: Posts, scale: Scale, aggregates: Mapping[str, CollectionAggregate], purged: Collection[str]
) -> dict[str, Past]:
    """What earlier runs with these classes know of each of these targets, whose sums in this run are `aggregates`."""
    history = _History(job, posts, scale, aggregates, purged)
    for name, last in last_holders(job.output, job.run.id, aggregates.keys()).items():
        if last.scale.has_classes_of(scale):
            history.compare(name, last)
    history.find_replaced_posts()
    return history.recounted()


class _History:
    """Sorts the stored days by what tonight means for them. Each is listed with the runs that held its posts."""

    def __init__(
        self,
        job: Job,
        posts: Posts,
        scale: Scale,
        aggregates: Mapping[str, CollectionAggregate],
        purged: Collection[str],
    ) -> None:
        self._job, self._posts, self._scale, self._aggregates = job, posts, scale, aggregates
        self._zone, self._earlier = job.config.output.time_zone, set(job.earlier)
        self._run, self._targets_of = functools.cache(job.output.run), functools.cache(job.output.collections_of)
        self._rows_of = functools.cache(lambda run_id: StoredRows(self._run(run_id), purged))
        self._purged_since = functools.cache(Records(job.output.folder).runs_changed_since)
        self._is_read_again = functools.cache(lambda run_id: reads_all_of(job, self._run(run_id), posts))
        self._sums_of = functools.cache(self._summed)
        self._pasts: dict[str, Past] = {}
        self._sizes: dict[TargetDay, int] = {}
        self._replaced: set[TargetDay] = set()
        self._watched: dict[TargetDay, set[str]] = {}
        self._due: dict[TargetDay, set[str]] = defaultdict(set)

    def compare(self, name: str, last: RunFolder) -> None:
        """Sort the days of a target whose history the run `last` holds."""
        columns, extents = ["day", "n_posts", "digest", "runs"], self._aggregates[name].extents
        known = (
            self._rows_of(last.id).rows("history/days", name, columns) if last.manifest.time_zone == self._zone else []
        )
        self._pasts[name] = self._past(name, last, self._rows_of(last.id) if known else StoredRows())
        # Backfills, and runs from before the history, of an earlier release, in another zone or at the same time.
        covered = (
            {last.id, *last.manifest.earlier_runs} if known and last.manifest.format_version == RUN_VERSION else set()
        )
        strangers = self._holding(name, self._earlier - covered)
        for run in strangers:
            shifts = [0] if run.manifest.time_zone == self._zone else [-1, 0, 1]
            days = {row["day"] for row in self._rows_of(run.id).rows("trends", name, ["day"])}
            for day in [None, *(day + timedelta(shift) for day in days for shift in shifts)]:
                self._due[name, day].add(run.id)
        for row in known:
            key, runs, now = (name, row["day"]), set(row["runs"]), extents.get(row["day"])
            self._sizes[key] = row["n_posts"]
            if strangers:
                self._due[key] |= runs
            elif now and (now.n_posts, now.digest) == (row["n_posts"], row["digest"]):
                continue
            elif runs <= self._earlier and all(map(self._is_read_again, runs)):
                self._replaced.add(key)
            elif now or runs & self._purged_since(start_of(last.id)):
                self._due[key] = runs
            else:
                self._watched[key] = runs

    def _past(self, name: str, last: RunFolder, stored: StoredRows) -> Past:
        if baseline := self._rows_of(last.id).rows("history/baseline", name):
            return Past(stored, last=last, baseline=baseline[0])
        runs = self._holding(name, self._earlier)
        first, before = ((run, self._sums_of(run.id)[name]) for run in (runs[0], runs[-1]))
        return Past(
            stored, last=last, first=first, before=before if last.manifest.format_version < RUN_VERSION else None
        )

    def _summed(self, run_id: str) -> dict[str, CollectionAggregate]:
        scores = scores_of(self._job.spark, [self._run(run_id)], SUMMED_COLUMNS).select(*SUMMED_COLUMNS)
        return aggregate_scores(scores, len(self._scale), self._job.config.output.copies_in_shares, self._zone)

    def find_replaced_posts(self) -> None:
        """A post of tonight may have had another day, as when its time zone was corrected."""
        if not self._watched:
            return
        earlier = self._on(self._scores(self._runs_since(self._watched), ["created_at"]), self._watched)
        tonight = named(scores_of(self._job.spark, [self._job.run])).select(link())
        tonight = F.broadcast(tonight) if self._posts.ingested.counts.kept <= _FEW_POSTS else tonight
        touched = earlier.select("collection", "day", link()).join(tonight, "link", "left_semi")
        for name, number in touched.select("collection", "day").distinct().collect():
            self._due[name, _day(number)] = self._watched[name, _day(number)]

    def recounted(self) -> dict[str, Past]:
        """Count the days that are due again, and give each target's past."""
        holders, sums = self._recount() if self._due else ({}, {})
        pasts = {name: replace(past, recounted=sums.get(name)) for name, past in self._pasts.items()}
        for name, day in (*self._replaced, *self._due):
            pasts[name].holders[day] = list(map(self._run, sorted(holders.get((name, day), ()))))
            if not self._earlier.issuperset(self._due.get((name, day), ())):
                pasts[name].pruned.add(day)
        return pasts

    def _recount(self) -> tuple[dict[TargetDay, list[str]], dict[str, CollectionAggregate]]:
        """The earlier runs that have current rows on each day that is due, and the sums of those days."""
        job, output = self._job, self._job.config.output
        rows = self._scores([*self._runs_since(self._due), job.run], SUMMED_COLUMNS)
        # A row that replaces one of these days' may lie on any day.
        earlier = self._on(rows, self._due).where(F.col("run_id") != job.run.id).select(link())
        earlier = (
            F.broadcast(earlier)
            if sum(self._sizes.get(key, 0) for key in self._due) <= _FEW_POSTS
            and self._sizes.keys() >= self._due.keys()
            else earlier
        )
        related = rows.select("*", link()).join(earlier, "link", "left_semi").drop("link")
        related = related.dropDuplicates(["run_id", "collection", "id"])
        staying = self._on(current(related), self._due).where(F.col("run_id") != job.run.id).persist()
        try:
            holders = defaultdict(list)
            for name, number, run_id in staying.select("collection", "day", "run_id").distinct().collect():
                holders[name, _day(number)].append(run_id)
            if not holders:
                return {}, {}
            tonight = self._on(self._scores([job.run], SUMMED_COLUMNS), holders)
            posts = staying.select(*SUMMED_COLUMNS).union(tonight.select(*SUMMED_COLUMNS))
            return holders, aggregate_scores(posts, len(self._scale), output.copies_in_shares, self._zone)
        finally:
            staying.unpersist()

    def _holding(self, name: str, run_ids: Iterable[str]) -> list[RunFolder]:
        runs = (run for run in map(self._run, sorted(run_ids)) if run.is_whole() and name in self._targets_of(run.id))
        return [run for run in runs if run.scale.has_classes_of(self._scale)]

    def _runs_since(self, days: Mapping[TargetDay, set[str]]) -> list[RunFolder]:
        """A later run may have replaced a post of these days, or have carried it over for a stale target."""
        first = min(min(runs, default=self._job.run.id) for runs in days.values())
        later = [run_id for run_id in self._earlier if run_id >= first]
        return list({run.id: run for name in {name for name, _ in days} for run in self._holding(name, later)}.values())

    def _scores(self, runs: Iterable[RunFolder], columns: Collection[str]) -> DataFrame:
        rows = named(scores_of(self._job.spark, runs, list(columns)))
        return rows.withColumn("day", F.coalesce(day_number(self._zone), F.lit(NO_DAY)))

    def _on(self, rows: DataFrame, days: Collection[TargetDay]) -> DataFrame:
        pairs = [(name, NO_DAY if day is None else (day - EPOCH).days) for name, day in days]
        wanted = self._job.spark.createDataFrame(pairs, "collection string, day long")
        return rows.join(F.broadcast(wanted), ["collection", "day"], "left_semi")


def _day(number: int) -> date | None:
    return None if number == NO_DAY else EPOCH + timedelta(number)
