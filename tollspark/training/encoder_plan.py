"""The encoder: its tuning, the vectors of sources and targets, its classifier on all sources, and its validation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from tollspark.core.settings import Method
from tollspark.encoder.runtime import BatchTokenizer, EncoderSpec
from tollspark.model.trust import TransferParams
from tollspark.model.views import unseen
from tollspark.store.cache import Ref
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
from tollspark.training.sample import Sample, Sampled, Sources, quotas
from tollspark.training.targets import Target, Training
from tollspark.training.tasks import Call, Task, TaskScheduler
from tollspark.training.tuning import VALIDATION_POSTS, Tuning, left_out_sources, reserved_posts, tune_encoder
from tollspark.training.validation import (
    MIN_SOURCES,
    Trial,
    chosen_params,
    held_out_trials,
    unvalidated,
    validate_words,
)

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


def languages_of(spec: EncoderSpec, method: Method) -> list[str]:
    """Those that the encoder reads even if no source is in them."""
    found = languages_read(BatchTokenizer(spec.checkpoint.folder(), spec.max_tokens))
    return sorted({*found, *method.encoder.languages})


def tuned(training: Training, spec: EncoderSpec) -> Tuning | None:
    """The encoder tuned on the training's sources, unless the settings or its architecture keep it frozen."""
    method, cache = training.method, training.scheduler.cache
    if not method.encoder.tune_posts:
        return None
    if not spec.is_tunable:
        log.warning("%s stays frozen: only BERT and RoBERTa models can be tuned.", spec.checkpoint.name)
        return None
    with training.progress.stage("tune", "fine-tuning the encoder, once for these sources"):
        return tune_encoder(cache, spec, training.sources, method.encoder.tune_posts, training.n_classes, method.seed)


def encoder_trainers(
    training: Training, spec: EncoderSpec, tuning: Tuning | None, posts: Mapping[str, Sampled]
) -> dict[str, Call]:
    """One per target, once the encoder has read its posts and its sources, and has been validated on those."""
    vectors, found = _TunedVectors(tuning, training) if tuning else _SourceVectors(spec, training), {}
    vectors.prepare([training.targets[name] for name in posts], list(posts.values()))
    for name, target in ((name, training.targets[name]) for name in posts):
        params = training.scheduler.cache.add_value(_validate(vectors, training.validation_sources(name), target))
        arguments = vectors.spec, embedded_ref(vectors.spec, posts[name]), vectors.sources_of(target), params
        found[name] = Call("encoder", EncoderTrainer, (*arguments, vectors.tuned_on))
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

    def prepare(self, targets: Sequence[Target], posts: Sequence[Sampled]) -> None:
        """Read the targets' sources and these posts, and train on all of each target's sources."""
        sources = [head for target in targets for group in self._read_groups(target) for head in group]
        embed_samples(self.scheduler, self.spec, [*sources, *posts])
        self.scheduler.build(self._pooled(target) for target in targets)

    def sources_of(self, target: Target) -> Call:
        """Makes the DenseSources of a prepared target."""
        groups = [self._refs(group) for group in self._member_groups(target)]
        arguments = self._pooled(target).result, groups, target.selection.result, self.tuned_on is not None
        return Call("sources", DenseSources, arguments)

    def unseen(self, name: str, head: Sampled) -> Sampled:
        """The part of a held-out source's first posts that may validate the encoder."""
        return head

    def _read_groups(self, target: Target) -> list[list[Sampled]]:
        return [self._pooled_heads(target), *self._member_groups(target)]

    def _pooled_heads(self, target: Target) -> list[Sampled]:
        return self._heads(target, sorted(target.sources))

    def _member_groups(self, target: Target) -> list[list[Sampled]]:
        return [self._heads(target, group) for group in self.scheduler.require(target.selection.result).groups]

    def _heads(self, target: Target, names: Sequence[str]) -> list[Sampled]:
        return [Sampled(target.sources[name].ref, min(target.sources[name].n_posts, self.limit)) for name in names]

    def _refs(self, heads: Sequence[Sampled]) -> list[Ref[Embedded]]:
        return [embedded_ref(self.spec, head) for head in heads]

    def _pooled(self, target: Target) -> Task:
        heads = self._pooled_heads(target)
        arguments = self._refs(heads), target.n_classes
        return Task("train on vectors", train_dense_pooled, arguments, sum(head.n_posts for head in heads))


class _TunedVectors(_SourceVectors):
    """A tuned encoder has its own head, so it reads few source posts."""

    def __init__(self, tuning: Tuning, training: Training) -> None:
        super().__init__(tuning.spec, training)
        sizes, seed = {name: source.n_posts for name, source in training.sources.items()}, training.method.seed
        self.head, self.tuned_on = tuning.head, tuning.keys
        self.samples = {target.sample for target in training.targets.values()}
        self.left_out, self.reserved = left_out_sources(sizes, seed), reserved_posts(sizes, seed)
        self.space_posts = _evenly([training.sources[name] for name in self.left_out or sorted(sizes)], _SPACE_POSTS)

    def unseen(self, name: str, head: Sampled) -> Sampled:
        """The part of a held-out source's first posts that tuning left alone."""
        return Sampled(head.ref, min(head.n_posts, self.reserved[name], VALIDATION_POSTS))

    def _pooled_heads(self, target: Target) -> list[Sampled]:
        return self.space_posts

    def _member_groups(self, target: Target) -> list[list[Sampled]]:
        # A held-out source stands for a target that has no sibling.
        siblings = self.scheduler.require(target.selection.result).siblings if target.sample in self.samples else []
        return [_evenly(self._heads(target, siblings), SIBLING_POSTS)] if siblings else []

    def _pooled(self, target: Target) -> Task:
        return Task("the tuned head", pooled_from_head, (self._refs(self.space_posts), self.head), _SPACE_POSTS)


def _evenly(sources: Sequence[Sampled], n_posts: int) -> list[Sampled]:
    limits = quotas(np.array([source.n_posts for source in sources]), n_posts)
    return [Sampled(source.ref, int(limit)) for source, limit in zip(sources, limits, strict=True)]


def _validate(vectors: _SourceVectors, sources: Sources, target: Target) -> TransferParams:
    """How far to move from the word model to the ensemble with the encoder."""
    scheduler, n_classes, method = vectors.scheduler, target.n_classes, target.method
    # Without adaptation the encoder's pooled classifier still joins in, so its amounts are not the settings'.
    settings = method.transfer.model_copy(update={"adapt": True, "members": 1.0})
    words = validate_words(scheduler, sources, n_classes, method)
    if words.n_held_out < MIN_SOURCES:
        return unvalidated(settings)
    left_out = [name for name in vectors.left_out if name in sources and sources[name].n_posts >= MIN_POSTS]
    left_out = left_out if len(left_out) >= MIN_SOURCES else []

    def trials() -> list[Task]:
        held_out = held_out_trials(scheduler, sources, n_classes, method, left_out)
        heads = {name: vectors.unseen(name, one.sample) for name, (one, _) in held_out.items()}
        held_out = {name: pair for name, pair in held_out.items() if heads[name].n_posts >= MIN_POSTS}
        scheduler.build(trial for _, trial in held_out.values())
        vectors.prepare([one for one, _ in held_out.values()], [heads[name] for name in held_out])
        params, tasks = scheduler.cache.add_value(words), []
        for name, (one, trial) in held_out.items():
            posts = one.sample.ref, embedded_ref(vectors.spec, heads[name]), vectors.tuned_on
            arguments = *posts, trial.result, params, vectors.sources_of(one), method
            tasks.append(Task("hold out with the encoder", _trial, arguments, heads[name].n_posts))
        return tasks

    key = n_classes, method, vectors.spec.identity, vectors.limit
    params = chosen_params(scheduler, sources, key, trials, settings)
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
