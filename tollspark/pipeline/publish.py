"""The end of a job: the manifest, the quality gates, and the steps that make the run visible.

A run's tables in Spark's catalog are views of its files and no copies, so each changes in one step, and
`purge` reaches them.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tollspark.core import __version__
from tollspark.core.counts import Counts
from tollspark.core.schemas import LARGE_TABLES, ORIGIN_COLUMNS, SMALL_TABLES, Row
from tollspark.inputs.columns import KEPT
from tollspark.inputs.settings import Columns
from tollspark.session import callers_session
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.queries import link, named, scores_of
from tollspark.spark.tables import in_backticks
from tollspark.store.history import drop_unused_posts
from tollspark.store.labels import StoredLabels
from tollspark.store.run import Alerts, Command, EventAlert, Manifest, RunFolder
from tollspark.store.sql_views import kept_types, write_views

_MAX_EVENTS = 200


def register_tables(run: RunFolder, database: str) -> None:
    """Point `tollspark_scores`, `tollspark_shares` and the other views of a database at this run."""
    for table in (*LARGE_TABLES, *SMALL_TABLES):
        if "/" not in table and run.parts(table):
            files = f"parquet.{in_backticks(run.uri(table))}"
            callers_session().sql(f"CREATE OR REPLACE VIEW {database}.tollspark_{table} AS SELECT * FROM {files}")


def failed_gates(job: Job, manifest: Manifest, summary: list[Row]) -> list[str]:
    """A sentence for each complaint of the configured gates. With none, the run may be published."""
    return list(_complaints(job, manifest, summary))


def _complaints(job: Job, manifest: Manifest, summary: list[Row]) -> Iterator[str]:
    gates, rejected = job.config.gates, manifest.alerts.reject_share
    if gates.max_reject_share is not None and rejected > gates.max_reject_share:
        yield f"gates.max_reject_share: {rejected:.1%} of the records were rejected."
    for row in summary:
        if gates.max_share_change is not None and (row.get("share_change") or 0) > gates.max_share_change:
            yield f"gates.max_share_change: a class share of {row['collection']} moved by {row['share_change']:.2f}."
    for name in manifest.alerts.empty_targets if gates.require_new_posts else ():
        yield f"gates.require_new_posts: {name} has no post."
    if job.previous is None:
        return
    if gates.require_new_posts:
        now, before = (
            named(scores_of(job.spark, [run])).select("collection", "id", link(by_time=False))
            for run in (job.run, job.previous)
        )
        known = now.join(before, "link", "left_semi")
        fresh = now.join(known, ["collection", "id"], "left_anti").select("collection").distinct().collect()
        for name in sorted({row["collection"] for row in summary if row["status"] == "ok"} - {row[0] for row in fresh}):
            yield f"gates.require_new_posts: {name} has no post that run {job.previous.id} lacks."
    if gates.require_same_layout:
        yield from _changed_layouts(manifest, job.previous.manifest)


def _changed_layouts(manifest: Manifest, previous: Manifest) -> Iterator[str]:
    facets: dict[str, Any] = dict.fromkeys(("format", "flavour", "encoding", "delimiter"), True)
    facets["columns"] = {
        *Columns.model_fields.keys() - set(ORIGIN_COLUMNS),
        *(KEPT + name for name in manifest.config["input"]["keep_columns"]),
    }
    for role in sorted(manifest.inputs.keys() & previous.inputs.keys()):
        before, now = (
            {file.path: json.dumps(file.model_dump(include=facets), sort_keys=True) for file in run.inputs[role].files}
            for run in (previous, manifest)
        )
        # A file seen before must match itself, and a new one any of last time's.
        known = set(before.values())
        if changed := [
            path for path, layout in now.items() if layout != before.get(path, layout) or layout not in known
        ]:
            others = f" (and {len(changed) - 1:,} more)" * (len(changed) > 1)
            yield f"gates.require_same_layout: {changed[0]}{others} is laid out unlike the last run's files."


def describe_run(job: Job, command: Command, inputs: Mapping[str, Posts], tables: Mapping[str, list[Row]]) -> Manifest:
    """The manifest of a run whose tables are written, with its alerts and the gates' verdict."""
    counts = {role: posts.ingested.counts for role, posts in inputs.items()}
    summary = tables["summary"]
    manifest = Manifest(
        feature_version=max(entry.feature_version for entry in (job.fallback.entry, *job.entries.values())),
        tollspark_version=__version__,
        spark_version=job.spark.version,
        run_id=job.run.id,
        command=command,
        started_at=job.started_at,
        as_of=job.request.as_of,
        previous_run=job.previous.id if job.previous else None,
        earlier_runs=job.earlier,
        scale=list(job.scale.values),
        config=job.config.model_dump(mode="json", exclude={"collect", "llm"}),  # So no stored run can send posts.
        llm=job.llm,
        inputs={role: posts.record() for role, posts in inputs.items()},
        stale_files=job.stale_files,
        counts=counts,
        models=job.entries,
        fallback=job.fallback.entry,
        themes=job.themes,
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


def publish(job: Job, manifest: Manifest) -> None:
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
        write_views(job.output, job.run, kept_types(job.run))
    job.output.publish(job.run)
    if (database := job.config.output.database) and job.output.latest() == job.run.id:
        register_tables(job.run, database)
