"""The encoder's side of the sources: their vectors, its pooled classifier, and its cross-source validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tollspark.encoder.runtime import EncoderSpec
from tollspark.execution.tasks import Task, TaskScheduler
from tollspark.learn.collection import quotas
from tollspark.learn.profiles import Selection
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.learn.validation import MIN_SOURCES, Trial, choose_params, unvalidated
from tollspark.learn.views.dense_classifier import DensePooled, Embedded, train_dense_pooled
from tollspark.learn.views.encoder import DenseSources, adapt_dense
from tollspark.model.transfer import TransferParams
from tollspark.store.cache import Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.training.embedding import embed_samples, embedded_ref
from tollspark.training.problems import Problem, Sampled, Sources
from tollspark.training.validation import held_out_trials, validate


@dataclass(frozen=True)
class SourceEncoder:
    spec: EncoderSpec
    limit: int
    """How many posts it reads of each source."""

    @classmethod
    def of(cls, spec: EncoderSpec, sources: Sources, n_posts: int) -> "SourceEncoder":
        sizes = np.array([source.n_posts for source in sources.values()])
        return cls(spec, n_posts if sizes.sum() <= n_posts else int(quotas(sizes, n_posts).max()))

    def head(self, source: Sampled) -> Sampled:
        return Sampled(source.ref, min(source.n_posts, self.limit))

    def vectors(self, problem: Problem, names: Sequence[str]) -> list[Ref[Embedded]]:
        return [embedded_ref(self.spec, self.head(problem.sources[name])) for name in names]

    def pooled(self, problem: Problem) -> Task:
        cost = sum(self.head(source).n_posts for source in problem.sources.values())
        return Task(
            "train on vectors",
            train_dense_pooled,
            (self.vectors(problem, sorted(problem.sources)), problem.n_classes),
            cost,
        )

    def prepare(self, scheduler: TaskScheduler, problems: Sequence[Problem], targets: Sequence[Sampled]) -> None:
        sources = [self.head(source) for problem in problems for source in problem.sources.values()]
        embed_samples(scheduler, self.spec, [*sources, *targets])
        scheduler.build(self.pooled(problem) for problem in problems)

    def arguments(self, scheduler: TaskScheduler, problem: Problem) -> list:
        """What a task needs to make its DenseSources."""
        selection = problem.selection.result
        groups = [self.vectors(problem, group) for group in scheduler.require(selection).groups]
        return [self.pooled(problem).result, groups, selection]


def validate_encoder(
    scheduler: TaskScheduler, encoder: SourceEncoder, sources: Sources, n_classes: int, method: Method
) -> TransferParams:
    """How far to move from the word model to the ensemble with the encoder. `method` is the word model's."""
    # Without adaptation the encoder's pooled classifier still joins in, so its amounts are not the settings'.
    settings = method.transfer.model_copy(update={"adapt": True, "members": 1.0})
    words = validate(scheduler, sources, n_classes, method)
    if words.n_held_out < MIN_SOURCES:
        return unvalidated(settings)
    named = {name: source.ref for name, source in sources.items()}
    ref = Ref(
        TransferParams, fingerprint(encoder.spec.identity, encoder.limit, named, n_classes, method, code_version())
    )
    if not scheduler.cache.has(ref):
        held_out, params = held_out_trials(scheduler, sources, n_classes, method), scheduler.cache.add_value(words)
        encoder.prepare(scheduler, [problem for problem, _ in held_out], [problem.target for problem, _ in held_out])
        tasks = []
        for problem, trial in held_out:
            posts = problem.target.ref, embedded_ref(encoder.spec, problem.target)
            arguments = (*posts, trial, params, *encoder.arguments(scheduler, problem), method)
            tasks.append(Task("hold out", _trial, arguments, problem.target.n_posts))
        scheduler.build(tasks)
        scheduler.cache.write(ref, pack(choose_params([scheduler.require(task.result) for task in tasks], settings)))
    return scheduler.cache.load(ref)


def _trial(
    held_out: Sample,
    vectors: Embedded,
    words: Trial,
    params: TransferParams,
    pooled: DensePooled,
    groups: list[list[Embedded]],
    selection: Selection,
    method: Method,
) -> Trial:
    sources, rows = DenseSources(pooled, groups, selection), held_out.collection().rows
    log_odds = words.outputs.mixed(params.members, params.self_training)
    found = adapt_dense(vectors, rows, log_odds, sources, method)
    return Trial(found.outputs, words.labels, words.expected_mix, words.source_mix)
