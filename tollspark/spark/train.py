"""Giving every target a model: the one it had, a new one, or a saved run's."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tollspark.core.errors import InputError, some
from tollspark.core.progress import Progress
from tollspark.core.scale import Scale
from tollspark.core.settings import METHOD_VERSION, Method
from tollspark.spark.executor import Executor
from tollspark.spark.job import Job
from tollspark.spark.plan import Plan
from tollspark.spark.posts import Posts
from tollspark.store.cache import Ref
from tollspark.store.codec import pack, unpack
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import Models, has_whole_model
from tollspark.store.output import Output
from tollspark.store.run import RunFolder
from tollspark.text.features import FEATURE_VERSION
from tollspark.training.refit import (
    Assignment,
    SourceSketch,
    carried_anchor,
    fingerprints_of,
    has_learned,
    last_holders,
    refit_reason,
    sources_fingerprint,
)
from tollspark.training.sample import Sources
from tollspark.training.screening import screened
from tollspark.training.starter import with_starter
from tollspark.training.steps import learn_fallback, plan_views
from tollspark.training.targets import ModelRefs, Training
from tollspark.training.tasks import TaskScheduler

# Any large feed repeats some source texts, such as "thanks!". Below this share of its sample, they cause no refit.
_STRAY_OVERLAP = 0.02
_STARTER_NOTES = {
    "alone": "There are no sources, so the models learned from the bundled starter set of model-written, "
    "model-labelled posts. `tollspark sample` picks the posts that are most worth labelling.",
    "joined": "The bundled starter set of model-written, model-labelled posts joined the sources, to cover more "
    "topics. --set starter.join=false leaves it out.",
}
_KNOWN_FAULTS = {
    "overrated_accuracy": "the first release built it, whose models overrate their accuracy",
    "masked_negator": 'it took a word such as "not" for a search term, and did not read it',
}
_MENDING = {
    "random": "Check that its label column is the right one, and that its rows were not shuffled.",
    "inverted": "If its scale runs the other way, turn it round with a label_map for that input.",
}


class SourceChanges:
    """Compares tonight's sources, whose fingerprint is `current`, with earlier ones. It keeps the sketches in the run.

    A model is compared with the sources that it was built from, so slight changes add up over the nights.
    """

    def __init__(self, job: Job, plan: Plan, current: str) -> None:
        self._job, self._plan, self._current = job, plan, current
        self.is_slight = functools.cache(self._is_slight)
        if plan.sources:
            if not job.cache.has(ref := Ref(SourceSketch, current)):
                job.cache.write(ref, pack(SourceSketch.of(plan.sources, job.cache)))
            self._sketch = job.cache.load(ref)
            job.run.write_model(f"sources-{current}", job.cache.read(ref), job.previous)

    def _is_slight(self, earlier: str | None) -> bool:
        job, name = self._job, f"sources-{earlier}"
        if earlier == self._current or not (self._plan.sources and job.config.refit.source_change):
            return False
        runs = map(job.output.run, reversed(job.earlier))
        holder = next((run for run in runs if run.files.info(run.model_path(name))), None)
        if holder is None or holder.scale != self._plan.scale:
            return False
        try:
            sketch = unpack(content := holder.read_model(name), SourceSketch, holder.model_path(name))
        except InputError:
            return False
        job.run.write_model(name, content, holder)
        return sketch.change_to(self._sketch) <= job.config.refit.source_change


@dataclass(frozen=True)
class Assignments:
    """The model of each target that has one, and the pooled model for any other collection."""

    scale: Scale
    targets: dict[str, Assignment]
    fallback: Assignment
    themes: Mapping[str, str] = field(default_factory=dict)
    """The id of each target's themes, which are already in the run's `models/`."""


@dataclass(frozen=True)
class Refits:
    """Which targets keep their models, and the `training` of the rest."""

    training: Training
    kept: dict[str, Assignment]
    holders: dict[str, RunFolder]
    """The run that holds each target's last model."""
    reasons: dict[str, str | None]
    """Why that model will not do."""
    fingerprints: dict[str, dict[str, str]]


def plan_refits(job: Job, plan: Plan) -> Refits:
    """Compare each target's inputs with those of its last model."""
    training = start_training(job.executor, job.scheduler, plan.sources, plan.scale, job.config.method(), job.progress)
    training = replace(training, targets=plan.targets)
    # Taken before the starter set joins, so that a release with more starter posts refits nothing.
    fingerprints = {name: fingerprints_of(training, name, plan.scale) for name in plan.targets}
    holders = last_holders(job.output, job.run.id, plan.targets.keys())
    changes = SourceChanges(job, plan, sources_fingerprint(training.sources, plan.scale))
    reasons = {
        name: _refit_reason(job, plan, name, fingerprints[name], holder, changes) for name, holder in holders.items()
    }
    kept = {
        name: Assignment(run.manifest.models[name], run.read_model, "kept")
        for name, run in holders.items()
        if reasons[name] is None
    }
    for reason, fault in _KNOWN_FAULTS.items():
        if wrong := [name for name in reasons if reasons[name] == reason]:
            job.warnings.append(f"The model of {some(wrong)} is replaced, since {fault}. Some labels change with it.")
    if behind := [name for name, one in kept.items() if changes.is_slight(one.entry.basis.get("sources_changed"))]:
        job.warnings.append(
            f"The sources have changed by less than refit.source_change, so the model of {some(behind)} is kept and "
            "has not learned from the change. Add --refit to use it now."
        )
    wanted = {name: target for name, target in plan.targets.items() if name not in kept}
    _note_lost_labels(job, plan, {name: reasons.get(name) for name in wanted})
    for name in [name for name in wanted if reasons.get(name) in ("grown", "drifted")]:
        if has_whole_model(holders[name], holders[name].manifest.models[name]):
            wanted[name] = replace(wanted[name], anchor=carried_anchor(name, wanted[name], holders[name], job.cache))
    return Refits(with_starter(screened(replace(training, targets=wanted))), kept, holders, reasons, fingerprints)


def start_training(
    executor: Executor, scheduler: TaskScheduler, sources: Sources, scale: Scale, method: Method, progress: Progress
) -> Training:
    """A training without targets yet, whose pretrained models are checked and on their way to the executors."""
    views = plan_views(method, len(scale), scheduler.cache)
    specs = [spec for view in views for spec in view.specs]
    for spec in specs:
        spec.read(["A model that cannot run is refused now, and not after training."])
    executor.share_checkpoints([spec.checkpoint for spec in specs])
    return Training(scheduler, sources, {}, len(scale), method, views, progress)


def assign_models(job: Job, plan: Plan, refits: Refits, learned: Mapping[str, ModelRefs]) -> Assignments:
    """The kept models and the `learned` ones. A target whose training failed joins `job.failed`."""
    assigned, checkpoints = (
        dict(refits.kept),
        [spec.checkpoint for view in refits.training.views for spec in view.specs],
    )
    revisions = {checkpoint.name: checkpoint.revision for checkpoint in checkpoints if checkpoint.revision}
    for name, refs in learned.items():
        if cause := job.scheduler.failures.get(refs.model):
            job.failed[name] = cause
            continue
        facts = {"n_posts": plan.targets[name].sample.n_posts, "left_out": plan.left_out(name)}
        entry, holder = (
            _entry(refs, job.run, refits, basis=refits.fingerprints[name], revisions=revisions, **facts),
            refits.holders.get(name),
        )
        status = "replaced" if holder else "new"
        assigned[name] = Assignment(entry, refs.reader(job.cache), status, refits.reasons.get(name), holder)
    if job.failed and not assigned:
        raise RuntimeError(f"No target could be modelled. The first cause: {next(iter(job.failed.values()))}")
    _note_sources(job, [assignment.entry for assignment in assigned.values()])
    return Assignments(plan.scale, dict(sorted(assigned.items())), _fallback(job, refits))


def _fallback(job: Job, refits: Refits) -> Assignment:
    refs = learn_fallback(refits.training)
    return Assignment(_entry(refs, job.run, refits), refs.reader(job.cache), "pooled")


def _refit_reason(
    job: Job, plan: Plan, name: str, basis: dict[str, str], holder: RunFolder, changes: SourceChanges
) -> str | None:
    if job.request.refit:
        return "requested"
    target, entry, compared = plan.targets[name], holder.manifest.models[name], dict(basis)
    if changes.is_slight(entry.basis.get("sources_changed")):
        del compared["sources_changed"]
    if plan.left_out(name) - entry.left_out < _STRAY_OVERLAP * target.sample.n_posts:
        del compared["overlap_changed"]
    # A label whose text is no longer at hand lives on in the model, which a refit would end.
    user_labels = job.cache.load(target.user_labels) if target.user_labels else None
    textless = None if plan.labels.some_unknown else plan.labels.textless.get(name, set())
    if (textless is None or textless) and has_learned(holder, entry, user_labels, textless):
        del compared["labels_changed"]
    return refit_reason(name, target, compared, holder, job.config.refit, job.cache)


def _note_lost_labels(job: Job, plan: Plan, reasons: Mapping[str, str | None]) -> None:
    for name, reason in reasons.items():
        ref = plan.targets[name].user_labels
        used = job.cache.load(ref).posts.keys.tolist() if ref else []
        if lost := plan.labels.textless.get(name, set()).difference(used):
            job.warnings.append(
                f"The new model of {name} goes without {len(lost):,} stored labels: their posts have left the feed, "
                "and output.text = false kept no texts."
            )
        elif reason == "labels_changed" and not ref:
            job.warnings.append(
                f"The last model of {name} had labels, and none is stored or given now, so the new one has none. If "
                "that is not meant, give --labels once."
            )


def saved_models(job: Job, saved: RunFolder, targets: Posts, history: Output | None) -> Assignments:
    """A saved run's models, then those of earlier runs in its `history`, then its pooled model."""
    names = sorted(targets.ingested.collections.keys() - job.failed.keys())
    holders = last_holders(history, saved.id, set(names) - saved.manifest.models.keys()) if history else {}
    fallback, assigned = Assignment(saved.manifest.fallback, saved.read_model, "pooled"), {}
    for name in names:
        run = holders.get(name, saved)
        entry = run.manifest.models.get(name) if run.scale == saved.scale else None
        assigned[name] = Assignment(entry, run.read_model, "kept") if entry and entry.basis else fallback
    if without := [name for name, assignment in assigned.items() if assignment is fallback]:
        job.warnings.append(
            f"Run {saved.id} has no model for {some(without, 10)}, so the "
            "pooled model is used. `tollspark run` would adapt one."
        )
    _note_older_methods(job, assigned)
    with_views = (one for one in assigned.values() if "members_changed" in one.entry.basis)
    specs = (spec for one in with_views for spec in Models(one.read).open(one.entry.model_id).specs)
    job.executor.share_checkpoints([spec.checkpoint for spec in specs])
    return Assignments(saved.scale, assigned, fallback)


def _entry(refs: ModelRefs, run: RunFolder, refits: Refits, **facts: object) -> ModelEntry:
    ids = {"model_id": refs.model.key, "pooled_id": refs.pooled.key, "tuned_id": refs.tuned_id, "since": run.id}
    versions = {"feature_version": FEATURE_VERSION, "method_version": METHOD_VERSION}
    sources = {"starter": refits.training.starter, "unreliable_sources": refits.training.unreliable}
    return ModelEntry.model_validate(ids | versions | sources | facts)


def _note_sources(job: Job, entries: Sequence[ModelEntry]) -> None:
    job.warnings += [note for kind, note in _STARTER_NOTES.items() if any(one.starter == kind for one in entries)]
    unreliable = {name: fault for entry in entries for name, fault in entry.unreliable_sources.items()}
    job.warnings += [
        f"The labels of the source {name} look {fault}, so it was given no weight. {_MENDING[fault]} "
        "--set selection.screen_labels=false keeps it."
        for name, fault in sorted(unreliable.items())
    ]


def _note_older_methods(job: Job, assigned: Mapping[str, Assignment]) -> None:
    if older := [name for name, one in assigned.items() if one.entry.method_version < METHOD_VERSION]:
        job.warnings.append(
            f"The first release built the model of {some(older)}, so it overrates its accuracy. `tollspark run` "
            "would replace it."
        )
