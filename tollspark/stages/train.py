"""Giving every target a model: the one it had, a new one, or a saved run's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tollspark.core.messages import some
from tollspark.core.scale import Scale
from tollspark.learn.settings import METHOD_VERSION
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.stages.sample.plan import Plan
from tollspark.stages.sample.score_tables import prepare_members, prepare_saved
from tollspark.store.cache import Cache
from tollspark.store.manifest import ModelEntry
from tollspark.store.output import Output
from tollspark.store.run import RunFolder
from tollspark.text.features import FEATURE_VERSION
from tollspark.training.fingerprints import fingerprints_of
from tollspark.training.refit import Assignment, has_learned, last_holders, refit_reason
from tollspark.training.steps import learn_fallback, learn_models
from tollspark.training.targets import ModelRefs

# Any large feed repeats some source texts, such as "thanks!". Below this share of its sample, they cause no refit.
_STRAY_OVERLAP = 0.02


@dataclass(frozen=True)
class Assignments:
    scale: Scale
    targets: dict[str, Assignment]
    fallback: Assignment


def assign_models(job: Job, plan: Plan) -> Assignments:
    method, n_classes = job.config.method(), len(plan.scale)
    holders = last_holders(job.output, job.run.id, plan.targets.keys())
    others = prepare_members(job, plan.targets, n_classes)
    bases = {
        name: fingerprints_of(target, plan.sources, plan.scale, method) | others.get(name, {})
        for name, target in plan.targets.items()
    }
    reasons = {name: _refit_reason(job, plan, name, bases[name], holder) for name, holder in holders.items()}
    untaught = [name for name in reasons if reasons[name] == "labels_changed" and not plan.targets[name].user_labels]
    if untaught:
        job.warnings.append(f"The last models of {some(untaught)} had labels, and this run has none: give --labels.")
    kept = {name: holders[name] for name, reason in reasons.items() if reason is None}
    assigned = {name: Assignment(run.manifest.models[name], run.read_model, "kept") for name, run in kept.items()}

    _note_older_methods(job, assigned)
    wanted = {name: target for name, target in plan.targets.items() if name not in kept}
    learned = learn_models(job.scheduler, plan.sources, wanted, n_classes, method, job.progress) if wanted else {}
    for name, refs in learned.items():
        if cause := job.scheduler.failures.get(refs.model):
            job.failed[name] = cause
            continue
        n_posts = plan.targets[name].sample.n_posts
        entry = _entry(refs, job.run, basis=bases[name], n_posts=n_posts, left_out=plan.left_out(name))
        status = "replaced" if name in holders else "new"
        assigned[name] = Assignment(entry, _reader(refs, job.cache), status, reasons.get(name), holders.get(name))
    if not assigned:
        raise RuntimeError(f"No target could be modelled. The first cause: {next(iter(job.failed.values()))}")
    fallback = learn_fallback(job.scheduler, plan.sources, n_classes, method.words_only())
    pooled = Assignment(_entry(fallback, job.run), _reader(fallback, job.cache), "pooled")
    return Assignments(plan.scale, dict(sorted(assigned.items())), pooled)


def _refit_reason(job: Job, plan: Plan, name: str, basis: dict[str, str], holder: RunFolder) -> str | None:
    if job.request.refit:
        return "requested"
    target, entry, compared = plan.targets[name], holder.manifest.models[name], dict(basis)
    if plan.left_out(name) - entry.left_out < _STRAY_OVERLAP * target.sample.n_posts:
        del compared["overlap_changed"]
    # Those who feed only tonight's posts no longer have the ones that they labelled.
    user_labels = job.cache.load(target.user_labels) if target.user_labels else None
    if plan.labelled_posts_absent and has_learned(holder, entry, user_labels):
        del compared["labels_changed"]
    return refit_reason(name, target, compared, holder, job.config.refit, job.cache)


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
    prepare_saved(job, assigned.values())
    return Assignments(saved.scale, assigned, fallback)


def _entry(refs: ModelRefs, run: RunFolder, **facts: object) -> ModelEntry:
    ids = {"model_id": refs.model.key, "pooled_id": refs.pooled.key, "since": run.id}
    return ModelEntry.model_validate(
        ids | {"feature_version": FEATURE_VERSION, "method_version": METHOD_VERSION} | facts
    )


def _note_older_methods(job: Job, assigned: Mapping[str, Assignment]) -> None:
    if older := [name for name, one in assigned.items() if one.entry.method_version < METHOD_VERSION]:
        job.warnings.append(
            f"An earlier release's method built the model of {some(older)}. It is kept so that trends stay comparable. "
            "To use the present method, add --refit to `tollspark run` once."
        )


def _reader(refs: ModelRefs, cache: Cache) -> Callable[[str], bytes]:
    return lambda model_id: cache.read(refs.model if model_id == refs.model.key else refs.pooled)
