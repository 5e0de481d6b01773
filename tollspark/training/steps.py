"""From samples to a model per target: profile, validate, select, train, adapt.

A step's results are in the cache, and come in the order of the targets. What failed is in the scheduler's `failures`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tollspark.encoder.classifier import ClassifierSpec
from tollspark.model.trust import TransferParams
from tollspark.model.views import view_class
from tollspark.store.cache import Cache, Ref
from tollspark.training.combine import combine_views
from tollspark.training.embedding import embed_samples, embedded_ref, first_posts
from tollspark.training.encoder import Embedded
from tollspark.training.encoder_plan import encoder_trainers, languages_of, tuned
from tollspark.training.profiles import Selection
from tollspark.training.sample import Answers, Sample, Sampled
from tollspark.training.sources import screened, with_starter
from tollspark.training.targets import (
    ModelRefs,
    Target,
    Training,
    build_members,
    build_profiles,
    build_selections,
    pooled_task,
)
from tollspark.training.tasks import Call, Task
from tollspark.training.validation import validate_words
from tollspark.training.word_classifier import Member
from tollspark.training.words import fit_target_model, pooled_model

# How many of the posts that a table scores are added to the sample, to judge it and to learn from it.
_TABLE_POSTS = 2000


def profile(training: Training) -> None:
    """Count the pivot statistics of every collection."""
    collections = {sample for one in training.targets.values() for sample in (one.sample, *one.sources.values())}
    with training.progress.stage("profile", f"pivot statistics of {len(collections)} collections"):
        build_profiles(training.scheduler, sorted(collections, key=lambda sample: sample.ref.key), training.n_classes)


def validate(training: Training) -> list[TransferParams]:
    """How much each target should transfer, as held-out sources show."""
    with training.progress.stage("validate", "holding out sources, to decide how much to transfer"):
        return [
            validate_words(training.scheduler, training.validation_sources(name), target.n_classes, target.method)
            for name, target in training.targets.items()
        ]


def select(training: Training) -> list[Ref[Selection]]:
    """Each target's top sources, by H-similarity and complementarity."""
    n_pairs = len(training.sources) * len(training.targets)
    with training.progress.stage("select", f"similarity of {n_pairs:,} pairs, and the top sources"):
        return build_selections(training.scheduler, list(training.targets.values()))


def train(training: Training, selections: Sequence[Ref[Selection]]) -> list[list[Ref[Member]]]:
    """The pooled classifier, and for each target an SCL classifier per chosen source."""
    with training.progress.stage("train", "the pooled classifier, and one per chosen pair"):
        return build_members(training.scheduler, list(training.targets.values()), selections)


def adapt(
    training: Training,
    members: Sequence[list[Ref[Member]]],
    selections: Sequence[Ref[Selection]],
    params: Sequence[TransferParams],
) -> dict[str, ModelRefs]:
    """Each target's model: TOLL and MSIDA adapt its word model, and then any other views join that."""
    scheduler, tasks, models = training.scheduler, [], {}
    with training.progress.stage("adapt", "TOLL and MSIDA for each target"):
        for (name, target), *parts, own in zip(training.targets.items(), members, selections, params, strict=True):
            pooled, amounts = target.pooled.result, scheduler.cache.add_value(own)
            given = target.method, target.labels, name, target.answers
            arguments = target.sample.ref, pooled, pooled.key, *parts, amounts, *given
            tasks.append(Task("adapt", fit_target_model, arguments, 3 * target.sample.n_posts))
            models[name] = ModelRefs(tasks[-1].result, pooled)
        scheduler.build(tasks, scheduler.adapter)
    fitted = {name: refs for name, refs in models.items() if refs.model not in scheduler.failures}
    return models | _add_views(training, fitted) if training.has_views else models


def _add_views(training: Training, models: dict[str, ModelRefs]) -> dict[str, ModelRefs]:
    scheduler, method, tasks = training.scheduler, training.method, {}
    drawn = {name: _posts_of(training.targets[name], scheduler.cache, method.encoder.target_posts) for name in models}
    posts, spec = {name: own for name, (own, _) in drawn.items()}, training.encoder
    tuning, languages = (tuned(training, spec), languages_of(spec, method)) if spec else (None, [])
    with training.progress.stage("encode", "pretrained models read the posts that the cache lacks"):
        encoders = encoder_trainers(training, spec, tuning, posts) if spec else {}
        for classifier in training.classifiers.values():
            embed_samples(scheduler, classifier, posts.values())
    with training.progress.stage("join", "weighing the other views, and distilling them into the word models"):
        for name, (own, n_drawn) in drawn.items():
            target, words = training.targets[name], (models[name].model, models[name].pooled)
            answers = [
                Call("classify", _answers_of, (teacher, classifier, own.ref, embedded_ref(classifier, own)))
                for teacher, classifier in training.classifiers.items()
            ]
            views = training.exported, encoders.get(name), [*answers, *target.scores]
            arguments = *words, *views, own.ref, n_drawn, target.selection.result, method, languages
            tasks[name] = Task("combine", combine_views, arguments, 3 * own.n_posts)
        scheduler.build(tasks.values(), scheduler.adapter)
    return {
        name: ModelRefs(
            replace(task.result, subclass=view_class), models[name].pooled, tuning.weights if tuning else None
        )
        for name, task in tasks.items()
    }


def _answers_of(teacher: str, classifier: ClassifierSpec, posts: Sample, outputs: Embedded) -> Answers:
    return Answers(teacher=teacher, posts=posts, scores=outputs.vectors[:, 0], classifier=classifier)


def _posts_of(target: Target, cache: Cache, limit: int) -> tuple[Sampled, int]:
    """The first posts of the sample, then those that were labelled or scored; and how many the former are."""
    parts = [first_posts(cache.load(target.sample.ref), limit)]
    parts += [cache.load(answers).posts for answers in (target.labels, target.answers) if answers]
    parts += [first_posts(cache.load(table).posts, _TABLE_POSTS) for table in target.scores]
    languages = np.concatenate([part.languages for part in parts]).tolist()
    whole = Sample.joined(parts, languages)
    distinct = whole.take(np.sort(np.unique(whole.keys, return_index=True)[1]))
    return Sampled(cache.add_value(distinct), len(distinct)), len(parts[0])


def learn_models(training: Training) -> dict[str, ModelRefs]:
    """All the steps at once, for evaluation and benchmarks."""
    profile(training := with_starter(screened(training)))
    params, selections = validate(training), select(training)
    return adapt(training, train(training, selections), selections, params)


def learn_fallback(training: Training) -> ModelRefs:
    """The pooled classifier as a model, for collections that have none of their own."""
    scheduler, method = training.scheduler, training.method.words_only()
    pooled = pooled_task(training.sources, training.n_classes, method)
    validated = validate_words(scheduler, training.sources, training.n_classes, method)
    scheduler.build([pooled])
    params = replace(validated, members=0, self_training=0, class_mix=0, temperature=1.0, n_held_out=0, gain=0.0)
    model = pooled_model(scheduler.require(pooled.result), pooled.result.key, params, method)
    return ModelRefs(scheduler.cache.add_value(model), pooled.result)
