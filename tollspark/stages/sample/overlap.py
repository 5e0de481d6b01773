"""Source posts that a target of another name also holds.

They are left out for that target alone, so that adding a target never changes another's model.
"""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import functions as F

from tollspark.core.stored import stored
from tollspark.execution.scans import among
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.sample.draw import Samples
from tollspark.store.cache import Cache, Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.training.problems import Sources, without_texts

_FEW_POSTS = 2_000_000


@stored("overlap")
@dataclass(frozen=True)
class Overlap:
    """Which sampled source texts each target holds too."""

    keys: dict[str, dict[str, list[int]]]
    """By target and source, the keys of the shared texts."""

    def sources_for(self, target: str, sources: Sources, cache: Cache) -> Sources:
        """The sources without the texts that this target holds. One that is left empty is dropped."""
        remaining = dict(sources)
        for name, keys in self.keys.get(target, {}).items():
            if name in remaining and (rest := without_texts(cache, remaining.pop(name), np.array(keys))):
                remaining[name] = rest
        return remaining


def find_overlap(cache: Cache, sources: Posts, samples: Samples, targets: Posts, seed: int) -> Overlap:
    """Compares the sources' samples with every target post, or takes the answer from the cache."""
    drawn = {name: one.key for name, one in samples.drawn.items()}
    ref = Ref(Overlap, fingerprint(sources.key, drawn, targets.key, code_version()))
    if not cache.has(ref):
        exact = F.xxhash64("text").alias("exact")
        trained = samples.restrict(sources, seed).select(F.col("collection").alias("source"), "text_key", exact)
        candidates, are_few = targets.frame, sources.ingested.counts.kept < _FEW_POSTS
        # Equal texts have equal keys, unless their subjects differ.
        if are_few and not (targets.table.is_small or sources.has_subjects or targets.has_subjects):
            sampled = np.concatenate([cache.load(one.ref).keys for one in samples.sampled().values()])
            candidates = targets.essentials_where(lambda posts: among(posts["text_key"].to_numpy(), sampled))
        shared = (
            candidates.select("collection", exact)
            .join(F.broadcast(trained) if are_few else trained, "exact")
            .where(F.col("collection") != F.col("source"))
            .groupBy("collection", "source")
            .agg(F.sort_array(F.collect_set("text_key")))
        )
        keys: dict[str, dict[str, list[int]]] = {}
        for target, source, found in shared.collect():
            keys.setdefault(target, {})[source] = found
        cache.write(ref, pack(Overlap(keys)))
    return cache.load(ref)
