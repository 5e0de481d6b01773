"""Tuning an encoder once per set of sources: on which posts, and on the driver, cached and resumable."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from tollspark.core.stored import stored
from tollspark.encoder.checkpoint import TunedWeights, id_of, serialise
from tollspark.encoder.runtime import BatchTokenizer, EncoderSpec, with_subjects
from tollspark.store.cache import Cache, Ref, fingerprint
from tollspark.store.codec import pack
from tollspark.training.encoder import mix_offsets
from tollspark.training.sample import Sample, Sources, sample_order
from tollspark.training.validation import MIN_SOURCES
from tollspark.training.word_classifier import class_mix

if TYPE_CHECKING:
    from tollspark.encoder.tuning import Tuner

TOKENS_PER_POST = 28
"""Tuning takes at most this many tokens for each post that it may take, so that reviews cost no more than tweets."""
_MAX_LEFT_OUT, _LEFT_OUT_SHARE, _MIN_LEFT_OUT_POSTS = 10, 0.08, 50
_RESERVED_SHARE, VALIDATION_POSTS = 0.1, 300
# A post of a small source, or of a rare class, teaches more than another.
_SIZE_POWER, _CLASS_POWER = -0.2, -0.5

log = logging.getLogger(__name__)

TUNING_VERSION = 1
"""Rises when the same posts would give other weights. An upgrade that leaves it alone costs no tuning."""
_REPORT_SECONDS, _CHECKPOINT_SECONDS = 30.0, 90.0


@dataclass(frozen=True)
class TuningSet:
    """The n chosen posts: their text `keys` (n,), token `ids`, `labels` (n,) and class-mix `offsets` (n, K)."""

    keys: np.ndarray
    ids: list[list[int]]
    labels: np.ndarray
    offsets: np.ndarray
    passes: int
    """Two where the sources fill at most half of what tuning may cost, and otherwise one."""


def left_out_sources(sizes: Mapping[str, int], seed: int) -> list[str]:
    """Whole sources that tuning does without, so that validation has unseen ones. Few sources can spare none."""
    names, room = sorted(name for name in sizes if sizes[name] >= _MIN_LEFT_OUT_POSTS), sum(sizes.values())
    room, found = int(_LEFT_OUT_SHARE * room), list[str]()
    draws = np.random.default_rng(seed).exponential(size=len(names)) / [sizes[name] for name in names]
    for name in (names[place] for place in np.argsort(draws)):
        if sizes[name] <= room / max(1, MIN_SOURCES - len(found)) and len(found) < _MAX_LEFT_OUT:
            found.append(name)
            room -= sizes[name]
    return found if len(found) >= MIN_SOURCES else []


def reserved_posts(sizes: Mapping[str, int], seed: int) -> dict[str, int]:
    """For each source, how many of its first posts tuning leaves alone: all, a few, or none."""
    if left_out := left_out_sources(sizes, seed):
        return {name: size if name in left_out else 0 for name, size in sizes.items()}
    return {name: min(int(_RESERVED_SHARE * size), VALIDATION_POSTS) for name, size in sizes.items()}


def choose_posts(
    sizes: Mapping[str, int],
    load: Callable[[str], Sample],
    tokenize: Callable[[str], list[int]],
    n_posts: int,
    n_classes: int,
    seed: int,
) -> TuningSet:
    """A weighted draw of distinct posts from the sources of these sizes, which `load` gives one at a time."""
    names, reserved = sorted(sizes), reserved_posts(sizes, seed)
    parts = [(sample.keys, sample.labels) for sample in map(load, names)]
    keys, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    lengths = np.array([sizes[name] for name in names])
    sources, places = np.repeat(np.arange(len(names)), lengths), np.concatenate([np.arange(size) for size in lengths])
    is_reserved = places < np.array([reserved[name] for name in names])[sources]
    # A copy in another source would give a reserved post away. Sources that are all copies still need some posts.
    free = ~is_reserved if (shared := np.isin(keys, keys[is_reserved])).all() else ~shared

    mix = class_mix(np.bincount(labels, minlength=n_classes))
    weights = lengths[sources] ** _SIZE_POWER * mix[labels] ** _CLASS_POWER
    # Each post arrives after an exponential time that its text decides, and the first to arrive are chosen.
    arrivals = -np.log(0.5 + sample_order(keys, seed + 1) / 2.0**64) / weights
    order = np.flatnonzero(free)[np.argsort(arrivals[free], kind="stable")]
    chosen = order[np.sort(np.unique(keys[order], return_index=True)[1])][:n_posts]

    texts = np.empty(len(chosen), object)
    for source in np.unique(sources[chosen]):
        own = sources[chosen] == source
        posts = load(names[source]).take(places[chosen[own]])
        texts[own] = with_subjects(posts.texts.to_pylist(), posts.subject_list)
    ids, room = list[list[int]](), TOKENS_PER_POST * n_posts
    while room > 0 and len(ids) < len(texts):
        ids.append(tokenize(texts[len(ids)]))
        room -= len(ids[-1])
    chosen = chosen[: len(ids)]

    # Expected counts, since the drawn ones would tell a small source's posts their own labels.
    counts = np.zeros((len(names), n_classes))
    np.add.at(counts, (sources[free], labels[free]), -np.expm1(-arrivals[chosen[-1]] * weights[free]))
    overall = class_mix(counts.sum(axis=0))
    offsets = mix_offsets(counts * (lengths / np.maximum(counts.sum(axis=1), 1e-9))[:, None], overall)
    passes = 2 if 2 * len(ids) <= n_posts and 2 * room >= TOKENS_PER_POST * n_posts else 1
    return TuningSet(keys[chosen], ids, labels[chosen], offsets[sources[chosen]].round(3), passes)


@stored("tunedid")
@dataclass(frozen=True)
class TunedId:
    """Which weights a tuning gave. They are named by content, since another processor would round otherwise."""

    tuned_id: str


@stored("tuning")
@dataclass(frozen=True)
class TuningState:
    """A `Tuner.state`, while the tuning is unfinished."""

    tensors: dict[str, np.ndarray]


@dataclass(frozen=True)
class Tuning:
    """A tuned encoder, its cached `weights`, its `head` (1 + d, K), and the sorted text `keys` of what it learned."""

    spec: EncoderSpec
    weights: Ref[TunedWeights]
    head: np.ndarray
    keys: np.ndarray


def weights_ref(tuned_id: str) -> Ref[TunedWeights]:
    """Where the cache holds the weights of this id."""
    return Ref(TunedWeights, tuned_id.removeprefix("tuned-"))


def tune_encoder(cache: Cache, base: EncoderSpec, sources: Sources, n_posts: int, n_classes: int, seed: int) -> Tuning:
    """The encoder tuned on at most `n_posts` of the sources, by this call or by an earlier one."""
    tokenizer = BatchTokenizer(base.checkpoint.folder(), base.max_tokens)
    sizes = {name: source.n_posts for name, source in sources.items()}
    posts = choose_posts(sizes, lambda name: cache.load(sources[name].ref), tokenizer.ids, n_posts, n_classes, seed)
    examples = posts.ids * posts.passes, posts.labels, posts.offsets
    key = fingerprint(TUNING_VERSION, base.checkpoint.digest, base.layers, *examples, seed)
    done, unfinished = Ref(TunedId, key), Ref(TuningState, key)
    if not (cache.has(done) and cache.has(weights_ref(cache.load(done).tuned_id))):
        content = serialise(_tune(cache, unfinished, base, posts, seed).weights(), base.checkpoint)
        cache.write(weights_ref(id_of(content)), pack(TunedWeights(np.frombuffer(content, np.uint8))))
        cache.write(done, pack(TunedId(id_of(content))))
        cache.files.delete(cache.path(unfinished))
        cache.used.discard(unfinished.file_name)
    spec = base.model_copy(update={"tuned": (tuned_id := cache.load(done).tuned_id)})
    head = spec.with_files(cache.load(weights_ref(tuned_id)).read).tuned_weights()["head"]
    return Tuning(spec, weights_ref(tuned_id), head, np.sort(posts.keys))


def _tune(cache: Cache, unfinished: Ref[TuningState], base: EncoderSpec, posts: TuningSet, seed: int) -> "Tuner":
    from tollspark.encoder.tuning import Tuner

    # With one thread, the weights do not depend on the number of cores.
    with threadpool_limits(1):
        tuner = Tuner(base.checkpoint.folder(), base.layers, posts.ids, posts.labels, posts.offsets, posts.passes, seed)
        if cache.has(unfinished):
            tuner.restore(cache.load(unfinished).tensors)
        first, total = tuner.n_done, len(tuner.batches)
        resumed = f", from step {first} of {total}, where an earlier run stopped" if first else ""
        log.info("Tuning the encoder on %s source posts, on the %s%s.", f"{len(posts.ids):,}", tuner.device, resumed)
        started = reported = saved = time.monotonic()
        while tuner.n_done < total:
            tuner.step()
            if (now := time.monotonic()) - reported >= _REPORT_SECONDS:
                left, reported = (now - started) * (total - tuner.n_done) / (tuner.n_done - first), now
                log.info("Tuning: %d%% done, about %d s to go.", 100 * tuner.n_done / total, left)
            if now - saved >= _CHECKPOINT_SECONDS:
                cache.write(unfinished, pack(TuningState(tuner.state())))
                saved = time.monotonic()
    return tuner
