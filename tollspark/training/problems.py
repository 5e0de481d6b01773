"""A target and its sources, and the tasks that give it its word classifiers."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tollspark.core.settings import Method
from tollspark.model.views import places_of
from tollspark.store.cache import Cache, Ref
from tollspark.training.profiles import Selection, plan_members, profile_of
from tollspark.training.sample import Sampled, Sources
from tollspark.training.search_terms import named_source
from tollspark.training.tasks import Call, Task, TaskScheduler
from tollspark.training.word_classifier import train_member, train_pooled


def without_texts(cache: Cache, source: Sampled, keys: np.ndarray) -> Sampled | None:
    """A source less the posts with these sorted text keys, or None if that leaves none."""
    sample = cache.load(source.ref)
    own = places_of(sample.keys, keys) < 0
    if own.all():
        return source
    return Sampled(cache.add_value(sample.take(own)), int(own.sum())) if own.any() else None


def without_texts_of(cache: Cache, sources: Sources, held_out: Iterable[Sampled]) -> Sources:
    """The sources less every post that a held-out collection also holds, which would flatter the result."""
    keys = np.unique(np.concatenate([cache.load(one.ref).keys for one in held_out]))
    return {name: rest for name, source in sources.items() if (rest := without_texts(cache, source, keys))}


@dataclass(frozen=True)
class Problem:
    """A target, and the sources that it may learn from."""

    target: Sampled
    sources: Sources
    n_classes: int
    method: Method
    name: str = ""

    @property
    def pooled(self) -> Task:
        """The task that trains on all its sources."""
        return pooled_task(self.sources, self.n_classes, self.method)

    @property
    def selection(self) -> Task:
        """The task that chooses among its sources, from their profiles."""
        profiles = {name: profile_task(source, self.n_classes).result for name, source in sorted(self.sources.items())}
        target, method = profile_task(self.target, self.n_classes).result, self.method
        return Task(
            "select",
            plan_members,
            (profiles, target, method.selection, method.members, method.seed),
            10 * len(profiles),
        )

    def members(self, selection: Selection) -> list[Task]:
        """A task to train each chosen group of sources with the target; none if adaptation is off."""
        if not self.method.transfer.adapt:
            return []
        return [
            Task(
                "train a pair",
                train_member,
                (_named(self.sources, group), self.target.ref, self.n_classes, self.method.members),
                cost=2 * min(sum(self.sources[name].n_posts for name in group), 4000) + min(self.target.n_posts, 4000),
            )
            for group in selection.groups
        ]


@functools.lru_cache(8192)
def profile_task(collection: Sampled, n_classes: int) -> Task:
    """The task that profiles a sample. It is kept, since every target asks for every source's."""
    return Task("profile", profile_of, (collection.ref, n_classes), collection.n_posts)


def _named(sources: Sources, names: Iterable[str]) -> list[Call]:
    return [Call("name", named_source, (sources[name].ref, name)) for name in names]


def pooled_task(sources: Sources, n_classes: int, method: Method) -> Task:
    """The task that trains one classifier on all these sources."""
    refs, limit = _named(sources, sorted(sources)), method.sampling.pooled_posts
    cost = min(sum(source.n_posts for source in sources.values()), limit)
    return Task("train the pool", train_pooled, (refs, n_classes, limit, method.members), cost)


def build_profiles(scheduler: TaskScheduler, collections: Iterable[Sampled], n_classes: int) -> None:
    """Pivot statistics for every collection."""
    scheduler.build(profile_task(collection, n_classes) for collection in collections)


def build_selections(scheduler: TaskScheduler, problems: Sequence[Problem]) -> list[Ref[Selection]]:
    """H-similarity of every source to each target, then the greedy choice among them."""
    tasks = [problem.selection for problem in problems]
    scheduler.build(tasks)
    return [task.result for task in tasks]


def build_members(
    scheduler: TaskScheduler, problems: Sequence[Problem], selections: Sequence[Ref[Selection]]
) -> list[list[Ref]]:
    """The pooled classifiers and every chosen pair's. Returns each problem's members."""
    members = [
        [] if selection in scheduler.failures else problem.members(scheduler.cache.load(selection))
        for problem, selection in zip(problems, selections, strict=True)
    ]
    scheduler.build([*(problem.pooled for problem in problems), *(task for tasks in members for task in tasks)])
    return [[task.result for task in tasks] for tasks in members]
