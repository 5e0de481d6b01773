"""Cross-source validation: groups of similar sources take turns as targets."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tollspark.core.settings import Method, TransferSettings
from tollspark.model.linear import Pooled
from tollspark.model.trust import TransferParams
from tollspark.store.cache import Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.training.adaptation import MIN_POSTS
from tollspark.training.profiles import SIBLING_SIMILARITY, STARTER_PREFIX, Selection
from tollspark.training.sample import Sample, Sampled, Sources
from tollspark.training.search_terms import names_of
from tollspark.training.targets import Target, build_members, build_profiles, build_selections, without_texts_of
from tollspark.training.tasks import Task, TaskScheduler
from tollspark.training.transfer import MIN_SOURCES, Trial, choose_params, group_similar, unvalidated
from tollspark.training.word_classifier import Member
from tollspark.training.words import adapt_words

_HELD_OUT_SOURCES, _HELD_OUT_POSTS, _POOLED_POSTS = 15, 1500, 60_000


def validate_words(scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method) -> TransferParams:
    """How much a word model should transfer from these sources, and how far to trust it."""
    if not method.transfer.validate_on_sources or len(_draw(sources, method.seed)) < MIN_SOURCES:
        return unvalidated(method.transfer)

    def trials() -> list[Task]:
        return [trial for _, trial in held_out_trials(scheduler, sources, n_classes, method).values()]

    return chosen_params(scheduler, sources, (n_classes, method), trials, method.transfer)


def chosen_params(
    scheduler: TaskScheduler,
    sources: Sources,
    key: tuple,
    trials: Callable[[], list[Task]],
    settings: TransferSettings,
    search: bool = True,
) -> TransferParams:
    """The best amounts on a view's `trials`. They depend on the sources and `key` alone, and are cached by those."""
    ref = Ref(TransferParams, fingerprint({name: source.ref for name, source in sources.items()}, key, code_version()))
    if not scheduler.cache.has(ref):
        scheduler.build(tasks := trials())
        done = [scheduler.require(task.result) for task in tasks]
        scheduler.cache.write(
            ref, pack(choose_params(done, settings, search) if len(done) >= MIN_SOURCES else unvalidated(settings))
        )
    return scheduler.cache.load(ref)


def _draw(sources: Sources, seed: int) -> list[str]:
    """Large sources are likelier to be drawn, since they say more. Starter posts are easier than real ones."""
    real = (name for name in sources if not name.startswith(STARTER_PREFIX))
    names = sorted(name for name in real if sources[name].n_posts >= MIN_POSTS)
    sizes = np.array([min(sources[name].n_posts, _HELD_OUT_POSTS) for name in names])
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(names)) / sizes)
    return [names[index] for index in order[:_HELD_OUT_SOURCES]]


def _as_targets(
    scheduler: TaskScheduler, sources: Sources, names: list[str], n_classes: int, method: Method
) -> dict[str, Target]:
    heads = {}
    for name in names:
        head = scheduler.cache.load(sources[name].ref).head(_HELD_OUT_POSTS)
        heads[name] = Sampled(scheduler.cache.add_value(head), len(head))
    build_profiles(scheduler, [*sources.values(), *heads.values()], n_classes)
    among = build_selections(scheduler, [Target(name, heads[name], heads, n_classes, method) for name in heads])
    similarities = [scheduler.require(ref).similarities for ref in among]
    groups = group_similar(np.array([[row[name] for name in names] for row in similarities]))

    smaller = method.sampling.model_copy(update={"pooled_posts": min(method.sampling.pooled_posts, _POOLED_POSTS)})
    method, targets = method.model_copy(update={"sampling": smaller}), dict[str, Target]()
    for group in groups:
        held = [names[index] for index in group]
        left_out = {*held, *_siblings(held, dict(zip(names, similarities, strict=True)), sources)}
        others = {name: source for name, source in sources.items() if name not in left_out}
        rest = without_texts_of(scheduler.cache, others, [heads[name] for name in held])
        targets |= {name: Target(name, heads[name], rest, n_classes, method) for name in held if rest}
    build_profiles(scheduler, [source for one in targets.values() for source in one.sources.values()], n_classes)
    return targets


def _siblings(held: list[str], similarities: Mapping[str, Mapping[str, float]], sources: Sources) -> list[str]:
    """Sources that are all alike would vouch for each other. With the starter set to learn from, none has to stay."""
    if not any(name.startswith(STARTER_PREFIX) for name in sources):
        return []
    return [other for name in held for other, alike in similarities[name].items() if alike >= SIBLING_SIMILARITY[0]]


def held_out_trials(
    scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method, names: Sequence[str] = ()
) -> dict[str, tuple[Target, Task]]:
    """Each held-out source as a target, with its members trained, and the task that adapts a word model to it.

    Without `names`, the sources to hold out are drawn.
    """
    named = _as_targets(scheduler, sources, list(names) or _draw(sources, method.seed), n_classes, method)
    targets = list(named.values())
    selections = build_selections(scheduler, targets)
    members = build_members(scheduler, targets, selections)
    tasks = [
        Task(
            "hold out",
            _trial,
            (target.sample.ref, target.pooled.result, *parts, target.method, target.name),
            target.sample.n_posts,
        )
        for target, *parts in zip(targets, members, selections, strict=True)
    ]
    return dict(zip(named, zip(targets, tasks, strict=True), strict=True))


def _trial(
    held_out: Sample, pooled: Pooled, members: list[Member], selection: Selection, method: Method, name: str
) -> Trial:
    linears = [member.linear for member in members]
    names = names_of(name, held_out, pooled) if method.members.neutralise_search_terms else ""
    adaptation = adapt_words(held_out.collection(names), pooled, linears, selection.member_similarities, method)
    likeness = float(np.median(selection.real_similarities or [1]))
    return Trial(adaptation.found.outputs, held_out.labels, selection.expected_mix, pooled.class_mix, likeness)
