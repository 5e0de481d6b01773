"""The end of a job: the manifest, the gates, and the step that makes the run visible."""

from collections.abc import Mapping
from contextlib import suppress

from tollspark.core.counts import Counts
from tollspark.core.schemas import Row
from tollspark.core.version import __version__
from tollspark.labelling.stored import StoredLabels
from tollspark.stages.aggregate.results import Results
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.stages.publish.catalog import register_tables
from tollspark.stages.publish.gates import failed_gates
from tollspark.stages.train import Assignments
from tollspark.store.housekeeping import drop_unused_posts
from tollspark.store.manifest import Alerts, Command, EventAlert, Manifest
from tollspark.store.sql_views import write_views

_MAX_EVENTS = 200


def describe_run(
    job: Job,
    command: Command,
    assignments: Assignments,
    results: Results,
    inputs: Mapping[str, Posts],
    tables: Mapping[str, list[Row]],
) -> Manifest:
    """The manifest of a run whose tables are written, with its alerts and the gates' verdict."""
    counts = {role: posts.ingested.counts for role, posts in inputs.items()}
    models = {name: assignment.entry for name, assignment in assignments.targets.items()} | results.stale
    summary = tables["summary"]
    manifest = Manifest(
        feature_version=max(entry.feature_version for entry in (assignments.fallback.entry, *models.values())),
        tollspark_version=__version__,
        spark_version=job.spark.version,
        run_id=job.run.id,
        command=command,
        started_at=job.started_at,
        as_of=job.request.as_of,
        previous_run=job.previous.id if job.previous else None,
        earlier_runs=job.earlier,
        scale=list(assignments.scale.values),
        config=job.config.model_dump(mode="json", exclude={"collect"}),
        inputs={role: posts.record() for role, posts in inputs.items()},
        counts=counts,
        models=models,
        fallback=assignments.fallback.entry,
        themes=results.themes,
        warnings=[*(warning for posts in inputs.values() for warning in posts.ingested.warnings), *job.warnings],
        alerts=_alerts(job, counts, summary, inputs["targets"].ingested.emptied),
        timings=job.progress.seconds,
        computed=job.scheduler.computed,
        cache=job.config.run.cache and job.cache.files.absolute(job.config.run.cache),
        cache_entries=sorted(job.cache.used),
    )
    events = sorted((row for row in tables["events"] if row["found_in"] == job.run.id), key=lambda row: row["day"])
    manifest.alerts.events = [EventAlert.model_validate(row) for row in events[::-1][:_MAX_EVENTS]]
    manifest.alerts.gates_failed = failed_gates(job, manifest, summary)
    return manifest


def _alerts(job: Job, counts: Mapping[str, Counts], summary: list[Row], emptied: list[str]) -> Alerts:
    fresh = [row for row in summary if row["status"] == "ok"]
    return Alerts(
        n_posts=sum(row["n_posts"] for row in fresh),
        n_targets=len(fresh),
        failed_targets=job.failed,
        empty_targets=emptied,
        reject_share=max(count.rejected / max(count.read - count.filtered, 1) for count in counts.values()),
        max_share_change=max((row["share_change"] for row in fresh if row["share_change"] is not None), default=None),
        newest_post=max(filter(None, (row["newest_post"] for row in fresh)), default=None),
        models_replaced=sum(row["model_status"] == "replaced" for row in fresh),
        targets_with_warnings=sum(bool(row["warnings"]) for row in fresh),
    )


def publish(job: Job, manifest: Manifest, targets: Posts) -> None:
    """Writes the manifest, and makes the run visible unless a gate holds it back."""
    StoredLabels(job.output).add(job.run.id, job.new_labels)  # Also for a held-back run, which may yet be accepted.
    job.run.write_manifest(manifest)
    if manifest.alerts.gates_failed:
        return
    job.output.require_history(job.run)  # Before the views change.
    if job.config.run.cache is None and job.output.running() == [job.run.id]:
        with suppress(OSError):  # Tidying must never cost a night's results.
            drop_unused_posts(job.cache, job.started_at.timestamp(), sources_too=manifest.command == "run")
    if job.run.id > (job.output.latest() or ""):
        kept = {name: targets.frame.schema[name].dataType.simpleString() for name in targets.kept_columns}
        write_views(job.output, job.run, kept)
    job.output.publish(job.run)
    if (database := job.config.output.database) and job.output.latest() == job.run.id:
        register_tables(job.run, database)
