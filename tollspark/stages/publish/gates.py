"""Quality gates: checks that keep a finished run from being published."""

import json
from collections.abc import Iterator
from typing import Any

from tollspark.core.schemas import Row
from tollspark.inputs.columns import KEPT
from tollspark.inputs.settings import Columns
from tollspark.stages.job import Job
from tollspark.stages.run_scores import link, named, scores_of
from tollspark.store.manifest import Manifest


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
            named(scores_of(job.spark, [run])).select("collection", "id", link()) for run in (job.run, job.previous)
        )
        known = now.join(before, "link", "left_semi")
        fresh = now.join(known, ["collection", "id"], "left_anti").select("collection").distinct().collect()
        for name in sorted({row["collection"] for row in summary if row["status"] == "ok"} - {row[0] for row in fresh}):
            yield f"gates.require_new_posts: {name} has no post that run {job.previous.id} lacks."
    if gates.require_same_layout:
        yield from _changed_layouts(manifest, job.previous.manifest)


def _changed_layouts(manifest: Manifest, previous: Manifest) -> Iterator[str]:
    facets: dict[str, Any] = dict.fromkeys(("format", "flavour", "encoding", "delimiter"), True)
    facets["columns"] = {*Columns.model_fields, *(KEPT + name for name in manifest.config["input"]["keep_columns"])}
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
