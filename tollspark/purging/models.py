"""Which saved models learned from the purged posts."""

from collections.abc import Iterator, Mapping, Sequence

from tollspark.store.purges import Learner
from tollspark.store.run import RunFolder


def affected_models(
    runs: Sequence[RunFolder], scored: Mapping[str, set[str]], sources: Mapping[str, bool]
) -> Iterator[Learner]:
    """Yield the models that learned from a purged post.

    `scored` gives each run's targets that hold one, and `sources` whether a set of sources does.
    """
    kept = {run.id for run in runs}
    for run in runs:
        manifest = run.manifest
        if sources.get(_sources_of(run)):
            yield Learner(model_id=manifest.fallback.model_id, collection=None, role="source")
            for name, entry in manifest.models.items():
                if name not in manifest.alerts.failed_targets:
                    yield Learner(model_id=entry.model_id, collection=name, role="source")
        for name in sorted(scored.get(run.id, set()) & manifest.models.keys()):
            entry = manifest.models[name]
            # Where the run that adapted a model is gone, a later run's posts are the best evidence of what it saw.
            if entry.basis and (entry.since == run.id or entry.since not in kept):
                yield Learner(model_id=entry.model_id, collection=name, role="target")


def unchecked_runs(runs: Sequence[RunFolder], sources: Mapping[str, bool]) -> list[str]:
    """List the runs whose sources are not among the checked `sources`, because they are no longer cached."""
    return [run.id for run in runs if _sources_of(run) and _sources_of(run) not in sources]


def _sources_of(run: RunFolder) -> str:
    record = run.manifest.inputs.get("sources")
    return record.fingerprint if record else ""
