"""Counting the distinct hashes of a column, and finding those that repeat, without a shuffle of its rows.

Nearly all hashes are distinct, and Spark takes microseconds to group and shuffle each. Here they travel as sorted
arrays.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.spark.scans import Table, reduce, scan
from tollspark.text.hashes import hash_numbers

_BUCKETS = 1024
# Samples are ordered by hashes of the same values, and must not depend on these.
_SEED = 1

# Fewer values than this are grouped before a Python task would have started.
MIN_VALUES = 200_000
_TASK_VALUES = 4_000_000
_PACKED = pa.schema({"part": pa.int64(), "hashes": pa.binary()})

Batches = Iterable[pa.RecordBatch]


def distinct_counts(source: Table | DataFrame, group: str, value: str) -> dict[str, int]:
    """By a column of strings, for one of 64-bit integers. It errs by about 3%, and is up to 1,024 too low besides."""
    if (sketch := reduce(source, [group, value], _sketch, _merged)) is None:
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


def _merged(sketches: pa.Table) -> pa.Table:
    found = sketches.group_by(["group", "bucket"], use_threads=False).aggregate([("least", "min")])
    return found.select(["group", "bucket", "least_min"]).rename_columns(sketches.column_names)


class Hashed(NamedTuple):
    """A function from some columns of a table to a 64-bit hash of each row."""

    table: Table
    columns: Sequence[str]
    function: Callable[[pa.RecordBatch], np.ndarray]


def repeated_values(hashes: DataFrame, n_values: int, more: Hashed | None = None) -> DataFrame:
    """Each value that the one column and `more`, with about `n_values` 64-bit hashes in all, hold more than once."""
    (name,) = hashes.columns
    if n_values < MIN_VALUES and not more:
        return hashes.groupBy(name).count().where(F.col("count") > 1).select(name)
    n_ranges = 2 + n_values // _TASK_VALUES
    packed = scan(hashes, [name], functools.partial(_pack, _first_column, n_ranges), _PACKED)
    if more:
        packed = packed.union(
            scan(more.table, more.columns, functools.partial(_pack, more.function, n_ranges), _PACKED)
        )
    return packed.repartition(n_ranges, "part").mapInArrow(functools.partial(_repeats, name=name), f"{name} long")


def _first_column(batch: pa.RecordBatch) -> np.ndarray:
    return batch.column(0).to_numpy()


def _pack(
    function: Callable[[pa.RecordBatch], np.ndarray], n_ranges: int, batches: Batches
) -> Iterator[pa.RecordBatch]:
    held, size = [np.zeros(0, np.int64)], 0
    for batch in batches:
        held.append(function(batch))
        if (size := size + len(batch)) >= _TASK_VALUES:
            yield _by_range(np.concatenate(held), n_ranges)
            held, size = held[:1], 0
    yield _by_range(np.concatenate(held), n_ranges)


def _by_range(hashes: np.ndarray, n_ranges: int) -> pa.RecordBatch:
    hashes.sort()
    # Two copies are enough, and millions of posts may share one id.
    hashes = np.concatenate([hashes[:2], hashes[2:][hashes[2:] != hashes[:-2]]])
    bounds = np.array([(part << 64) // n_ranges - (1 << 63) for part in range(1, n_ranges)], np.int64)
    ranges = [part.tobytes() for part in np.split(hashes, np.searchsorted(hashes, bounds))]
    return pa.record_batch({"part": np.arange(n_ranges), "hashes": pa.array(ranges, pa.binary())})


def _repeats(batches: Batches, name: str) -> Iterator[pa.RecordBatch]:
    hashes = np.sort(np.frombuffer(b"".join(one for batch in batches for one in batch.column(1).to_pylist()), np.int64))
    yield pa.record_batch({name: np.unique(hashes[1:][hashes[1:] == hashes[:-1]])})
