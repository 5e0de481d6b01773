"""Writing a run's models and tables."""

from collections import defaultdict
from collections.abc import Mapping

from pyspark.sql import functions as F

from tollspark.analysis.summaries import Row, target_rows
from tollspark.core.schemas import schemas
from tollspark.stages.aggregate.sums import aggregate_scores
from tollspark.stages.columns import conformed, quoted
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.stages.score.run import changed_labels
from tollspark.stages.train import Assignments
from tollspark.store.manifest import ModelEntry
from tollspark.store.purges import pending_ids
from tollspark.store.run import RunFolder
from tollspark.training.refit import last_holders
from tollspark.training.saved_models import Models, copy_model

Tables = dict[str, list[Row]]


def summarise(job: Job, targets: Posts, assignments: Assignments) -> Tables:
    """The rows of the small tables, for every target that was scored."""
    scale, models = assignments.scale, Models.of(job.run)
    scores = job.spark.read.parquet(job.run.uri("scores"))
    aggregates = aggregate_scores(scores, len(scale), job.config.output.copies_in_shares)
    changed, before = changed_labels(job, targets, assignments), _previous_shares(job, assignments)
    tables: Tables = defaultdict(list)
    for name, assignment in assignments.targets.items():
        if (scored := sum(aggregates[name].by_status.values())) != targets.ingested.collections[name]:
            raise RuntimeError(f"{name} has {targets.ingested.collections[name]} posts but {scored} scores.")
        rows = target_rows(models.target(assignment.entry.model_id), assignment, aggregates[name], scale)
        moves = [
            abs(row["share"] - before[key]) for row in rows["shares"] if (key := (name, row["label_rank"])) in before
        ]
        rows["summary"][0] |= {
            "scored_in": job.run.id,
            "labels_changed": changed.get(name),
            "share_change": max(moves, default=None),
        }
        for table, own in rows.items():
            tables[table] += [row | {"collection": name} for row in own]
    return tables


def _previous_shares(job: Job, assignments: Assignments) -> dict[tuple[str, int], float]:
    if job.previous is None or job.previous.scale != assignments.scale:
        return {}
    return {(row["collection"], row["label_rank"]): row["share"] for row in job.previous.rows("shares")}


def carry_over_failed(job: Job, assignments: Assignments, tables: Tables) -> dict[str, ModelEntry]:
    """Copy the last results of each failed target into this run, marked stale. Returns their models."""
    holders = last_holders(job.output, job.run.id, job.failed.keys())
    holders = {name: run for name, run in holders.items() if run.scale == assignments.scale}
    for run in set(holders.values()):
        names = [name for name, holder in holders.items() if holder is run]
        _copy_scores(job, run, names)
        for table in schemas(assignments.scale.arrow_type).keys() - {"scores", "rejects"}:
            tables[table] += [row for row in run.rows(table) if row["collection"] in names]
    summaries = {row["collection"]: row for row in tables["summary"]}
    for name, cause in job.failed.items():
        if name in holders:
            unchanged = {"model_status": "kept", "refit_reason": None, "labels_changed": None, "share_change": None}
            summaries[name] |= {"status": "stale", "error": cause} | unchanged
            copy_model(holders[name].manifest.models[name], holders[name].read_model, job.run)
        else:
            tables["summary"].append(
                {"collection": name, "status": "failed", "error": cause, "n_posts": 0, "warnings": []}
            )
    return {name: run.manifest.models[name] for name, run in holders.items()}


def _copy_scores(job: Job, run: RunFolder, names: list[str]) -> None:
    # Tonight's schema applies, so that the table has one set of columns even if settings or inputs changed.
    schema = job.spark.read.parquet(job.run.uri("scores")).schema
    earlier = conformed(job.spark.read.parquet(run.uri("scores")), schema).where(F.col("collection").isin(names))
    if purged := pending_ids(job.output.folder):  # An unfinished purge must not be undone by this copy.
        ids = job.spark.createDataFrame([(post_id,) for post_id in purged], "id string")
        earlier = earlier.join(F.broadcast(ids), "id", "left_anti").select(*map(quoted, schema.names))
    earlier.withColumn("run_id", F.lit(job.run.id)).write.mode("append").parquet(run.files.uri(job.run.path("scores")))


def write_tables(job: Job, assignments: Assignments, tables: Tables, inputs: Mapping[str, Posts]) -> None:
    run, known = job.run, schemas(assignments.scale.arrow_type)
    for table in known.keys() - {"scores", "rejects"}:
        run.write_table(table, sorted(tables[table], key=lambda row: row["collection"]), known[table])
    with_rejects = {role: posts for role, posts in inputs.items() if posts.ingested.counts.rejected}
    for role, posts in with_rejects.items():
        rejects = posts.rejects.withColumns({"run_id": F.lit(run.id), "role": F.lit(role)})
        rejects.select(known["rejects"].names).write.mode("append").parquet(run.files.uri(run.path("rejects")))
    if not with_rejects:
        run.write_table("rejects", [], known["rejects"])
