"""Tuning an encoder once per set of sources: on the driver, cached, and resumed after a kill."""

import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from tollspark.core.stored import stored
from tollspark.encoder.reading import BatchTokenizer
from tollspark.encoder.runtime import EncoderSpec
from tollspark.encoder.tuned import TunedWeights, id_of, serialise
from tollspark.learn.views.tuning_set import TuningSet, choose_posts
from tollspark.store.cache import Cache, Ref, fingerprint
from tollspark.store.codec import pack
from tollspark.training.problems import Sources

if TYPE_CHECKING:
    from tollspark.encoder.tuning import Tuner

log = logging.getLogger(__name__)

TUNING_VERSION = 1
"""Rises when the same posts would give other weights. An upgrade that leaves it alone costs no tuning."""
_REPORT_SECONDS, _CHECKPOINT_SECONDS = 30.0, 90.0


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
