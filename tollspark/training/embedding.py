"""The embedding cache. Executors read the texts that it lacks, into shards that any later run can use."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.encoder.checkpoint import TunedWeights
from tollspark.encoder.runtime import EncoderSpec, reading_keys, with_subjects
from tollspark.model.batch import Spec
from tollspark.model.views import places_of
from tollspark.store.cache import Cache, Ref, fingerprint
from tollspark.store.codec import pack
from tollspark.training.encoder import Embedded
from tollspark.training.sample import Sample, Sampled
from tollspark.training.tasks import Task, TaskScheduler
from tollspark.training.tuning import weights_ref

# The driver holds the vectors of one wave at a time.
_SHARD_POSTS, _WAVE_POSTS = 500, 100_000


@stored("shard", "encoder keys vectors")
@dataclass(frozen=True)
class Shard:
    """A pretrained model's `vectors` (n, d) of the texts with these reading `keys` (n,)."""

    encoder: str
    keys: np.ndarray
    vectors: np.ndarray


def _read_shard(spec: Spec, texts: list[str], weights: TunedWeights | None) -> Shard:
    if weights and isinstance(spec, EncoderSpec):
        spec = spec.with_files(weights.read)
    return Shard(spec.identity, reading_keys(texts), spec.read(texts))


def embedded_ref(spec: Spec, head: Sampled) -> Ref[Embedded]:
    """`head` names a stored sample, and how many of its first posts are meant."""
    return Ref(Embedded, fingerprint(spec.identity, head.ref, head.n_posts))


def embed_samples(scheduler: TaskScheduler, spec: Spec, heads: Iterable[Sampled]) -> None:
    """Store each `embedded_ref`."""
    cache = scheduler.cache
    for wave in _waves([head for head in dict.fromkeys(heads) if not cache.has(embedded_ref(spec, head))]):
        samples = [first_posts(cache.load(head.ref), head.n_posts) for head in wave]
        texts = [text for sample in samples for text in with_subjects(sample.texts.to_pylist(), sample.subject_list)]
        vectors = vectors_of(scheduler, spec, texts)
        parts = np.split(vectors, np.cumsum([len(sample) for sample in samples])[:-1])
        for head, sample, part in zip(wave, samples, parts, strict=True):
            cache.write(embedded_ref(spec, head), pack(Embedded(sample.keys, sample.labels, part)))


def first_posts(sample: Sample, count: int) -> Sample:
    """The first `count` posts, however long they are."""
    return sample.head(count, len(sample.content))


def _waves(heads: list[Sampled]) -> Iterator[list[Sampled]]:
    numbers = np.cumsum([head.n_posts for head in heads]) // _WAVE_POSTS
    for number in np.unique(numbers):
        yield [heads[place] for place in np.flatnonzero(numbers == number)]


def vectors_of(scheduler: TaskScheduler, spec: Spec, texts: list[str]) -> np.ndarray:
    """A row per text. Only those that no shard holds are read."""
    keys, firsts, which = np.unique(reading_keys(texts), return_index=True, return_inverse=True)
    missing, parts = np.ones(len(keys), bool), []

    def take(shard: Shard) -> None:
        places = places_of(shard.keys, keys)
        new = (places >= 0) & missing[places]
        if new.any():
            missing[places[new]] = False
            parts.append((places[new], shard.vectors[new]))

    for ref, held in _stored_keys(scheduler.cache, spec):
        places = places_of(held, keys)
        if missing[places[places >= 0]].any() and scheduler.cache.has(ref):
            take(scheduler.cache.load(ref))
    # Texts of one length then share a shard, and so fill its batches.
    unread = sorted((texts[first] for first in firsts[missing]), key=len)
    chunks = [unread[start : start + _SHARD_POSTS] for start in range(0, len(unread), _SHARD_POSTS)]
    weights = weights_ref(spec.tuned) if isinstance(spec, EncoderSpec) and spec.tuned else None
    tasks = [Task("embed", _read_shard, (spec, chunk, weights), 2 * sum(map(len, chunk))) for chunk in chunks]
    scheduler.build(tasks)
    for task in tasks:
        take(scheduler.require(task.result))
    places, vectors = (np.concatenate(column) for column in zip(*parts, strict=True))
    return vectors[np.argsort(places)[which]]


def _stored_keys(cache: Cache, spec: Spec) -> Iterator[tuple[Ref[Shard], np.ndarray]]:
    """Of this model's shards, without reading the vectors. A damaged shard counts as missing."""
    for ref in cache.refs(Shard):
        try:
            with cache.files.open(cache.path(ref)) as stream, np.load(stream) as archive:
                if json.loads(archive["document"].tobytes())["value"]["encoder"] != spec.identity:
                    continue
                keys = archive["value.keys"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            continue
        yield ref, keys
