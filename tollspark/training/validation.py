"""Cross-source validation: groups of similar sources take turns as targets."""

import numpy as np

from tollspark.execution.tasks import Task, TaskScheduler
from tollspark.learn.adaptation import MIN_POSTS, adapt
from tollspark.learn.profiles import Selection
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.learn.validation import MIN_SOURCES, Trial, choose_params, group_similar, unvalidated
from tollspark.learn.views.word_members import Member
from tollspark.model.pooled import Pooled
from tollspark.model.transfer import TransferParams
from tollspark.store.cache import Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.training.problems import Problem, Sampled, Sources, profile, select, train

_HELD_OUT_SOURCES, _HELD_OUT_POSTS, _POOLED_POSTS = 15, 1500, 60_000


def validate(scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method) -> TransferParams:
    """The policy for these sources. It depends on no target, so it is cached apart from them."""
    held_out = _draw(sources, method.seed)
    if not method.transfer.validate_on_sources or len(held_out) < MIN_SOURCES:
        return unvalidated(method.transfer)
    named = {name: source.ref for name, source in sources.items()}
    ref = Ref(TransferParams, fingerprint(named, n_classes, method, code_version()))
    if not scheduler.cache.has(ref):
        trials = [scheduler.require(trial) for _, trial in held_out_trials(scheduler, sources, n_classes, method)]
        enough = len(trials) >= MIN_SOURCES
        params = choose_params(trials, method.transfer) if enough else unvalidated(method.transfer)
        scheduler.cache.write(ref, pack(params))
    return scheduler.cache.load(ref)


def _draw(sources: Sources, seed: int) -> list[str]:
    """Large sources are likelier to be drawn, since they say more."""
    names = sorted(name for name, source in sources.items() if source.n_posts >= MIN_POSTS)
    sizes = np.array([min(sources[name].n_posts, _HELD_OUT_POSTS) for name in names])
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(names)) / sizes)
    return [names[index] for index in order[:_HELD_OUT_SOURCES]]


def _problems(
    scheduler: TaskScheduler, sources: Sources, names: list[str], n_classes: int, method: Method
) -> list[Problem]:
    heads = {}
    for name in names:
        head = scheduler.cache.load(sources[name].ref).head(_HELD_OUT_POSTS)
        heads[name] = Sampled(scheduler.cache.add_value(head), len(head))
    profile(scheduler, [*sources.values(), *heads.values()], n_classes)
    among = select(scheduler, [Problem(head, heads, n_classes, method) for head in heads.values()])
    similarities = [scheduler.require(ref).similarities for ref in among]
    groups = group_similar(np.array([[row[name] for name in names] for row in similarities]))

    smaller = method.sampling.model_copy(update={"pooled_posts": min(method.sampling.pooled_posts, _POOLED_POSTS)})
    method, problems = method.model_copy(update={"sampling": smaller}), []
    for group in groups:
        held = [names[index] for index in group]
        others = {name: source for name, source in sources.items() if name not in held}
        rest = _without_twins(scheduler, others, [heads[name] for name in held])
        problems += [Problem(heads[name], rest, n_classes, method) for name in held if rest]
    profile(scheduler, [source for problem in problems for source in problem.sources.values()], n_classes)
    return problems


def _without_twins(scheduler: TaskScheduler, sources: Sources, held_out: list[Sampled]) -> Sources:
    """A held-out post that another source also holds would flatter the result."""
    keys, remaining = np.concatenate([scheduler.cache.load(one.ref).keys for one in held_out]), {}
    for name, source in sources.items():
        sample = scheduler.cache.load(source.ref)
        twins = np.isin(sample.keys, keys)
        if not twins.all():
            rest = scheduler.cache.add_value(sample.take(~twins)) if twins.any() else source.ref
            remaining[name] = Sampled(rest, int((~twins).sum()))
    return remaining


def held_out_trials(
    scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method
) -> list[tuple[Problem, Ref[Trial]]]:
    problems = _problems(scheduler, sources, _draw(sources, method.seed), n_classes, method)
    selections = select(scheduler, problems)
    members = train(scheduler, problems, selections)
    tasks = [
        Task(
            "hold out",
            _trial,
            (problem.target.ref, problem.pooled.result, *parts, problem.method),
            problem.target.n_posts,
        )
        for problem, *parts in zip(problems, members, selections, strict=True)
    ]
    scheduler.build(tasks)
    return [(problem, task.result) for problem, task in zip(problems, tasks, strict=True)]


def _trial(held_out: Sample, pooled: Pooled, members: list[Member], selection: Selection, method: Method) -> Trial:
    linears = [member.linear for member in members]
    adaptation = adapt(held_out.collection(), pooled, linears, selection.member_similarities, method)
    return Trial(adaptation.outputs, held_out.labels, selection.expected_mix, pooled.class_mix)
