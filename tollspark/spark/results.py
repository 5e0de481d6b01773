"""Gathering what is known of each target after scoring, and writing its tables. A failed target keeps its last ones."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import functions as F

from tollspark.analysis.scored_target import Past, ScoredTarget, StoredRows, table_rows
from tollspark.analysis.tables import TABLES, schemas
from tollspark.analysis.tables.summary import with_failures
from tollspark.core.scale import Scale
from tollspark.core.schemas import REJECTS, Row, has_own, table_schema
from tollspark.model.themes import Themes
from tollspark.spark.history import gather_pasts
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.scans import Table
from tollspark.spark.score import changed_labels
from tollspark.spark.sums import ScoreSamples, aggregate_groups, aggregate_scores, aggregate_subjects
from tollspark.spark.tables import conformed, quoted, read_table, write_table
from tollspark.spark.themes import copy_themes
from tollspark.spark.train import Assignments
from tollspark.store.cache import Cache
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import Models, copy_models
from tollspark.store.purges import pending_ids
from tollspark.store.run import PostId, RunFolder
from tollspark.training.refit import Assignment, last_holders


@dataclass(frozen=True)
class Results:
    """Every target that has scores in the run, and the models of those that are stale."""

    scale: Scale
    targets: list[ScoredTarget]
    stale: dict[str, ModelEntry]
    themes: dict[str, str]
    """The id of each target's themes."""


def gather_results(job: Job, posts: Posts, assignments: Assignments, scratch: Cache) -> Results:
    """Carry the failed targets over, and sum every target's scores. Call it once `scores/` is written.

    The targets' samples may lie in `scratch`, which must last for as long as the results are used.
    """
    scale, purged = assignments.scale, pending_ids(job.output.folder)  # An unfinished purge must not be undone.
    holders = last_holders(job.output, job.run.id, job.failed.keys())
    holders = {name: run for name, run in holders.items() if run.scale == scale}
    stale = {name: Assignment(run.manifest.models[name], run.read_model, "kept") for name, run in holders.items()}
    earlier = {run: StoredRows(run, purged) for run in holders.values()}
    for run in earlier:
        _copy_scores(job, run, [name for name, holder in holders.items() if holder is run], purged)
    copy_models(((one.entry, one.read) for one in stale.values()), job.run, job.previous)
    themes = dict(assignments.themes) | copy_themes(job, holders)

    scores, output = Table(job.spark, job.run.path("scores")), job.config.output
    by_theme = has_own(scores.schema.names, "theme")
    aggregates = aggregate_scores(scores, len(scale), output.copies_in_shares, output.time_zone, by_theme)
    if posts.has_subjects:
        for (name, subject), sums in aggregate_subjects(scores.frame, len(scale), output.copies_in_shares).items():
            aggregates[name].subjects[subject] = sums
    if grouped := posts.kept_columns if output.shares_by is None else output.shares_by:
        groups = aggregate_groups(scores.frame, grouped, len(scale), output.copies_in_shares)
        for (name, column, value), sums in groups.items():
            aggregates[name].groups[column, value] = sums
    sizes = {name: aggregate.by_status.total() for name, aggregate in aggregates.items()}
    for name in assignments.targets:
        if sizes.get(name) != posts.ingested.collections[name]:
            raise RuntimeError(f"{name} has {posts.ingested.collections[name]} posts but {sizes.get(name, 0)} scores.")
    samples = ScoreSamples(job, posts, aggregates, scratch)
    pasts = gather_pasts(job, posts, scale, {name: aggregates[name] for name in assignments.targets}, purged)
    models, changed = Models.of(job.run), changed_labels(job, posts, assignments)

    def themes_of(name: str) -> Themes | None:
        return models.themes(themes[name]) if name in themes else None

    previous = StoredRows(job.previous if job.previous and job.previous.scale.has_classes_of(scale) else None, purged)
    targets = [
        ScoredTarget(
            name,
            scale,
            assignment,
            models.open,
            aggregates[name],
            job.run.id,
            changed.get(name),
            functools.partial(samples.uniform, name),
            previous,
            earlier[holders[name]] if name in stale else None,
            functools.partial(samples.daily, name),
            functools.partial(themes_of, name),
            pasts.get(name, Past()),
            output,
        )
        for name, assignment in (assignments.targets | stale).items()
    ]
    return Results(scale, targets, {name: assignment.entry for name, assignment in stale.items()}, themes)


def _copy_scores(job: Job, run: RunFolder, names: list[str], purged: list[str]) -> None:
    # Tonight's schema applies, so that the table has one set of columns even if settings or inputs changed.
    schema = read_table(job.spark, job.run.path("scores")).schema
    earlier = conformed(read_table(job.spark, run.path("scores")), schema).where(F.col("collection").isin(names))
    if purged:
        ids = job.spark.createDataFrame([(post_id,) for post_id in purged], "id string")
        earlier = earlier.join(F.broadcast(ids), "id", "left_anti").select(*map(quoted, schema.names))
    write_table(earlier.withColumn("run_id", F.lit(job.run.id)), job.run.path("scores"), append=True)


def write_tables(job: Job, results: Results, inputs: Mapping[str, Posts]) -> dict[str, list[Row]]:
    """Write the small tables, and the rejects of the `inputs` by role. Return the small tables' rows."""
    wanted = [table for table in TABLES if job.config.output.report or not table.for_report]
    tables = table_rows(results.targets, wanted)
    tables["summary"] = with_failures(tables["summary"], job.failed)
    _write(job.run, results, tables)
    _write_rejects(job.run, inputs)
    return tables


def quotes_in(tables: Mapping[str, list[Row]]) -> dict[PostId, str]:
    """The texts of the posts that these rows name, which saves the report a search."""
    rows = (row for own in tables.values() for row in own)
    return {(row["collection"], post): text for row in rows for post, text in row.get("quotes", {}).items() if text}


def _write(run: RunFolder, results: Results, tables: Mapping[str, list[Row]]) -> None:
    known = schemas(results.scale.arrow_type)
    for name, rows in tables.items():
        run.write_table(name, sorted(rows, key=lambda row: row["collection"]), known[name])


def _write_rejects(run: RunFolder, inputs: Mapping[str, Posts]) -> None:
    schema = table_schema(REJECTS)
    with_rejects = {role: posts for role, posts in inputs.items() if posts.ingested.counts.rejected}
    for role, posts in with_rejects.items():
        rejects = posts.rejects.withColumns({"run_id": F.lit(run.id), "role": F.lit(role)})
        write_table(rejects.select(schema.names), run.path("rejects"), append=True)
    if not with_rejects:
        run.write_table("rejects", [], schema)
