"""Gathering what is known of each target after scoring, and writing its tables. A failed target keeps its last ones."""

import functools
from collections.abc import Mapping

import numpy as np
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from tollspark.analysis.scored_target import Past, ScoredTarget, StoredRows, table_rows
from tollspark.analysis.sums import SUMMED_COLUMNS, CollectionAggregate, as_aggregates
from tollspark.analysis.tables import TABLES, schemas
from tollspark.analysis.tables.summary import with_failures
from tollspark.core.errors import some
from tollspark.core.schemas import REJECTS, Row, table_schema
from tollspark.model.themes import Themes
from tollspark.spark.history import gather_pasts
from tollspark.spark.job import Job
from tollspark.spark.parts import parts_in
from tollspark.spark.posts import Posts
from tollspark.spark.queries import aggregate_groups, aggregate_scores, aggregate_subjects
from tollspark.spark.score import Summaries, changed_labels, summarise_scores
from tollspark.spark.scorer import Scorer
from tollspark.spark.tables import Table, conformed, quoted, read_table, write_table
from tollspark.spark.teachers import day_of, post_of, sample_of
from tollspark.spark.themes import copy_themes
from tollspark.store.labels import POST_COLUMNS
from tollspark.store.models import Models, copy_models
from tollspark.store.purges import pending_ids
from tollspark.store.run import PostId, RunFolder
from tollspark.training.refit import Assignment, last_holders


def gather_results(job: Job, posts: Posts, scorer: Scorer) -> list[ScoredTarget]:
    """Carry the failed targets over, and sum every target's scores. Call it once the scorer has written those."""
    scale, fresh = job.scale, list(job.models)
    purged = pending_ids(job.output.folder)  # An unfinished purge must not be undone.
    holders = last_holders(job.output, job.run.id, job.failed.keys())
    holders = {name: run for name, run in holders.items() if run.scale == scale}
    stale = {
        name: Assignment(run.manifest.models[name], run.read_model, "kept", last=run) for name, run in holders.items()
    }
    earlier = {run: StoredRows(run, purged) for run in holders.values()}
    for run in earlier:
        _copy_scores(job, scorer, run, [name for name, holder in holders.items() if holder is run], purged)
    copy_models(((one.entry, one.read) for one in stale.values()), job.run, job.previous)
    job.models |= stale
    copy_themes(job, stale)

    scores, output = Table(job.spark, parts_in(scorer.folder, scorer.files)), job.config.output
    summaries = Summaries(job.spark, scorer)
    if output.copies_in_shares:
        aggregates = as_aggregates(summaries.sums, len(scale))
    else:  # A text's copies may stand in any part.
        kept = [name for name in SUMMED_COLUMNS if name not in scorer.summary_columns]
        aggregates = aggregate_scores(scores.frame, len(scale), False, output.time_zone, kept)
    if posts.rules.has_subjects:
        for (name, subject), sums in aggregate_subjects(scores.frame, len(scale), output.copies_in_shares).items():
            aggregates[name].subjects[subject] = sums
    if grouped := list(posts.rules.kept_types) if output.shares_by is None else output.shares_by:
        groups = aggregate_groups(scores.frame, grouped, len(scale), output.copies_in_shares)
        for (name, column, value), sums in groups.items():
            aggregates[name].groups[column, value] = sums
    sizes = {name: aggregate.by_status.total() for name, aggregate in aggregates.items()}
    for name in fresh:
        if sizes.get(name) != posts.ingested.collections[name]:
            raise RuntimeError(f"{name} has {posts.ingested.collections[name]} posts but {sizes.get(name, 0)} scores.")
    pasts = gather_pasts(job, posts, scale, {name: aggregates[name] for name in fresh}, purged)
    models, changed = Models.of(job.run), changed_labels(job, posts)
    _check_days(job, posts, models, aggregates)

    def themes_of(name: str) -> Themes | None:
        return models.themes(one) if (one := job.models[name].themes) else None

    previous = StoredRows(job.previous if job.previous and job.previous.scale.has_classes_of(scale) else None, purged)
    return [
        ScoredTarget(
            name,
            scale,
            assignment,
            models.open,
            aggregates[name],
            job.run.id,
            changed.get(name),
            functools.partial(summaries.uniform, name),
            previous,
            earlier[holders[name]] if name in stale else None,
            functools.partial(summaries.daily, name),
            functools.partial(themes_of, name),
            pasts.get(name, Past()),
            output,
            functools.partial(summaries.most_seen, name),
        )
        for name, assignment in job.models.items()
    ]


def _check_days(job: Job, posts: Posts, models: Models, aggregates: Mapping[str, CollectionAggregate]) -> None:
    """Let the random answers among tonight's posts inform their days."""
    if not (keys := [key for key in job.draws if key[0] in job.models.keys() - job.failed.keys()]):
        return
    wanted = job.spark.createDataFrame(keys, "collection string, id string, text_key long")
    drawn = posts.frame.join(F.broadcast(wanted), wanted.columns, "left_semi").select(*POST_COLUMNS, "lang").persist()
    try:
        for name in sorted({key[0] for key in keys}):
            rows = sorted(map(post_of, drawn.where(F.col("collection") == name).collect()), key=lambda row: row["id"])
            if rows:
                predictor = models.open(job.models[name].entry.model_id)
                residuals = predictor.residuals(sample_of(rows, posts.subjects).batch())
                weights = np.array([job.draws[name, row["id"], row["text_key"]] for row in rows])
                days = np.array([day_of(row, job.config.output.time_zone) for row in rows], object)
                for day in dict.fromkeys(days[usable := ~np.isnan(residuals[:, 0])]):
                    own = usable & (days == day)
                    aggregates[name].check(day, predictor.model.estimator, residuals[own], weights[own])
    finally:
        drawn.unpersist()


def _copy_scores(job: Job, scorer: Scorer, run: RunFolder, names: list[str], purged: list[str]) -> None:
    # Tonight's schema applies, so that the table has one set of columns even if settings or inputs changed.
    schema, before = from_arrow_schema(scorer.schema), {part.name for part in parts_in(scorer.folder, scorer.files)}
    earlier = conformed(read_table(job.spark, run.path("scores")), schema).where(F.col("collection").isin(names))
    if purged:
        ids = job.spark.createDataFrame([(post_id,) for post_id in purged], "id string")
        earlier = earlier.join(F.broadcast(ids), "id", "left_anti").select(*map(quoted, schema.names))
    write_table(earlier.withColumn("run_id", F.lit(job.run.id)), scorer.folder, append=True)
    summarise_scores(job, scorer, [part for part in parts_in(scorer.folder, scorer.files) if part.name not in before])


def write_tables(job: Job, targets: list[ScoredTarget], inputs: Mapping[str, Posts]) -> dict[str, list[Row]]:
    """Write the small tables, and the rejects of the `inputs` by role. Return the small tables' rows."""
    wanted = [table for table in TABLES if job.config.output.report or not table.for_report]
    tables = table_rows(targets, wanted)
    tables["summary"] = with_failures(tables["summary"], job.failed)
    known = schemas(job.scale.arrow_type)
    for name, rows in tables.items():
        job.run.write_table(name, sorted(rows, key=lambda row: row["collection"]), known[name])
    _write_rejects(job.run, inputs)
    if not job.run.parts("mentions"):
        job.run.write_table("mentions", [], known["mentions"])
    _note_ratings(job, tables["ratings"])
    return tables


def _note_ratings(job: Job, ratings: list[Row]) -> None:
    if job.config.labels.from_targets or not (rated := sorted({row["collection"] for row in ratings})):
        return
    needs_map = any(job.scale.rank_of(row["input_label"]) is None for row in ratings)
    job.warnings.append(
        f"The posts of {some(rated)} carry ratings or labels, which the run did not learn from. ratings/ shows how far "
        "the texts agree with them. To learn from them, add --set labels.from_targets=true"
        + (f", and an input.label_map that puts them on the scale {list(job.scale.values)}." if needs_map else ".")
    )


def quotes_in(tables: Mapping[str, list[Row]]) -> dict[PostId, str]:
    """The texts of the posts that these rows name, which saves the report a search."""
    rows = (row for own in tables.values() for row in own)
    return {(row["collection"], post): text for row in rows for post, text in row.get("quotes", {}).items() if text}


def _write_rejects(run: RunFolder, inputs: Mapping[str, Posts]) -> None:
    schema = table_schema(REJECTS)
    with_rejects = {role: posts for role, posts in inputs.items() if posts.ingested.counts.rejected}
    for role, posts in with_rejects.items():
        rejects = posts.rejects.frame.withColumns({"run_id": F.lit(run.id), "role": F.lit(role)})
        write_table(rejects.select(schema.names), run.path("rejects"), append=True)
    if not with_rejects:
        run.write_table("rejects", [], schema)
