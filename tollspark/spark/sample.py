"""A bounded, seeded sample of each collection: the distinct texts that come first in a hashed order.

Source posts that a target of another name also holds are left out for that target alone, so that adding a target never
changes another's model.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.core.settings import Method
from tollspark.core.stored import stored
from tollspark.core.subjects import Subjects
from tollspark.spark.executor import Artifact, Executor
from tollspark.spark.posts import Posts
from tollspark.spark.scans import among, distinct_counts
from tollspark.store.cache import Cache, Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.training.sample import Drawn, Sample, Samples, Sources, sample_order
from tollspark.training.targets import without_texts

# The first filter lets this many times the wanted posts through, so that it never lets too few.
_MARGIN = 1.4

_FEW_POSTS = 2_000_000


def order(seed: int) -> Column:
    """Each post's place in the seeded order, as `sample_order` computes it in NumPy."""
    return F.xxhash64(F.col("text_key").bitwiseXOR(F.lit(seed).cast("long")))


def _up_to(posts: DataFrame, last_orders: Mapping[str, int], seed: int) -> DataFrame:
    if not last_orders:
        return posts
    limits = F.map_from_arrays(F.lit(list(last_orders)), F.lit(list(last_orders.values())).cast("array<long>"))
    limit = F.try_element_at(limits, F.col("collection"))
    return posts.where(limit.isNull() | (order(seed) <= limit))


def draw_samples(cache: Cache, posts: Posts, method: Method, targets: Posts | None = None) -> Samples:
    """Samples each collection into the cache. For sources, give the `targets`: a post with both roles is left out."""
    shared = sorted(posts.ingested.collections.keys() & targets.ingested.collections.keys()) if targets else []
    limit = method.sampling.collection_posts
    ref = Ref(
        Samples, fingerprint(posts.key, targets.key if targets and shared else None, limit, method.seed, code_version())
    )
    if cache.has(ref):
        samples = cache.load(ref)
        if all(cache.has(sample.ref) for sample in samples.sampled().values()):
            return samples

    twins, also_targets = None, {}
    if targets and shared:
        twins = targets.frame.where(F.col("collection").isin(shared)).select("collection", "text")
        counts = posts.frame.join(twins, ["collection", "text"], "left_semi").groupBy("collection").count()
        also_targets = dict(map(tuple, counts.collect()))
    distinct = _distinct_texts(_thinned(posts, twins, limit, method.seed), posts, method.seed)
    pack_all = functools.partial(_pack_samples, limit=limit, seed=method.seed, subjects=posts.subjects)
    drawn = dict(artifact.note for artifact in Executor(posts.spark).store(distinct, pack_all, cache))
    samples = Samples(drawn, also_targets, posts.key)
    cache.write(ref, pack(samples))
    return samples


def _thinned(posts: Posts, twins: DataFrame | None, limit: int, seed: int) -> DataFrame:
    """The posts that are no `twins`. Most of each large collection is dropped before anything is shuffled."""

    def without_twins(rows: DataFrame) -> DataFrame:
        return rows if twins is None else rows.join(twins, ["collection", "text"], "left_anti")

    if max(posts.ingested.collections.values(), default=0) <= 2 * (wanted := _with_margin(limit)):
        return without_twins(posts.frame)
    # Spark takes seconds to list a large table's files, so its frame is made only where it is read.
    sizes = distinct_counts(posts.table if twins is None else without_twins(posts.frame), "collection", "text_key")
    choose = functools.partial(_is_up_to, last_orders=_last_orders(sizes, wanted), seed=seed)
    return without_twins(posts.where(choose))


def _with_margin(limit: int) -> float:
    return _MARGIN * limit + 100


def _last_orders(sizes: Mapping[str, int], wanted: float) -> dict[str, int]:
    return {name: int((wanted / size - 0.5) * 2**64) for name, size in sizes.items() if size > wanted}


def _is_up_to(posts: pa.RecordBatch, last_orders: Mapping[str, int], seed: int) -> np.ndarray:
    names = posts["collection"].dictionary_encode()
    limits = np.array([last_orders.get(name, 2**63 - 1) for name in names.dictionary.to_pylist()], np.int64)
    return sample_order(posts["text_key"].to_numpy(), seed) <= limits[names.indices.to_numpy()]


def first_posts_of(posts: DataFrame, sizes: Mapping[str, int], wanted: float, seed: int) -> DataFrame:
    """About so many of each collection, in the seeded order."""
    return _up_to(posts, _last_orders(sizes, wanted), seed)


def thinned_to(posts: DataFrame, sizes: Mapping[str, int], limit: int, seed: int) -> DataFrame:
    """Few posts of each collection beyond those with its first `limit` texts. None has more posts than `sizes` says."""
    if max(sizes.values(), default=0) <= 2 * (wanted := _with_margin(limit)):
        return posts
    return first_posts_of(posts, distinct_counts(posts, "collection", "text_key"), wanted, seed)


def _distinct_texts(frame: DataFrame, posts: Posts, seed: int) -> DataFrame:
    """A row per text and subject, with the votes of its copies, in sample order within each collection."""
    ranks = range(len(posts.ingested.scale or ()))
    votes = [F.count(F.when(F.col("label_rank") == rank, 1)).alias(f"votes_{rank}") for rank in ranks]
    return (
        frame.repartition("collection")
        .groupBy("collection", "text_key")
        .agg(
            F.min("text").alias("text"),
            *(F.min(name).alias(name) for name in SUBJECT_COLUMNS),
            F.coalesce(F.min("lang"), F.lit("")).alias("lang"),
            *votes,
        )
        .sortWithinPartitions("collection", order(seed))
    )


def _collections(batches: Iterator[pa.RecordBatch], limit: int) -> Iterator[pa.Table]:
    """The first rows of each collection in a stream sorted by collection."""
    current = None
    parts: list[pa.RecordBatch] = []
    for batch in batches:
        runs = pc.run_end_encode(batch["collection"])
        ends = runs.run_ends.to_pylist()
        for name, start, end in zip(runs.values.to_pylist(), [0, *ends], ends, strict=False):
            if name != current and parts:
                yield pa.Table.from_batches(parts)
                parts = []
            current, room = name, limit - sum(part.num_rows for part in parts)
            if room > 0:
                parts.append(batch.slice(start, min(end - start, room)))
    if parts:
        yield pa.Table.from_batches(parts)


def settle_votes(votes: np.ndarray) -> np.ndarray:
    """The label of most copies (n, K); of tied labels, the one nearest to the copies' mean, then the lower."""
    ranks = np.arange(votes.shape[1])
    distance = np.abs(ranks - (votes @ ranks / votes.sum(axis=1))[:, None])
    return np.argmax(votes - distance / len(ranks), axis=1)


def _pack_samples(batches: Iterator[pa.RecordBatch], limit: int, seed: int, subjects: Subjects) -> Iterator[Artifact]:
    for table in _collections(batches, limit):
        votes = np.array([table[name].to_numpy() for name in table.column_names if name.startswith("votes_")]).T
        labels = settle_votes(votes) if votes.size else ()
        about = subjects.of_rows(table)
        sample = Sample.of(table["text"], labels, table["lang"].to_pylist(), about).head(limit)
        content = pack(sample)
        n_conflicts = int(((votes > 0).sum(axis=1) > 1).sum()) if votes.size else 0
        drawn = Drawn(fingerprint(content), len(sample), int(sample_order(sample.keys[-1:], seed)[0]), n_conflicts)
        yield Artifact(Ref(Sample, drawn.key), content, (table["collection"][0].as_py(), drawn))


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
        sizes = sources.ingested.collections
        ends = {name: one.last_order for name, one in samples.drawn.items() if one.n_posts < sizes[name]}
        trained = _up_to(sources.frame, ends, seed).select(F.col("collection").alias("source"), "text_key", exact)
        are_few = sources.ingested.counts.kept < _FEW_POSTS
        # Equal texts have equal keys, unless their subjects differ.
        if are_few and not (targets.table.is_small or sources.rules.has_subjects or targets.rules.has_subjects):
            sampled = np.concatenate([cache.load(one.ref).keys for one in samples.sampled().values()])
            candidates = targets.where(lambda posts: among(posts["text_key"].to_numpy(), sampled))
        else:
            candidates = targets.frame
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
