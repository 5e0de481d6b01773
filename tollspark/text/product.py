"""A batch of posts times some columns of a weight matrix, without building its rows.

The weights do not fit the processor's cache. So each kernel first lists the rows that it will need, and then fetches
ahead while it adds them up.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic
from scipy import sparse

from tollspark.text.compiled import add_scaled, compiled, prefetch, registers
from tollspark.text.features import BREVITY, INTERCEPT, Reading

_AHEAD = 24


@intrinsic
def _population_count(_typing: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


_count_bits: Any = _population_count


class ColumnIndex(NamedTuple):
    """A bit per column, in blocks of 32. Each block's upper half counts the members before it."""

    blocks: np.ndarray
    size: int

    @classmethod
    def of(cls, columns: np.ndarray, width: int) -> "ColumnIndex":
        """Index `columns` (d,), which is sorted and has no repeats, in a space of `width` columns."""
        return cls(_index(columns.astype(np.int32, copy=False), width), len(columns))

    def select(self, rows: sparse.csr_matrix, scales: np.ndarray | None = None) -> sparse.csr_matrix:
        """These columns of `rows` (n, width) as a matrix (n, size), each times its entry of `scales` (size,)."""
        scales = np.ones(self.size, np.float32) if scales is None else scales.astype(np.float32, copy=False)
        parts = _select(*csr_arrays(rows), self.blocks, scales)
        return sparse.csr_matrix(parts, shape=(rows.shape[0], self.size))


def csr_arrays(rows: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row starts (n + 1,), columns (nnz,) and values (nnz,), in the types that the kernels are compiled for."""
    columns = rows.indices.astype(np.int32, copy=False).view(np.uint32)
    return rows.indptr.astype(np.int64), columns, rows.data.astype(np.float32, copy=False)


def column_counts(rows: sparse.csr_matrix, at_least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The sorted columns (d,) that at least so many rows hold, and how many rows hold each (d,)."""
    columns, counts = np.unique(rows.indices, return_counts=True)
    return columns[counts >= at_least].astype(np.int32), counts[counts >= at_least]


@compiled
def place_of(blocks: np.ndarray, column: int) -> int:
    """A column's place in the set whose `ColumnIndex.blocks` are given, or -1 if it is not a member."""
    block, bit = blocks[np.uint64(column) >> np.uint64(5)], np.int64(1) << (np.int64(column) & 31)
    return ((block >> 32) + _count_bits(block & (bit - 1)) + 1) * ((block & bit) != 0) - 1


@compiled
def _index(columns: np.ndarray, width: int) -> np.ndarray:
    blocks = np.zeros(width // 32 + 1, np.int64)
    for place in range(len(columns)):
        block = columns[place] >> 5
        if blocks[block] == 0:
            blocks[block] = place << 32
        blocks[block] |= 1 << (columns[place] & 31)
    return blocks


@compiled
def _select(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, blocks: np.ndarray, scales: np.ndarray
) -> tuple:
    new_starts = np.zeros(len(starts), np.int64)
    new_columns, new_values, size = np.empty(len(columns), np.int32), np.empty(len(columns), np.float32), 0
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            place = place_of(blocks, columns[entry])
            if place >= 0:
                new_columns[size], new_values[size] = place, values[entry] * scales[place]
                size += 1
        new_starts[row + 1] = size
    return new_values[:size], new_columns[:size], new_starts


def multiply(
    reading: Reading, posts: np.ndarray, index: ColumnIndex, weights: np.ndarray, folds: np.ndarray | None = None
) -> np.ndarray:
    """Log-odds (len(posts), K). `weights` is (d, K), or (d, folds, K) with the fold of each of `posts`."""
    n_classes = weights.shape[-1]
    if index.size == 0:
        return np.zeros((len(posts), n_classes), np.float32)
    flat = np.ascontiguousarray(weights, np.float32).reshape(index.size, -1)
    firsts = np.zeros(len(posts), np.int64) if folds is None else folds * n_classes
    slots, senses, pair_rows = _list_tokens(
        reading.post_starts, reading.senses, reading.pairs, posts, index.blocks, len(reading.sense_starts)
    )
    rows, values, ends = _list_entries(
        senses, reading.sense_starts, reading.sense_columns, reading.sense_values, index.blocks
    )
    # A tuple's length is a constant to the compiler, which then unrolls the loops over classes.
    sums = _sum_senses(rows, values, ends, flat, (0,) * flat.shape[1])
    return _sum_posts(
        reading.post_starts,
        reading.emphasis,
        posts,
        firsts,
        slots,
        pair_rows,
        sums,
        flat,
        index.blocks,
        (0,) * n_classes,
    )


@compiled
def _list_tokens(
    post_starts: np.ndarray, senses: np.ndarray, pairs: np.ndarray, posts: np.ndarray, blocks: np.ndarray, n_senses: int
) -> tuple:
    """For each token of these posts its place among the senses they use, those senses, and its pair's row or -1."""
    n_tokens = 0
    for post in posts:
        n_tokens += post_starts[post + 1] - post_starts[post]
    slots, pair_rows = np.zeros(n_tokens + _AHEAD, np.uint32), np.zeros(n_tokens + _AHEAD, np.int32)
    slot_after, used = np.zeros(n_senses, np.uint32), np.empty(n_senses + 1, np.uint32)
    at = n_used = np.uint64(0)
    for post in posts:
        for token in range(np.uint64(post_starts[post]), np.uint64(post_starts[post + 1])):
            sense = np.uint32(senses[token])
            is_new = np.uint64(slot_after[sense] == 0)
            used[n_used] = sense
            n_used += is_new
            slot_after[sense] += is_new * n_used
            slots[at] = slot_after[sense] - 1
            pair_rows[at] = place_of(blocks, pairs[token]) if pairs[token] else -1
            at += np.uint64(1)
    return slots, used[:n_used], pair_rows


@compiled
def _list_entries(
    senses: np.ndarray,
    sense_starts: np.ndarray,
    sense_columns: np.ndarray,
    sense_values: np.ndarray,
    blocks: np.ndarray,
) -> tuple:
    """The rows that the model has for these senses, their values, and where each sense's end."""
    rows, values = np.empty(len(sense_columns) + _AHEAD, np.uint32), np.empty(len(sense_columns) + 1, np.float32)
    ends, size = np.empty(len(senses), np.uint64), np.uint64(0)
    for slot in range(len(senses)):
        for entry in range(np.uint64(sense_starts[senses[slot]]), np.uint64(sense_starts[senses[slot] + 1])):
            place = place_of(blocks, sense_columns[entry])
            rows[size], values[size] = place, sense_values[entry]
            size += np.uint64(place >= 0)
        ends[slot] = size
    return rows, values, ends


@compiled
def _sum_senses(
    rows: np.ndarray, values: np.ndarray, ends: np.ndarray, weights: np.ndarray, outputs: tuple
) -> np.ndarray:
    sums, total, start = np.empty((len(ends), len(outputs)), np.float32), registers(outputs), np.uint64(0)
    for slot in range(len(ends)):
        for output in range(len(outputs)):
            total[output] = 0
        for entry in range(start, ends[slot]):
            prefetch(weights, rows[entry + np.uint64(_AHEAD)] * len(outputs))
            add_scaled(total, 0, weights, rows[entry] * len(outputs), values[entry], outputs)
        for output in range(len(outputs)):
            sums[slot, output] = total[output]
        start = ends[slot]
    return sums


@compiled
def _sum_posts(
    post_starts: np.ndarray,
    emphasis: np.ndarray,
    posts: np.ndarray,
    firsts: np.ndarray,
    slots: np.ndarray,
    pair_rows: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    blocks: np.ndarray,
    classes: tuple,
) -> np.ndarray:
    result, total, at = np.empty((len(posts), len(classes)), np.float32), registers(classes), np.uint64(0)
    intercept, brevity, width = place_of(blocks, INTERCEPT), place_of(blocks, BREVITY), weights.shape[1]
    for row in range(len(posts)):
        start, end, first = post_starts[posts[row]], post_starts[posts[row] + 1], np.uint64(firsts[row])
        for k in range(len(classes)):
            total[k] = weights[intercept, first + np.uint64(k)] if intercept >= 0 else 0
            if brevity >= 0 and end > start:
                total[k] += weights[brevity, first + np.uint64(k)] / np.sqrt(end - start)
        for token in range(np.uint64(start), np.uint64(end)):
            prefetch(weights, pair_rows[at + np.uint64(_AHEAD)] * width + width // 2)
            prefetch(sums, slots[at + np.uint64(_AHEAD)] * width + width // 2)
            # A missing pair adds row 0 times zero: a branch here would be mispredicted half the time.
            value, pair = np.float32(pair_rows[at] >= 0), np.uint64(max(pair_rows[at], 0))
            for k in range(len(classes)):
                output = first + np.uint64(k)
                total[k] += emphasis[token] * (sums[slots[at], output] + value * weights[pair, output])
            at += np.uint64(1)
        for k in range(len(classes)):
            result[row, k] = total[k]
    return result


@compiled
def holds_marked(post_starts: np.ndarray, words: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """A mask (posts,) of those that hold any word for which `marked` (words,) is true."""
    found = np.zeros(len(post_starts) - 1, np.bool_)
    for post in range(len(found)):
        for token in range(post_starts[post], post_starts[post + 1]):
            if marked[words[token]]:
                found[post] = True
                break
    return found
