"""Giving every target a model: the one it had, a new one, or a saved run's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tollspark.errors import InputError
from tollspark.scale import Scale
from tollspark.stages.assignment import Assignment, basis_of, last_holders, refit_reason
from tollspark.stages.ensembles import Sources
from tollspark.stages.given import gather_labels
from tollspark.stages.job import Job
from tollspark.stages.learning import ModelRefs, Target, learn_fallback, learn_models
from tollspark.stages.overlap import find_overlap
from tollspark.stages.posts import Posts
from tollspark.stages.preparing import match_tables, prepare_members, prepare_saved
from tollspark.stages.sampling import draw_samples
from tollspark.store.cache import Cache
from tollspark.store.manifest import ModelEntry
from tollspark.store.models import require_same_features
from tollspark.store.run import RunFolder


@dataclass(frozen=True)
class Plan:
    scale: Scale
    sources: Sources
    targets: Mapping[str, Target]


@dataclass(frozen=True)
class Assignments:
    scale: Scale
    targets: dict[str, Assignment]
    fallback: Assignment


def sample_collections(job: Job, sources: Posts, targets: Posts) -> Plan:
    """Draw the samples, and keep every post that has both roles out of training."""
    cache, method, scale = job.cache, job.config.method(), Scale(tuple(sources.ingested.scale or ()))
    drawn, target_samples = draw_samples(cache, sources, method, targets), draw_samples(cache, targets, method)
    sources.note_sampling(drawn.also_targets, sum(one.n_conflicts for one in drawn.drawn.values()))
    overlap = find_overlap(cache, sources, drawn, targets, method.seed)
    given, warnings = gather_labels(cache, job.request, targets, target_samples, scale)
    job.warnings += warnings
    tables = match_tables(job, targets)

    planned, shared = {}, drawn.sampled()
    for name, sample in target_samples.sampled().items():
        if name in job.failed:
            continue
        if remaining := overlap.sources_for(name, shared, cache):
            planned[name] = Target(sample, remaining, given.get(name), tuple(table[name] for table in tables))
        else:
            job.failed[name] = f"Every source post is also a target post, so nothing is left to train {name} on."
    if not planned:
        raise InputError(f"{next(iter(job.failed.values()))} Give other labelled collections as --sources.")
    return Plan(scale, shared, planned)


def assign_models(job: Job, plan: Plan) -> Assignments:
    method, n_classes = job.config.method(), len(plan.scale)
    holders = last_holders(job.output, job.run.id, plan.targets.keys())
    others = prepare_members(job, plan.targets, n_classes)
    bases = {
        name: basis_of(target, plan.sources, plan.scale, method) | others.get(name, {})
        for name, target in plan.targets.items()
    }
    reasons = {
        name: "requested"
        if job.request.refit
        else refit_reason(name, plan.targets[name], bases[name], holder, job.config.refit, job.cache)
        for name, holder in holders.items()
    }
    kept = {name: holders[name] for name, reason in reasons.items() if reason is None}
    assigned = {name: Assignment(run.manifest.models[name], run.read_model, "kept") for name, run in kept.items()}

    wanted = {name: target for name, target in plan.targets.items() if name not in kept}
    learned = learn_models(job.workshop, plan.sources, wanted, n_classes, method, job.progress) if wanted else {}
    for name, refs in learned.items():
        if cause := job.workshop.failures.get(refs.model):
            job.failed[name] = cause
            continue
        target = plan.targets[name]
        left_out = sum(one.n_posts for one in plan.sources.values()) - sum(
            one.n_posts for one in target.sources.values()
        )
        entry = _entry(refs, job.run, basis=bases[name], n_posts=target.sample.n_posts, left_out=left_out)
        status = "replaced" if name in holders else "new"
        assigned[name] = Assignment(entry, _reader(refs, job.cache), status, reasons.get(name), holders.get(name))
    if not assigned:
        raise RuntimeError(f"No target could be modelled. The first cause: {next(iter(job.failed.values()))}")
    fallback = learn_fallback(job.workshop, plan.sources, n_classes, method.words_only())
    pooled = Assignment(_entry(fallback, job.run), _reader(fallback, job.cache), "pooled")
    return Assignments(plan.scale, dict(sorted(assigned.items())), pooled)


def saved_models(job: Job, saved: RunFolder, targets: Posts) -> Assignments:
    """A saved run's models; its pooled model for the collections that it has none for."""
    require_same_features(saved)
    fallback, assigned = Assignment(saved.manifest.fallback, saved.read_model, "pooled"), {}
    for name in sorted(targets.ingested.collections.keys() - job.failed.keys()):
        entry = saved.manifest.models.get(name)
        assigned[name] = Assignment(entry, saved.read_model, "kept") if entry and entry.basis else fallback
    if without := [name for name, assignment in assigned.items() if assignment is fallback]:
        job.warnings.append(
            f"Run {saved.id} has no model for {', '.join(without[:10])}{' and more' * (len(without) > 10)}, so the "
            "pooled model is used. `tollspark run` would adapt one."
        )
    prepare_saved(job, saved, [assignment.entry for assignment in assigned.values()])
    return Assignments(saved.scale, assigned, fallback)


def _entry(refs: ModelRefs, run: RunFolder, **facts: object) -> ModelEntry:
    return ModelEntry.model_validate(
        {"model_id": refs.model.key, "pooled_id": refs.pooled.key, "since": run.id} | facts
    )


def _reader(refs: ModelRefs, cache: Cache) -> Callable[[str], bytes]:
    return lambda model_id: cache.read(refs.model if model_id == refs.model.key else refs.pooled)
