"""Sets of columns of the feature space, with a look-up small enough to stay in the processor's cache."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic
from scipy import sparse

from tollspark.text.compiled import compiled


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
