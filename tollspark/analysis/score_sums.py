"""Sums over rows of scores, by collection, status, label, theme and day. Sums of parts merge into that of the whole."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate, Extent
from tollspark.text.hashes import hash_numbers

EPOCH, NO_DAY = date(1970, 1, 1), -(10**7)
SUMMED_COLUMNS = ("collection", "status", "label_rank", "theme", "created_at", "probabilities", "text_key")
# Whole numbers add up to the same in any order, so partitioning cannot change a share.
_UNIT = 1e7
_KEYS = ("collection", "status", "label_rank", "theme", "day")
_MERGED_BY = {"newest": np.maximum, "digest": np.bitwise_xor, "first": np.minimum, "last": np.maximum}
_MICROS_A_DAY, _NEVER = 86_400_000_000, 2**62


def day_numbers(times: pa.Array, zone: str) -> np.ndarray:
    """The day (n,) of each time in this zone, counted from EPOCH, or NO_DAY."""
    local = times.cast(pa.timestamp("us", "UTC"))
    if zone != "UTC":
        local = pa.array(local.to_pandas().dt.tz_convert(zone).dt.tz_localize(None), pa.timestamp("us"))
    return _micros(local, NO_DAY * _MICROS_A_DAY) // _MICROS_A_DAY


def sums_of(rows: pa.RecordBatch, zone: str) -> pa.Table:
    """Of rows with SUMMED_COLUMNS, `theme` being optional. One that stands for `copies` has their `newest` time."""
    times, names, ones = rows["created_at"], rows.schema.names, np.ones(len(rows), np.int64)
    last, by_text = _micros(times, -_NEVER), hash_numbers(rows["text_key"].to_numpy())
    probabilities = rows["probabilities"].flatten().to_numpy().reshape(len(rows), -1)
    columns = {name: rows[name] for name in _KEYS[:3]} | {
        "theme": rows["theme"] if "theme" in names else pa.nulls(len(rows), pa.string()),
        "day": day_numbers(times, zone),
        "count": ones,
        "copies": rows["copies"] if "copies" in names else ones,
        "newest": _micros(rows["newest"], -_NEVER) if "newest" in names else last,
        "digest": np.where(last == -_NEVER, by_text, hash_numbers(last, by_text)),
        "first": _micros(times, _NEVER),
        "last": last,
    }
    units = (probabilities.T.astype(np.float64, order="C") * _UNIT).astype(np.int64)
    return merge_sums(pa.table(columns | {f"units_{rank}": own for rank, own in enumerate(units)}))


def merge_sums(sums: pa.Table) -> pa.Table:
    """The same sums, with one row for each group."""
    keys = [sums[name].combine_chunks().dictionary_encode() for name in _KEYS]
    places = [key.indices.fill_null(len(key.dictionary)).to_numpy() for key in keys]
    groups = pa.array(np.ravel_multi_index(places, [len(key.dictionary) + 1 for key in keys])).dictionary_encode()
    # NumPy sorts 16-bit numbers in linear time.
    order = np.argsort(groups.indices.to_numpy().astype(np.min_scalar_type(len(groups.dictionary))), kind="stable")
    starts = np.cumsum([0, *np.bincount(groups.indices.to_numpy())[:-1]])
    columns = {name: key.take(order[starts]).dictionary_decode() for name, key in zip(_KEYS, keys, strict=True)}
    for name in sums.column_names[len(_KEYS) :]:
        columns[name] = _MERGED_BY.get(name, np.add).reduceat(sums[name].to_numpy()[order], starts)
    return pa.table(columns)


def as_aggregates(sums: pa.Table | None, n_classes: int) -> dict[str, CollectionAggregate]:
    """Merged sums, by collection."""
    aggregates: dict[str, CollectionAggregate] = defaultdict(lambda: CollectionAggregate(Aggregate.empty(n_classes)))
    rows = zip(*sums.to_pydict().values(), strict=True) if sums else ()
    for name, status, rank, theme, number, count, copies, newest, digest, first, last, *units in sorted(rows, key=str):
        aggregate, probabilities = aggregates[name], [unit / _UNIT for unit in units]
        day = None if number == NO_DAY else EPOCH + timedelta(number)
        aggregate.add(status, rank, day, count, copies, probabilities, theme)
        aggregate.extents[day] += Extent(copies, digest, _moment(first), _moment(last))
        aggregate.newest = max(filter(None, [aggregate.newest, _moment(newest)]), default=None)
    return aggregates


def _micros(times: pa.Array, missing: int) -> np.ndarray:
    return times.cast(pa.timestamp("us", times.type.tz)).cast(pa.int64()).fill_null(missing).to_numpy()


def _moment(micros: int) -> datetime | None:
    return None if abs(micros) == _NEVER else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=micros)
