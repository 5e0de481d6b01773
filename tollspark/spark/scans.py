"""Passing some columns of a table through a function that gives far fewer rows: sums, sketches and repeated hashes."""

import functools
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from tollspark.spark.tables import Batches, Table, scan
from tollspark.text.hashes import hash_numbers

_MERGED_AT_ONCE = 32

_BUCKETS = 1024
# Samples are ordered by hashes of the same values, and must not depend on these.
_SEED = 1

_TASK_VALUES, _FILTER_BITS = 8_000_000, 27
_PACKED = pa.schema({"part": pa.int64(), "hashes": pa.binary()})


def select(table: Table, columns: Sequence[str], choose: Callable[[pa.RecordBatch], np.ndarray]) -> DataFrame:
    """Some columns of those rows that the function marks in each batch."""
    schema = pa.schema(map(table.schema.field, columns))
    return scan(table, columns, lambda batches: (batch.filter(choose(batch)) for batch in batches), schema)


def among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `np.isin`, which sorts large numbers where this hashes them."""
    return pc.is_in(pa.array(values), pa.array(others)).to_numpy(zero_copy_only=False)


def reduce(
    source: Table | DataFrame,
    columns: Sequence[str],
    summarise: Callable[[pa.RecordBatch], pa.Table],
    merge: Callable[[pa.Table], pa.Table],
) -> pa.Table | None:
    """The summaries of all batches, merged in any order into one for the driver. None if there is no row."""
    if isinstance(source, Table) and source.is_small:
        return _merged(map(summarise, source.batches(columns)), merge)

    def as_row(summaries: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
        if (found := _merged(summaries, merge)) is not None:
            yield pa.record_batch({"summary": [pickle.dumps(found)]})

    def merge_rows(batches: Batches) -> Iterator[pa.RecordBatch]:
        return as_row(pickle.loads(one.as_py()) for batch in batches for one in batch.column(0))

    schema = pa.schema({"summary": pa.binary()})
    summaries = scan(source, columns, lambda batches: as_row(map(summarise, filter(len, batches))), schema)
    # One task merges them, as the number of tasks grows with the rows.
    rows = summaries.repartition(1).mapInArrow(merge_rows, "summary binary").collect()
    return pickle.loads(rows[0].summary) if rows else None


def _merged(summaries: Iterable[pa.Table], merge: Callable[[pa.Table], pa.Table]) -> pa.Table | None:
    held: list[pa.Table] = []
    for summary in summaries:
        held.append(summary)
        if len(held) > _MERGED_AT_ONCE:
            held = [merge(pa.concat_tables(held))]
    return merge(pa.concat_tables(held)) if held else None


def distinct_counts(source: Table | DataFrame, group: str, value: str) -> dict[str, int]:
    """By a column of strings, for one of 64-bit integers. It errs by about 3%, and is up to 1,024 too low besides."""
    if (sketch := reduce(source, [group, value], _sketch, _merged_sketch)) is None:
        return {}
    sums = sketch.group_by("group", use_threads=False).aggregate([("least", "sum"), ("least", "count")]).to_pylist()
    means = {row["group"]: (row["least_sum"] + _BUCKETS - row["least_count"]) / _BUCKETS for row in sums}
    return {name: int(_BUCKETS / mean) - _BUCKETS for name, mean in means.items()}


def _sketch(rows: pa.RecordBatch) -> pa.Table:
    groups, hashes = rows[0].dictionary_encode(), hash_numbers(rows[1].to_numpy(), _SEED)
    least = np.ones(len(groups.dictionary) * _BUCKETS)
    np.minimum.at(least, groups.indices.to_numpy() * _BUCKETS + hashes % _BUCKETS, hashes / 2**64 + 0.5)
    used = np.flatnonzero(least < 1)
    return pa.table(
        [groups.dictionary.take(used // _BUCKETS), used % _BUCKETS, least[used]], ["group", "bucket", "least"]
    )


def _merged_sketch(sketches: pa.Table) -> pa.Table:
    found = sketches.group_by(["group", "bucket"], use_threads=False).aggregate([("least", "min")])
    return found.select(["group", "bucket", "least_min"]).rename_columns(sketches.column_names)


@dataclass(frozen=True)
class BloomFilter:
    """A set of 64-bit hashes in at most 16 MB, as compressed bitmaps. It claims a few others too."""

    bitmaps: Sequence[bytes]

    @classmethod
    def of(cls, hashes: np.ndarray) -> "BloomFilter":
        """The set of these hashes (n,)."""
        if not len(hashes):
            return cls([])
        bitmap = np.zeros(1 << _FILTER_BITS - 3, np.uint8)
        np.bitwise_or.at(bitmap, *_bits_of(hashes))
        return cls([zlib.compress(bitmap.data, 1)])

    def has(self, hashes: np.ndarray) -> np.ndarray:
        """Marks (n,) those that are in it."""
        places, bits = _bits_of(hashes)
        return self._bitmap[places] & bits > 0

    @functools.cached_property
    def _bitmap(self) -> np.ndarray:
        bitmaps = (np.frombuffer(zlib.decompress(one), np.uint8) for one in self.bitmaps)
        return functools.reduce(np.bitwise_or, bitmaps, np.zeros(1 << _FILTER_BITS - 3, np.uint8))


def _bits_of(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots = (hashes >> 64 - _FILTER_BITS) + (1 << _FILTER_BITS - 1)
    return slots >> 3, (1 << (slots & 7)).astype(np.uint8)


def repeated_hashes(table: Table, column: str) -> BloomFilter:
    """The hashes that a column holds more than once.

    Nearly all are distinct, and Spark takes microseconds to group and shuffle each. Here they travel as sorted arrays.
    """
    if table.is_small:
        return _repeated(batch[0].to_numpy() for batch in table.batches([column]))

    def of_range(batches: Batches) -> Iterator[pa.RecordBatch]:
        found = _repeated(np.frombuffer(one.as_buffer(), np.int64) for batch in batches for one in batch["hashes"])
        yield pa.record_batch({"bitmap": pa.array(found.bitmaps, pa.binary())})

    n_ranges = 1 + sum(part.size for part in table.parts) // (8 * _TASK_VALUES)
    packed = scan(table, [column], functools.partial(_by_range, n_ranges), _PACKED).repartition(n_ranges, "part")
    return BloomFilter([row.bitmap for row in packed.mapInArrow(of_range, "bitmap binary").collect()])


def _repeated(arrays: Iterable[np.ndarray]) -> BloomFilter:
    (hashes := np.concatenate([np.zeros(0, np.int64), *arrays])).sort()
    return BloomFilter.of(hashes[1:][hashes[1:] == hashes[:-1]])


def _by_range(n_ranges: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    bounds = np.array([(part << 64) // n_ranges - (1 << 63) for part in range(1, n_ranges)], np.int64)
    for batch in batches:
        hashes = np.sort(batch[0].to_numpy())
        # Two copies are enough, and millions of posts may share one id.
        hashes = np.concatenate([hashes[:2], hashes[2:][hashes[2:] != hashes[:-2]]])
        ranges = [part.tobytes() for part in np.split(hashes, np.searchsorted(hashes, bounds))]
        yield pa.record_batch({"part": np.arange(n_ranges), "hashes": pa.array(ranges, pa.binary())})
