"""Quality gates: checks that keep a finished run from being published."""

from collections.abc import Iterator

from tollspark.stages.job import Job
from tollspark.stages.summaries import Row
from tollspark.store.manifest import Manifest


def failed_gates(job: Job, manifest: Manifest, summary: list[Row]) -> list[str]:
    return list(_complaints(job, manifest, summary))


def _complaints(job: Job, manifest: Manifest, summary: list[Row]) -> Iterator[str]:
    gates, rejected = job.config.gates, manifest.alerts.reject_share
    if gates.max_reject_share is not None and rejected > gates.max_reject_share:
        yield f"gates.max_reject_share: {rejected:.1%} of the records were rejected."
    for row in summary:
        if gates.max_share_change is not None and (row.get("share_change") or 0) > gates.max_share_change:
            yield f"gates.max_share_change: a class share of {row['collection']} moved by {row['share_change']:.2f}."
    if job.previous is None:
        return
    if gates.require_new_posts:
        now, before = (job.spark.read.parquet(run.uri("scores")) for run in (job.run, job.previous))
        fresh = now.join(before, ["collection", "id"], "left_anti").select("collection").distinct().collect()
        for name in sorted({row["collection"] for row in summary if row["status"] == "ok"} - {row[0] for row in fresh}):
            yield f"gates.require_new_posts: {name} has no post that run {job.previous.id} lacks."
    if gates.require_same_layout:
        yield from _changed_layouts(manifest, job.previous.manifest)


def _changed_layouts(manifest: Manifest, previous: Manifest) -> Iterator[str]:
    facets = {"format", "flavour", "encoding", "delimiter", "columns"}
    for role in manifest.inputs.keys() & previous.inputs.keys():
        before = {file.path: file.model_dump(include=facets) for file in previous.inputs[role].files}
        for file in manifest.inputs[role].files:
            # A file seen before must match itself, and a new one any of last time's.
            if file.model_dump(include=facets) not in ([before[file.path]] if file.path in before else before.values()):
                yield f"gates.require_same_layout: {file.path} is laid out unlike the last run's files."
