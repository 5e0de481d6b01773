"""A target with all that it may learn from, the tasks that give it its word classifiers, and what training shares."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tollspark.core.progress import Progress
from tollspark.core.settings import Method
from tollspark.encoder.checkpoint import TunedWeights
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.batch import Spec
from tollspark.model.linear import Pooled
from tollspark.model.predictor import Standing, TargetModel
from tollspark.model.relevance import Relevance
from tollspark.model.views import places_of
from tollspark.store.cache import Cache, Ref
from tollspark.store.run import RunFolder
from tollspark.training.outside import Exported, read_exported
from tollspark.training.profiles import STARTER_PREFIX, Selection, plan_members, profile_of
from tollspark.training.sample import Answers, Sample, Sampled, Sources
from tollspark.training.search_terms import named_source
from tollspark.training.tasks import Call, Task, TaskScheduler
from tollspark.training.word_classifier import train_member, train_pooled

# Validation is repeated for a target only if it shares this much of some source; less cannot sway it.
_LARGE_OVERLAP = 0.1


@dataclass(frozen=True)
class Target:
    """A collection that needs a model, or a held-out source that stands in for one."""

    name: str
    sample: Sampled
    sources: Sources
    """The sources without the posts that this target also holds."""
    n_classes: int
    method: Method
    """That of its word model. No other view's settings are part of it, so they cost no retraining."""
    labels: Ref[Answers] | None = None
    answers: Ref[Answers] | None = None
    """The latest `n_answers` of a language model, the `teacher`, to learn from; and all that are `standing`."""
    n_answers: int = 0
    teacher: str = ""
    standing: Ref[Standing] | None = None
    scores: tuple[Ref[Answers], ...] = ()
    irrelevant: tuple[Ref[Sample], ...] = ()
    """The posts that are labelled so. People labelled those with these text keys, and a language model these."""
    irrelevant_keys: frozenset[int] = frozenset()
    irrelevant_answers: frozenset[int] = frozenset()
    relevance: Ref[Relevance] | None = None
    filter_basis: str = ""
    """A fingerprint of what the user told its filter."""
    own_words: Mapping[str, str] = field(default_factory=dict)
    textless: frozenset[int] = frozenset()
    """The text keys of its labels that are stored without their text."""
    has_lost_labels: bool = False
    """Some of the given labels, which may be its own, name no post that could be found."""
    left_out: int = 0
    """How many source posts it holds too."""
    last: RunFolder | None = None
    """The run that holds its last model."""
    reason: str | None = None
    """Why that model will not do."""
    basis: Mapping[str, str] = field(default_factory=dict)
    """The fingerprints of what a new one learns from."""

    @property
    def pooled(self) -> Task:
        """The task that trains on all its sources."""
        return pooled_task(self.sources, self.n_classes, self.method)

    @property
    def selection(self) -> Task:
        """The task that chooses among its sources, from their profiles."""
        profiles = {name: profile_task(source, self.n_classes).result for name, source in sorted(self.sources.items())}
        target, method = profile_task(self.sample, self.n_classes).result, self.method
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
                (_named(self.sources, group), self.sample.ref, self.n_classes, self.method.members),
                cost=2 * min(sum(self.sources[name].n_posts for name in group), 4000) + min(self.sample.n_posts, 4000),
            )
            for group in selection.groups
        ]


@dataclass(frozen=True)
class ModelRefs:
    """Where the cache holds a model and its pooled classifier, and its encoder's tuned weights if it has any."""

    model: Ref[TargetModel]
    pooled: Ref[Pooled]
    weights: Ref[TunedWeights] | None = None

    @property
    def tuned_id(self) -> str | None:
        """The id of the tuned weights among a run's models."""
        return f"tuned-{self.weights.key}" if self.weights else None

    def reader(self, cache: Cache) -> Callable[[str], bytes]:
        """Gives the bytes of each of these by its id, as a run stores them."""

        def read(file_id: str) -> bytes:
            if self.weights and file_id == self.tuned_id:
                return cache.load(self.weights).read(file_id)
            return cache.read(self.model if file_id == self.model.key else self.pooled)

        return read


@dataclass(frozen=True)
class Training:
    """What the steps of training share: the targets that need a model, and the means to fit them."""

    scheduler: TaskScheduler
    sources: Sources
    n_classes: int
    method: Method
    progress: Progress
    exported: Sequence[Ref[Exported]]
    encoder: EncoderSpec | None
    classifiers: Mapping[str, ClassifierSpec]
    targets: Mapping[str, Target] = field(default_factory=dict)
    unreliable: Mapping[str, str] = field(default_factory=dict)
    """The sources that were left out, because their labels look `random` or `inverted`."""

    @classmethod
    def of(
        cls, scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method, progress: Progress
    ) -> "Training":
        """Without targets yet. Raises InputError if the settings name an outside model that cannot be used."""
        exported = [scheduler.cache.add_value(read_exported(path, n_classes)) for path in method.outside.runs]
        encoder = None if method.encoder.model is None else EncoderSpec.of(method.encoder)
        classifiers = {name: ClassifierSpec.of(name, method.encoder.max_tokens) for name in method.outside.classifiers}
        return cls(scheduler, sources, n_classes, method, progress, exported, encoder, classifiers)

    def target(self, name: str, sample: Sampled, sources: Sources, **facts: Any) -> Target:
        """A target for this training."""
        return Target(name, sample, sources, self.n_classes, self.method.words_only(), **facts)

    @property
    def specs(self) -> list[Spec]:
        """The pretrained models that executors will need."""
        return [*filter(None, [self.encoder]), *self.classifiers.values()]

    @property
    def has_views(self) -> bool:
        """Whether anything joins the word models."""
        return bool(self.specs or self.exported or self.method.outside.tables)

    @property
    def starter(self) -> Literal["alone", "joined"] | None:
        """`alone` if the starter set is all of the sources, `joined` if it is part of them, or else None."""
        bundled = [name.startswith(STARTER_PREFIX) for name in self.sources]
        return "alone" if all(bundled) else "joined" if any(bundled) else None

    def validation_sources(self, name: str) -> Sources:
        """All sources, unless the target holds so much of one that validating on it would flatter the target."""
        own = self.targets[name].sources
        overlaps = any(
            source not in own or own[source].n_posts < (1 - _LARGE_OVERLAP) * whole.n_posts
            for source, whole in self.sources.items()
        )
        return own if overlaps else self.sources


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


def build_selections(scheduler: TaskScheduler, targets: Sequence[Target]) -> list[Ref[Selection]]:
    """H-similarity of every source to each target, then the greedy choice among them."""
    tasks = [target.selection for target in targets]
    scheduler.build(tasks)
    return [task.result for task in tasks]


def build_members(
    scheduler: TaskScheduler, targets: Sequence[Target], selections: Sequence[Ref[Selection]]
) -> list[list[Ref]]:
    """The pooled classifiers and every chosen pair's. Returns each target's members."""
    members = [
        [] if selection in scheduler.failures else target.members(scheduler.cache.load(selection))
        for target, selection in zip(targets, selections, strict=True)
    ]
    scheduler.build([*(target.pooled for target in targets), *(task for tasks in members for task in tasks)])
    return [[task.result for task in tasks] for tasks in members]
