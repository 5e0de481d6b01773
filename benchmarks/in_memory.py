"""The learning stages on texts held in memory, without Spark: for benchmarks and tests of the method."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tollspark.core.errors import InputError
from tollspark.core.progress import Progress
from tollspark.core.settings import Method
from tollspark.model.predictor import Predictor
from tollspark.store.cache import Cache
from tollspark.store.models import predictor_of
from tollspark.training.sample import Answers, Sample, Sampled
from tollspark.training.steps import learn_models
from tollspark.training.targets import Training
from tollspark.training.tasks import OnDriver, TaskScheduler


def learn_in_memory(
    sources: Mapping[str, tuple[Sequence[str], np.ndarray]],
    targets: Mapping[str, Sequence[str]],
    n_classes: int,
    method: Method,
    cache_folder: str,
    user_labels: Mapping[str, Answers] | None = None,
    n_threads: int = 0,
) -> dict[str, Predictor]:
    """`sources` gives each source's texts and label ranks. Calls that share a cache folder share their work."""
    if method.outside.tables:
        raise InputError("outside.tables names posts by id, which texts in memory lack. Use `tollspark run`.")
    cache, threads = Cache(cache_folder), OnDriver(n_threads)
    scheduler = TaskScheduler(cache, threads, threads)

    def sampled(texts: Sequence[str], labels: Sequence[int] | np.ndarray = ()) -> Sampled:
        sample = Sample.of(texts, labels).in_seeded_order(method.seed).head(method.sampling.collection_posts)
        return Sampled(cache.add_value(sample), len(sample))

    stored = {name: sampled(*source) for name, source in sources.items()}
    labels = {name: cache.add_value(posts) for name, posts in (user_labels or {}).items()}
    training = Training.of(scheduler, stored, n_classes, method, Progress())
    own = {
        name: training.target(name, sampled(texts), stored, labels=labels.get(name)) for name, texts in targets.items()
    }
    learned = learn_models(replace(training, targets=own))
    load = functools.cache(lambda ref: ref and scheduler.require(ref))
    return {name: predictor_of(*map(load, (refs.model, refs.pooled, refs.weights))) for name, refs in learned.items()}
