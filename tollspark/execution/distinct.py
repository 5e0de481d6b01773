"""Estimating how many different values each group of rows has, from the least hash in each of many buckets."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from tollspark.execution.scans import Table, reduce
from tollspark.text.hashes import hash_numbers

_BUCKETS = 1024
# Samples are ordered by hashes of the same values, and must not depend on these.
_SEED = 1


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
