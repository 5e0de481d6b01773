"""The stages that give a target its members: profile, select and train."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tollspark.execution.tasks import Task, TaskScheduler
from tollspark.learn.profiles import Profile, Selection, plan_members
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.learn.views.word_members import train_member, train_pooled
from tollspark.store.cache import Ref


@dataclass(frozen=True)
class Sampled:
    """A collection's stored sample."""

    ref: Ref[Sample]
    n_posts: int


Sources = Mapping[str, Sampled]


@dataclass(frozen=True)
class Problem:
    """A target, and the sources that it may learn from."""

    target: Sampled
    sources: Sources
    n_classes: int
    method: Method

    @property
    def pooled(self) -> Task:
        return pooled_task(self.sources, self.n_classes, self.method)

    @property
    def selection(self) -> Task:
        profiles = {name: profile_task(source, self.n_classes).result for name, source in sorted(self.sources.items())}
        target, method = profile_task(self.target, self.n_classes).result, self.method
        return Task(
            "select",
            plan_members,
            (profiles, target, method.selection, method.members, method.seed),
            10 * len(profiles),
        )

    def members(self, selection: Selection) -> list[Task]:
        if not self.method.transfer.adapt:
            return []
        return [
            Task(
                "train a pair",
                train_member,
                ([self.sources[name].ref for name in group], self.target.ref, self.n_classes, self.method.members),
                cost=2 * min(sum(self.sources[name].n_posts for name in group), 4000) + min(self.target.n_posts, 4000),
            )
            for group in selection.groups
        ]


def _profile(sample: Sample, n_classes: int) -> Profile:
    return Profile.of(sample, n_classes)


@functools.lru_cache(8192)
def profile_task(collection: Sampled, n_classes: int) -> Task:
    return Task("profile", _profile, (collection.ref, n_classes), collection.n_posts)


def pooled_task(sources: Sources, n_classes: int, method: Method) -> Task:
    refs, limit = [source.ref for _, source in sorted(sources.items())], method.sampling.pooled_posts
    cost = min(sum(source.n_posts for source in sources.values()), limit)
    return Task("train the pool", train_pooled, (refs, n_classes, limit, method.members), cost)


def profile(scheduler: TaskScheduler, collections: Iterable[Sampled], n_classes: int) -> None:
    """Pivot statistics for every collection."""
    scheduler.build(profile_task(collection, n_classes) for collection in collections)


def select(scheduler: TaskScheduler, problems: Sequence[Problem]) -> list[Ref[Selection]]:
    """H-similarity of every source to each target, then the greedy choice among them."""
    tasks = [problem.selection for problem in problems]
    scheduler.build(tasks)
    return [task.result for task in tasks]


def train(
    scheduler: TaskScheduler, problems: Sequence[Problem], selections: Sequence[Ref[Selection]]
) -> list[list[Ref]]:
    """The pooled classifiers and every chosen pair's. Returns each problem's members."""
    members = [
        [] if selection in scheduler.failures else problem.members(scheduler.cache.load(selection))
        for problem, selection in zip(problems, selections, strict=True)
    ]
    scheduler.build([*(problem.pooled for problem in problems), *(task for tasks in members for task in tasks)])
    return [[task.result for task in tasks] for tasks in members]
