"""The learning stages on texts held in memory, without Spark: for benchmarks and tests of the method."""

from collections.abc import Mapping, Sequence

import numpy as np

from tollspark.errors import InputError
from tollspark.learn.finishing import GivenLabels
from tollspark.learn.model import TargetModel
from tollspark.learn.pooled import Pooled
from tollspark.learn.sample import Sample, sample_order
from tollspark.learn.settings import Method
from tollspark.progress import Progress
from tollspark.stages.ensembles import Sampled
from tollspark.stages.learning import Target, learn_models
from tollspark.stages.tasks import OnDriver, Workshop
from tollspark.store.cache import Cache


def learn_in_memory(
    sources: Mapping[str, tuple[Sequence[str], np.ndarray]],
    targets: Mapping[str, Sequence[str]],
    n_classes: int,
    method: Method,
    cache_folder: str,
    given: Mapping[str, GivenLabels] | None = None,
    n_threads: int = 0,
) -> dict[str, tuple[TargetModel, Pooled]]:
    """`sources` gives each source's texts and label ranks. Calls that share a cache folder share their work."""
    if method.outside.tables:
        raise InputError("outside.tables names posts by id, which texts in memory lack. Use `tollspark run`.")
    cache, threads = Cache(cache_folder), OnDriver(n_threads)
    workshop = Workshop(cache, threads, threads)

    def sampled(texts: Sequence[str], labels: Sequence[int] | np.ndarray = ()) -> Sampled:
        whole = Sample.of(texts, labels)
        _, firsts = np.unique(sample_order(whole.keys, method.seed), return_index=True)
        sample = whole.take(firsts).head(method.sampling.collection_posts)
        return Sampled(cache.add_value(sample), len(sample))

    stored = {name: sampled(*source) for name, source in sources.items()}
    labels = {name: cache.add_value(posts) for name, posts in (given or {}).items()}
    plans = {name: Target(sampled(texts), stored, labels.get(name)) for name, texts in targets.items()}
    models = learn_models(workshop, stored, plans, n_classes, method, Progress())
    pooled = {ref: workshop.require(ref) for ref in {refs.pooled for refs in models.values()}}
    return {name: (workshop.require(refs.model), pooled[refs.pooled]) for name, refs in models.items()}
