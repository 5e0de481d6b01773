"""The encoder's side of the sources: their vectors, its pooled classifier, and its cross-source validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tollspark.encoder.runtime import EncoderSpec
from tollspark.learn.collection import quotas
from tollspark.learn.dense import DensePooled, Embedded, train_dense_pooled
from tollspark.learn.dense_adaptation import DenseSources, adapt_dense
from tollspark.learn.planning import Selection
from tollspark.learn.policy import Policy
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.learn.validation import MIN_SOURCES, Trial, choose_policy
from tollspark.stages.embedding import embed_samples, embedded_ref
from tollspark.stages.ensembles import Problem, Sampled, Sources
from tollspark.stages.tasks import Task, Workshop
from tollspark.stages.validate import held_out_trials, validate
from tollspark.store.bundles import pack
from tollspark.store.cache import Ref, code_version, fingerprint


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

    def prepare(self, workshop: Workshop, problems: Sequence[Problem], targets: Sequence[Sampled]) -> None:
        sources = [self.head(source) for problem in problems for source in problem.sources.values()]
        embed_samples(workshop, self.spec, [*sources, *targets])
        workshop.build(self.pooled(problem) for problem in problems)

    def arguments(self, workshop: Workshop, problem: Problem) -> list:
        """What a task needs to make its DenseSources."""
        selection = problem.selection.result
        groups = [self.vectors(problem, group) for group in workshop.require(selection).groups]
        return [self.pooled(problem).result, groups, selection]


def validate_encoder(
    workshop: Workshop, encoder: SourceEncoder, sources: Sources, n_classes: int, method: Method
) -> Policy:
    """How far to move from the word model to the ensemble with the encoder. `method` is the word model's."""
    # Without adaptation the encoder's pooled classifier still joins in, so its amounts are not the settings'.
    settings = method.transfer.model_copy(update={"adapt": True, "members": 1.0})
    words = validate(workshop, sources, n_classes, method)
    if words.n_held_out < MIN_SOURCES:
        return Policy.unvalidated(settings)
    named = {name: source.ref for name, source in sources.items()}
    ref = Ref(Policy, fingerprint(encoder.spec.identity, encoder.limit, named, n_classes, method, code_version()))
    if not workshop.cache.has(ref):
        held_out, policy = held_out_trials(workshop, sources, n_classes, method), workshop.cache.add_value(words)
        encoder.prepare(workshop, [problem for problem, _ in held_out], [problem.target for problem, _ in held_out])
        tasks = []
        for problem, trial in held_out:
            posts = problem.target.ref, embedded_ref(encoder.spec, problem.target)
            arguments = (*posts, trial, policy, *encoder.arguments(workshop, problem), method)
            tasks.append(Task("hold out", _trial, arguments, problem.target.n_posts))
        workshop.build(tasks)
        workshop.cache.write(ref, pack(choose_policy([workshop.require(task.result) for task in tasks], settings)))
    return workshop.cache.load(ref)


def _trial(
    held_out: Sample,
    vectors: Embedded,
    words: Trial,
    policy: Policy,
    pooled: DensePooled,
    groups: list[list[Embedded]],
    selection: Selection,
    method: Method,
) -> Trial:
    sources, rows = DenseSources(pooled, groups, selection), held_out.collection().rows
    log_odds = words.outputs.mixed(policy.members, policy.self_training)
    found = adapt_dense(vectors, rows, log_odds, sources, method)
    return Trial(found.outputs, words.labels, words.expected_mix, words.source_mix)
