"""Giving every target a model: the one it had, a new one, or a saved run's."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tollspark.core.errors import InputError, some
from tollspark.core.progress import Progress
from tollspark.core.scale import Scale, starter_scale
from tollspark.core.settings import METHOD_VERSION, Method
from tollspark.model.own_words import OwnWords
from tollspark.model.predictor import TargetModel
from tollspark.model.relevance import Relevance
from tollspark.model.views import view_class
from tollspark.spark.executor import Executor
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.sample import Overlap, draw_samples, find_overlap
from tollspark.spark.teachers import note_draws, stored_answers, with_answers
from tollspark.store.answers import StoredAnswers
from tollspark.store.cache import Cache, Ref
from tollspark.store.codec import pack, unpack
from tollspark.store.labels import StoredLabels
from tollspark.store.models import Models
from tollspark.store.output import Output
from tollspark.store.run import ModelEntry, RunFolder
from tollspark.text.features import FEATURE_VERSION
from tollspark.training.refit import (
    Assignment,
    SourceSketch,
    fingerprints_of,
    has_learned,
    last_holders,
    refit_reason,
    sources_fingerprint,
)
from tollspark.training.sample import Sources
from tollspark.training.sources import screened, with_starter
from tollspark.training.steps import learn_fallback
from tollspark.training.targets import ModelRefs, Target, Training
from tollspark.training.tasks import TaskScheduler

# Any large feed repeats some source texts, such as "thanks!". Below this share of its sample, they cause no refit.
_STRAY_OVERLAP = 0.02
_STARTER_NOTES = {
    "alone": "There are no sources, so the models learned from the bundled starter set of model-written, "
    "model-labelled posts, and from any labels that you gave. `tollspark sample` picks posts that are worth labelling.",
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
    """Compares tonight's sources with earlier ones. It keeps the sketches in the run.

    A model is compared with the sources that it was built from, so slight changes add up over the nights.
    """

    def __init__(self, job: Job, sources: Sources) -> None:
        self._job, self._sources, self._current = job, sources, (current := sources_fingerprint(sources, job.scale))
        self.is_slight = functools.cache(self._is_slight)
        if sources:
            if not job.cache.has(ref := Ref(SourceSketch, current)):
                job.cache.write(ref, pack(SourceSketch.of(sources, job.cache)))
            self._sketch = job.cache.load(ref)
            job.run.write_model(f"sources-{current}", job.cache.read(ref), job.previous)

    def _is_slight(self, earlier: str | None) -> bool:
        job, name = self._job, f"sources-{earlier}"
        if earlier == self._current or not (self._sources and job.config.refit.source_change):
            return False
        runs = map(job.output.run, reversed(job.earlier))
        holder = next((run for run in runs if run.files.info(run.model_path(name))), None)
        if holder is None or holder.scale != job.scale:
            return False
        try:
            sketch = unpack(content := holder.read_model(name), SourceSketch, holder.model_path(name))
        except InputError:
            return False
        job.run.write_model(name, content, holder)
        return sketch.change_to(self._sketch) <= job.config.refit.source_change


def start_training(
    executor: Executor, scheduler: TaskScheduler, sources: Sources, scale: Scale, method: Method, progress: Progress
) -> Training:
    """A training without targets yet, whose pretrained models are checked and on their way to the executors."""
    training = Training.of(scheduler, sources, len(scale), method, progress)
    for spec in training.specs:
        spec.read(["A model that cannot run is refused now, and not after training."])
    executor.share_checkpoints([spec.checkpoint for spec in training.specs])
    return training


def sample_collections(job: Job, sources: Posts | None, posts: Posts) -> Training:
    """The training of all targets, with their samples and answers. No post that has both roles is trained on."""
    cache, method = job.cache, job.config.method()
    samples, shared, overlap = draw_samples(cache, posts, method).sampled(), {}, Overlap({})
    if sources is None:
        job.scale = starter_scale(job.config.input.scale)
    else:
        job.scale, drawn = Scale(tuple(sources.ingested.scale or ())), draw_samples(cache, sources, method, posts)
        sources.note_sampling(drawn.also_targets, sum(one.n_conflicts for one in drawn.drawn.values()))
        shared, overlap = drawn.sampled(), find_overlap(cache, sources, drawn, posts, method.seed)
    training, targets = start_training(job.executor, job.scheduler, shared, job.scale, method, job.progress), {}
    for name in (name for name in samples if name not in job.failed):
        if (own := overlap.sources_for(name, shared, cache)) or sources is None:
            left_out = sum(one.n_posts for one in shared.values()) - sum(one.n_posts for one in own.values())
            targets[name] = training.target(name, samples[name], own, left_out=left_out)
        else:
            job.failed[name] = f"Every source post is also a target post, so nothing is left to train {name} on."
    if job.failed and not targets:
        raise InputError(f"{next(iter(job.failed.values()))} Give other labelled collections as --sources.")
    return replace(training, targets=with_answers(job, posts, targets))


def keep_models(job: Job, training: Training) -> Training:
    """Give each target its last model if that will do. Gives the training of the others."""
    holders, changes = (
        last_holders(job.output, job.run.id, training.targets.keys()),
        SourceChanges(job, training.sources),
    )
    wanted = {}
    for name, target in training.targets.items():
        # Taken before the starter set joins, so that a release with more starter posts refits nothing.
        target = replace(target, basis=fingerprints_of(training, target, job.scale), last=(last := holders.get(name)))
        if last and (reason := _refit_reason(job, target, last, changes)) is None:
            job.models[name] = Assignment(last.manifest.models[name], last.read_model, "kept", last=last)
            continue
        wanted[name] = replace(target, reason=reason) if last else target
    for reason, fault in _KNOWN_FAULTS.items():
        if wrong := [name for name, target in wanted.items() if target.reason == reason]:
            job.warnings.append(f"The model of {some(wrong)} is replaced, since {fault}. Some labels change with it.")
    if behind := [
        name for name, one in job.models.items() if changes.is_slight(one.entry.basis.get("sources_changed"))
    ]:
        job.warnings.append(
            f"The sources have changed by less than refit.source_change, so the model of {some(behind)} is kept and "
            "has not learned from the change. Add --refit to use it now."
        )
    for target in wanted.values():
        _note_lost_labels(job, target)
    return with_starter(screened(replace(training, targets=wanted)))


def _refit_reason(job: Job, target: Target, holder: RunFolder, changes: SourceChanges) -> str | None:
    if job.request.refit:
        return "requested"
    entry, compared = holder.manifest.models[target.name], dict(target.basis)
    if changes.is_slight(entry.basis.get("sources_changed")):
        del compared["sources_changed"]
    if target.left_out - entry.left_out < _STRAY_OVERLAP * target.sample.n_posts:
        del compared["overlap_changed"]
    # A label whose text is no longer at hand lives on in the model, which a refit would end.
    labels = job.cache.load(target.labels) if target.labels else None
    if (target.textless or target.has_lost_labels) and has_learned(
        holder, entry, labels, None if target.has_lost_labels else target.textless
    ):
        del compared["labels_changed"]
    return refit_reason(target, compared, holder, job.config.refit, job.cache)


def _note_lost_labels(job: Job, target: Target) -> None:
    used = job.cache.load(target.labels).posts.keys.tolist() if target.labels else []
    if lost := target.textless.difference(used):
        job.warnings.append(
            f"The new model of {target.name} goes without {len(lost):,} stored labels: their posts have left the feed, "
            "and output.text = false kept no texts."
        )
    elif target.reason == "labels_changed" and not target.labels:
        job.warnings.append(
            f"The last model of {target.name} had labels, and none is stored or given now, so the new one has none. If "
            "that is not meant, give --labels once."
        )


def assign_models(job: Job, training: Training, learned: Mapping[str, ModelRefs]) -> None:
    """Give the other targets the `learned` models. One whose training failed joins `job.failed`."""

    def entry(refs: ModelRefs, **facts: object) -> ModelEntry:
        ids = {"model_id": refs.model.key, "pooled_id": refs.pooled.key, "tuned_id": refs.tuned_id, "since": job.run.id}
        versions = {"feature_version": FEATURE_VERSION, "method_version": METHOD_VERSION}
        sources = {"starter": training.starter, "unreliable_sources": training.unreliable}
        return ModelEntry.model_validate(ids | versions | sources | facts)

    revisions = {one.name: one.revision for one in (spec.checkpoint for spec in training.specs) if one.revision}
    for name, refs in learned.items():
        if cause := job.scheduler.failures.get(refs.model):
            job.failed[name] = cause
            continue
        target = training.targets[name]
        sizes = {"n_posts": target.sample.n_posts, "left_out": target.left_out, "n_answers": target.n_answers}
        refs = _with_additions(job.cache, refs, target.own_words, target.relevance)
        own = entry(refs, basis=target.basis, revisions=revisions, **sizes)
        status = "replaced" if target.last else "new"
        job.models[name] = Assignment(own, refs.reader(job.cache), status, target.reason, target.last)
    if job.failed and not job.models:
        raise RuntimeError(f"No target could be modelled. The first cause: {next(iter(job.failed.values()))}")
    job.models, refs = dict(sorted(job.models.items())), learn_fallback(training)
    refs = _with_additions(job.cache, refs, job.config.lexicon.of(""), None)
    job.fallback = Assignment(entry(refs), refs.reader(job.cache), "pooled")
    _note_sources(job, [assignment.entry for assignment in job.models.values()])


def _with_additions(
    cache: Cache, refs: ModelRefs, words: Mapping[str, str], relevance: Ref[Relevance] | None
) -> ModelRefs:
    """The model with the team's own words and its filter, which no step of training reads."""
    if not (words or relevance):
        return refs
    added = {"own_words": OwnWords(dict(words)) if words else None, "relevance": relevance and cache.load(relevance)}
    return replace(refs, model=cache.add_value(replace(cache.load(refs.model), **added)))  # type: ignore[arg-type]


def let_answers_stand(job: Job, targets: Mapping[str, Target]) -> None:
    """Give each model all of a language model's answers, also those that it has not learned from."""
    for name, assignment in job.models.items():
        if not ((target := targets[name]).standing or target.relevance):
            continue
        entry, content = assignment.entry, assignment.read(assignment.entry.model_id)
        model = unpack(content, TargetModel, subclass=view_class)
        now = replace(model, answers=job.cache.load(target.standing)) if target.standing else model
        if model.relevance and target.relevance:
            now = replace(now, relevance=replace(model.relevance, keys=job.cache.load(target.relevance).keys))
        if pack(now) != pack(model):
            ref = job.cache.add_value(now)
            entry = entry.model_copy(update={"model_id": ref.key, "fitted_id": entry.fit})
            read = functools.partial(_read, job.cache, ref, assignment.read)
            job.models[name] = replace(assignment, entry=entry, read=read)


def _read(cache: Cache, model: Ref[TargetModel], others: Callable[[str], bytes], file_id: str) -> bytes:
    return cache.read(model) if file_id == model.key else others(file_id)


def use_saved_models(job: Job, saved: RunFolder, posts: Posts, history: Output | None) -> None:
    """A saved run's models, then those of earlier runs in its `history`, then its pooled model."""
    names = sorted(posts.ingested.collections.keys() - job.failed.keys())
    holders = last_holders(history, saved.id, set(names) - saved.manifest.models.keys()) if history else {}
    job.scale, job.fallback = saved.scale, Assignment(saved.manifest.fallback, saved.read_model, "pooled")
    for name in names:
        run = holders.get(name, saved)
        entry = run.manifest.models.get(name) if run.scale == saved.scale else None
        own = Assignment(entry, run.read_model, "kept") if entry and entry.basis else job.fallback
        job.models[name] = replace(own, last=run)
    note_draws(job, StoredLabels(job.output).current())
    answers = StoredAnswers(job.output)
    for name, one in job.models.items():
        if teacher := one.entry.basis.get("teacher_changed"):
            note_draws(job, stored_answers(job, answers, name, teacher)[0])
    if without := [name for name, one in job.models.items() if one.status == "pooled"]:
        job.warnings.append(
            f"Run {saved.id} has no model for {some(without, 10)}, so the "
            "pooled model is used. `tollspark run` would adapt one."
        )
    with_views = (one for one in job.models.values() if "members_changed" in one.entry.basis)
    specs = (spec for one in with_views for spec in Models(one.read).open(one.entry.model_id).specs)
    job.executor.share_checkpoints([spec.checkpoint for spec in specs])


def _note_sources(job: Job, entries: Sequence[ModelEntry]) -> None:
    job.warnings += [note for kind, note in _STARTER_NOTES.items() if any(one.starter == kind for one in entries)]
    unreliable = {name: fault for entry in entries for name, fault in entry.unreliable_sources.items()}
    job.warnings += [
        f"The labels of the source {name} look {fault}, so it was given no weight. {_MENDING[fault]} "
        "--set selection.screen_labels=false keeps it."
        for name, fault in sorted(unreliable.items())
    ]
