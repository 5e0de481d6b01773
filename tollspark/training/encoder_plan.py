"""The encoder: its tuning, the vectors of sources and targets, its classifier on all sources, and its validation."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from tollspark.core.settings import Method
from tollspark.encoder.runtime import BatchTokenizer, EncoderSpec
from tollspark.model.trust import TransferParams
from tollspark.model.views import unseen
from tollspark.store.cache import Cache, Ref
from tollspark.text.language import FUNCTION_WORDS
from tollspark.training.adaptation import MIN_POSTS
from tollspark.training.embedding import embed_samples, embedded_ref
from tollspark.training.encoder import (
    SIBLING_POSTS,
    DenseSources,
    Embedded,
    EncoderTrainer,
    adapt_encoder,
    discounted,
    pooled_from_head,
    train_dense_pooled,
)
from tollspark.training.problems import Problem
from tollspark.training.sample import Sample, Sampled, Sources, quotas
from tollspark.training.targets import Training, ViewPlan
from tollspark.training.tasks import Call, Task, TaskScheduler
from tollspark.training.transfer import MIN_SOURCES, Trial, unvalidated
from tollspark.training.tuning import VALIDATION_POSTS, Tuning, left_out_sources, reserved_posts, tune_encoder
from tollspark.training.validation import chosen_params, held_out_trials, validate_words

# A vocabulary holds the common words of its own languages whole, and spells those of others in pieces.
_MIN_LETTERS, _WHOLE_SHARE = 4, 0.5
# What multilingual BERT, XLM-RoBERTa and the multilingual sentence-transformers all cover. A model that has many of
# the languages with a word list is taken to have these too.
_MANY = 10
_USUAL = (
    "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko lt lv mk mn mr ms my nb nl no pl pt ro "
    "ru sk sl sq sr sv th tr uk und-hani ur vi zh"
)

log = logging.getLogger(__name__)

# Of all sources, for the axes of a tuned encoder's space.
_SPACE_POSTS = 1000


def languages_read(tokenizer: BatchTokenizer) -> list[str]:
    """The sorted codes of a multilingual model's languages, in their usual scripts. Any other model has none."""
    found = {
        language
        for language, words in FUNCTION_WORDS.items()
        if not language.endswith("-latn")
        and fmean(tokenizer.has_whole(word) for word in words.split() if len(word) >= _MIN_LETTERS) >= _WHOLE_SHARE
    }
    return sorted(found.union(_USUAL.split()) if len(found) >= _MANY else found if len(found) > 1 else ())


class EncoderPlan(ViewPlan):
    """Finds the model in `encoder.model`."""

    tuning: Tuning | None = None

    def __init__(self, method: Method, n_classes: int, cache: Cache) -> None:
        self.spec = EncoderSpec.of(method.encoder)
        self.specs = [self.spec]
        found = languages_read(BatchTokenizer(self.spec.checkpoint.folder(), self.spec.max_tokens))
        self.languages = sorted({*found, *method.encoder.languages})

    @staticmethod
    def is_on(method: Method) -> bool:
        """Whether `encoder.model` is set."""
        return method.encoder.model is not None

    def prepared(self, training: Training) -> "EncoderPlan":
        """With the encoder tuned on the training's sources, unless the settings or its architecture keep it frozen."""
        if not training.method.encoder.tune_posts:
            return self
        if not self.spec.is_tunable:
            log.warning("%s stays frozen: only BERT and RoBERTa models can be tuned.", self.spec.checkpoint.name)
            return self
        plan, method, cache = copy.copy(self), training.method, training.scheduler.cache
        with training.progress.stage("tune", "fine-tuning the encoder, once for these sources"):
            plan.tuning = tune_encoder(
                cache, self.spec, training.sources, method.encoder.tune_posts, training.n_classes, method.seed
            )
        plan.spec, plan.weights = plan.tuning.spec, plan.tuning.weights
        return plan

    def trainers(self, training: Training, posts: Mapping[str, Sampled]) -> dict[str, list[Call]]:
        """One per target, once the encoder has read its posts and its sources, and has been validated on those."""
        scheduler, found = training.scheduler, {}
        vectors = _TunedVectors(self.tuning, training) if self.tuning else _SourceVectors(self.spec, training)
        problems = {name: training.problem(name) for name in posts}
        vectors.prepare(list(problems.values()), list(posts.values()))
        for name, problem in problems.items():
            params = scheduler.cache.add_value(_validate(vectors, training.validation_sources(name), problem))
            arguments = self.spec, embedded_ref(self.spec, posts[name]), vectors.sources_of(problem), params
            found[name] = [Call("encoder", EncoderTrainer, (*arguments, vectors.tuned_on))]
        return found


class _SourceVectors:
    """A frozen encoder learns from the sources only through their vectors, so it reads many."""

    def __init__(self, spec: EncoderSpec, training: Training) -> None:
        sizes = np.array([source.n_posts for source in training.sources.values()])
        n_posts = training.method.encoder.source_posts
        self.scheduler: TaskScheduler = training.scheduler
        self.spec, self.limit = spec, n_posts if sizes.sum() <= n_posts else int(quotas(sizes, n_posts).max())
        self.tuned_on: np.ndarray | None = None
        self.left_out: list[str] = []

    def prepare(self, problems: Sequence[Problem], targets: Sequence[Sampled]) -> None:
        """Read the problems' sources and these targets, and train on all of each problem's sources."""
        sources = [head for problem in problems for group in self._read_groups(problem) for head in group]
        embed_samples(self.scheduler, self.spec, [*sources, *targets])
        self.scheduler.build(self._pooled(problem) for problem in problems)

    def sources_of(self, problem: Problem) -> Call:
        """Makes the DenseSources of a prepared problem."""
        groups = [self._refs(group) for group in self._member_groups(problem)]
        arguments = self._pooled(problem).result, groups, problem.selection.result, self.tuned_on is not None
        return Call("sources", DenseSources, arguments)

    def unseen(self, name: str, head: Sampled) -> Sampled:
        """The part of a held-out source's first posts that may validate the encoder."""
        return head

    def _read_groups(self, problem: Problem) -> list[list[Sampled]]:
        return [self._pooled_heads(problem), *self._member_groups(problem)]

    def _pooled_heads(self, problem: Problem) -> list[Sampled]:
        return self._heads(problem, sorted(problem.sources))

    def _member_groups(self, problem: Problem) -> list[list[Sampled]]:
        return [self._heads(problem, group) for group in self.scheduler.require(problem.selection.result).groups]

    def _heads(self, problem: Problem, names: Sequence[str]) -> list[Sampled]:
        return [Sampled(problem.sources[name].ref, min(problem.sources[name].n_posts, self.limit)) for name in names]

    def _refs(self, heads: Sequence[Sampled]) -> list[Ref[Embedded]]:
        return [embedded_ref(self.spec, head) for head in heads]

    def _pooled(self, problem: Problem) -> Task:
        heads = self._pooled_heads(problem)
        arguments = self._refs(heads), problem.n_classes
        return Task("train on vectors", train_dense_pooled, arguments, sum(head.n_posts for head in heads))


class _TunedVectors(_SourceVectors):
    """A tuned encoder has its own head, so it reads few source posts."""

    def __init__(self, tuning: Tuning, training: Training) -> None:
        super().__init__(tuning.spec, training)
        sizes, seed = {name: source.n_posts for name, source in training.sources.items()}, training.method.seed
        self.head, self.tuned_on = tuning.head, tuning.keys
        self.targets = {target.sample for target in training.targets.values()}
        self.left_out, self.reserved = left_out_sources(sizes, seed), reserved_posts(sizes, seed)
        self.space_posts = _evenly([training.sources[name] for name in self.left_out or sorted(sizes)], _SPACE_POSTS)

    def unseen(self, name: str, head: Sampled) -> Sampled:
        """The part of a held-out source's first posts that tuning left alone."""
        return Sampled(head.ref, min(head.n_posts, self.reserved[name], VALIDATION_POSTS))

    def _pooled_heads(self, problem: Problem) -> list[Sampled]:
        return self.space_posts

    def _member_groups(self, problem: Problem) -> list[list[Sampled]]:
        # A held-out source stands for a target that has no sibling.
        siblings = self.scheduler.require(problem.selection.result).siblings if problem.target in self.targets else []
        return [_evenly(self._heads(problem, siblings), SIBLING_POSTS)] if siblings else []

    def _pooled(self, problem: Problem) -> Task:
        return Task("the tuned head", pooled_from_head, (self._refs(self.space_posts), self.head), _SPACE_POSTS)


def _evenly(sources: Sequence[Sampled], n_posts: int) -> list[Sampled]:
    limits = quotas(np.array([source.n_posts for source in sources]), n_posts)
    return [Sampled(source.ref, int(limit)) for source, limit in zip(sources, limits, strict=True)]


def _validate(vectors: _SourceVectors, sources: Sources, problem: Problem) -> TransferParams:
    """How far to move from the word model to the ensemble with the encoder."""
    scheduler, n_classes, method = vectors.scheduler, problem.n_classes, problem.method
    # Without adaptation the encoder's pooled classifier still joins in, so its amounts are not the settings'.
    settings = method.transfer.model_copy(update={"adapt": True, "members": 1.0})
    words = validate_words(scheduler, sources, n_classes, method)
    if words.n_held_out < MIN_SOURCES:
        return unvalidated(settings)
    left_out = [name for name in vectors.left_out if name in sources and sources[name].n_posts >= MIN_POSTS]
    left_out = left_out if len(left_out) >= MIN_SOURCES else []

    def trials() -> list[Task]:
        held_out = held_out_trials(scheduler, sources, n_classes, method, left_out)
        heads = {name: vectors.unseen(name, one.target) for name, (one, _) in held_out.items()}
        held_out = {name: pair for name, pair in held_out.items() if heads[name].n_posts >= MIN_POSTS}
        scheduler.build(trial for _, trial in held_out.values())
        vectors.prepare([one for one, _ in held_out.values()], [heads[name] for name in held_out])
        params, tasks = scheduler.cache.add_value(words), []
        for name, (one, trial) in held_out.items():
            posts = one.target.ref, embedded_ref(vectors.spec, heads[name]), vectors.tuned_on
            arguments = *posts, trial.result, params, vectors.sources_of(one), method
            tasks.append(Task("hold out with the encoder", _trial, arguments, heads[name].n_posts))
        return tasks

    key = n_classes, method, vectors.spec.identity, vectors.limit
    # Tuning leaves so few posts to validate on that some other amount would win by chance.
    params = chosen_params(scheduler, sources, key, trials, settings, search=vectors.tuned_on is None)
    return params if vectors.tuned_on is None or left_out else discounted(params, words)


def _trial(
    held_out: Sample,
    vectors: Embedded,
    tuned_on: np.ndarray | None,
    words: Trial,
    params: TransferParams,
    sources: DenseSources,
    method: Method,
) -> Trial:
    """On the first posts of `held_out`, whose `vectors` these are, less any that the encoder was tuned on."""
    used = np.flatnonzero(unseen(vectors.keys, tuned_on))
    log_odds, rows = words.outputs.mixed(params.members, params.self_training), held_out.take(used).collection().rows
    found, _ = adapt_encoder(vectors.take(used), rows, log_odds[used], sources, method)
    return replace(words, outputs=found.outputs, labels=words.labels[used])
