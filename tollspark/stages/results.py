"""Writing a run's models and tables."""

from collections import defaultdict
from collections.abc import Mapping

from pyspark.sql import functions as F

from tollspark.stages.assignment import has_whole_model, last_holders
from tollspark.stages.columns import conformed, quoted
from tollspark.stages.job import Job
from tollspark.stages.modelling import Assignments
from tollspark.stages.posts import Posts
from tollspark.stages.scoring import Scorer, count_changed_labels, model_reader, write_scored
from tollspark.stages.summaries import Row, target_rows
from tollspark.stages.tallies import tally_scores
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import Models, copy_model
from tollspark.store.purges import pending_ids
from tollspark.store.run import RunFolder
from tollspark.store.tables import schemas

Tables = dict[str, list[Row]]


def write_scores(job: Job, targets: Posts, assignments: Assignments) -> None:
    run, assigned = job.run, assignments.targets
    for assignment in (*assigned.values(), assignments.fallback):
        copy_model(assignment.entry, assignment.read, run)
    scorer = Scorer(
        run.id,
        {name: assignment.entry.model_id for name, assignment in assigned.items()},
        model_reader(job.spark, [(run, assignment.entry) for assignment in assigned.values()]),
        assignments.scale,
        targets.ingested.collections,
        job.config.input.keep_columns,
        job.config.output.text,
    )
    write_scored(job.spark, scorer, f"{targets.folder}/posts", run.path("scores"))


def summarise(job: Job, targets: Posts, assignments: Assignments) -> Tables:
    """The rows of the small tables, for every target that was scored."""
    scale, models = assignments.scale, Models.of(job.run)
    scores = job.spark.read.parquet(job.run.uri("scores"))
    tallies = tally_scores(scores, len(scale), job.config.output.copies_in_shares)
    changed, before = _changed_labels(job, targets, assignments), _previous_shares(job, assignments)
    tables: Tables = defaultdict(list)
    for name, assignment in assignments.targets.items():
        if (scored := sum(tallies[name].by_status.values())) != targets.ingested.collections[name]:
            raise RuntimeError(f"{name} has {targets.ingested.collections[name]} posts but {scored} scores.")
        rows = target_rows(models.target(assignment.entry.model_id), assignment, tallies[name], scale)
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


def _changed_labels(job: Job, targets: Posts, assignments: Assignments) -> dict[str, int]:
    """For replaced models: how many of this run's posts the old one would have labelled differently."""
    old = {
        name: (run, run.manifest.models[name])
        for name, assignment in assignments.targets.items()
        if (run := assignment.replaces) and run.scale == assignments.scale
        if has_whole_model(run, run.manifest.models[name])
    }
    new = {name: (job.run, assignments.targets[name].entry) for name in old}
    old_ids, new_ids = ({name: entry.model_id for name, (_, entry) in side.items()} for side in (old, new))
    if old_ids == new_ids:
        return dict.fromkeys(old, 0)
    return count_changed_labels(
        targets.frame, old_ids, new_ids, model_reader(job.spark, [*old.values(), *new.values()])
    )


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
