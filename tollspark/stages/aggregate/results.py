"""Gathering what is known of each target after scoring. A target that failed keeps its last scores and model."""

import functools
from dataclasses import dataclass

from pyspark.sql import functions as F

from tollspark.analysis.past import Past
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.stored_rows import StoredRows
from tollspark.core.scale import Scale
from tollspark.core.schemas import has_own
from tollspark.execution.columns import conformed, quoted
from tollspark.execution.scans import Table
from tollspark.execution.tables import read_table, write_table
from tollspark.model.themes import Themes
from tollspark.stages.aggregate.history import gather_pasts
from tollspark.stages.aggregate.sample import ScoreSamples
from tollspark.stages.aggregate.sums import aggregate_groups, aggregate_scores, aggregate_subjects
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.stages.score.run import changed_labels
from tollspark.stages.themes import copy_themes
from tollspark.stages.train import Assignments
from tollspark.store.cache import Cache
from tollspark.store.manifest import ModelEntry
from tollspark.store.purges import pending_ids
from tollspark.store.run import RunFolder
from tollspark.training.refit import Assignment, last_holders
from tollspark.training.saved_models import Models, copy_models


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
