"""The encoder: the vectors of sources and targets, its classifier on all sources, and its validation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tollspark.encoder.runtime import EncoderSpec
from tollspark.execution.tasks import Call, Task, TaskScheduler
from tollspark.learn.collection import quotas
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.learn.validation import MIN_SOURCES, Trial, unvalidated
from tollspark.learn.views.dense_classifier import Embedded, train_dense_pooled
from tollspark.learn.views.encoder import DenseSources, EncoderTrainer, adapt_encoder
from tollspark.model.transfer import TransferParams
from tollspark.model.views.encoder import EncoderView
from tollspark.store.cache import Cache, Ref
from tollspark.training.embedding import embed_samples, embedded_ref
from tollspark.training.problems import Problem, Sampled, Sources
from tollspark.training.targets import Training
from tollspark.training.validation import chosen_params, held_out_trials, validate_words
from tollspark.training.views.base import ViewPlan


class EncoderPlan(ViewPlan):
    """Finds the model in `encoder.model`."""

    view = EncoderView

    def __init__(self, method: Method, n_classes: int, cache: Cache) -> None:
        self.spec = EncoderSpec.of(method.encoder)
        self.specs = [self.spec]

    @staticmethod
    def is_on(method: Method) -> bool:
        """Whether `encoder.model` is set."""
        return method.encoder.model is not None

    def trainers(self, training: Training, posts: Mapping[str, Sampled]) -> dict[str, list[Call]]:
        """One per target, once the encoder has read its posts and its sources, and has been validated on those."""
        scheduler, vectors, found = training.scheduler, _SourceVectors(self.spec, training), {}
        problems = {name: training.problem(name) for name in posts}
        vectors.prepare(list(problems.values()), list(posts.values()))
        for name, problem in problems.items():
            params = scheduler.cache.add_value(_validate(vectors, training.validation_sources(name), problem))
            arguments = self.spec, embedded_ref(self.spec, posts[name]), vectors.sources_of(problem), params
            found[name] = [Call("encoder", EncoderTrainer, arguments)]
        return found


class _SourceVectors:
    def __init__(self, spec: EncoderSpec, training: Training) -> None:
        sizes = np.array([source.n_posts for source in training.sources.values()])
        n_posts = training.method.encoder.source_posts
        self.scheduler: TaskScheduler = training.scheduler
        self.spec, self.limit = spec, n_posts if sizes.sum() <= n_posts else int(quotas(sizes, n_posts).max())

    def prepare(self, problems: Sequence[Problem], targets: Sequence[Sampled]) -> None:
        """Read the problems' sources and these targets, and train on all of each problem's sources."""
        sources = [self._head(source) for problem in problems for source in problem.sources.values()]
        embed_samples(self.scheduler, self.spec, [*sources, *targets])
        self.scheduler.build(self._pooled(problem) for problem in problems)

    def sources_of(self, problem: Problem) -> Call:
        """Makes the DenseSources of a prepared problem."""
        selection = problem.selection.result
        groups = [self._refs(problem, group) for group in self.scheduler.require(selection).groups]
        return Call("sources", DenseSources, (self._pooled(problem).result, groups, selection))

    def _head(self, source: Sampled) -> Sampled:
        return Sampled(source.ref, min(source.n_posts, self.limit))

    def _refs(self, problem: Problem, names: Sequence[str]) -> list[Ref[Embedded]]:
        return [embedded_ref(self.spec, self._head(problem.sources[name])) for name in names]

    def _pooled(self, problem: Problem) -> Task:
        cost = sum(self._head(source).n_posts for source in problem.sources.values())
        arguments = self._refs(problem, sorted(problem.sources)), problem.n_classes
        return Task("train on vectors", train_dense_pooled, arguments, cost)


def _validate(vectors: _SourceVectors, sources: Sources, problem: Problem) -> TransferParams:
    """How far to move from the word model to the ensemble with the encoder."""
    scheduler, n_classes, method = vectors.scheduler, problem.n_classes, problem.method
    # Without adaptation the encoder's pooled classifier still joins in, so its amounts are not the settings'.
    settings = method.transfer.model_copy(update={"adapt": True, "members": 1.0})
    words = validate_words(scheduler, sources, n_classes, method)
    if words.n_held_out < MIN_SOURCES:
        return unvalidated(settings)

    def trials() -> list[Task]:
        held_out, params = held_out_trials(scheduler, sources, n_classes, method), scheduler.cache.add_value(words)
        scheduler.build(trial for _, trial in held_out)
        vectors.prepare([one for one, _ in held_out], [one.target for one, _ in held_out])
        tasks = []
        for one, trial in held_out:
            posts = one.target.ref, embedded_ref(vectors.spec, one.target)
            arguments = *posts, trial.result, params, vectors.sources_of(one), method
            tasks.append(Task("hold out with the encoder", _trial, arguments, one.target.n_posts))
        return tasks

    return chosen_params(
        scheduler, sources, (n_classes, method, vectors.spec.identity, vectors.limit), trials, settings
    )


def _trial(
    held_out: Sample, vectors: Embedded, words: Trial, params: TransferParams, sources: DenseSources, method: Method
) -> Trial:
    log_odds = words.outputs.mixed(params.members, params.self_training)
    return replace(
        words, outputs=adapt_encoder(vectors, held_out.collection().rows, log_odds, sources, method)[0].outputs
    )


PLAN = EncoderPlan
