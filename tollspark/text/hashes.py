"""Spark's `xxhash64` and `crc32` on whole columns, so that a Python task and a Spark query agree on every hash."""

from typing import Any

import numpy as np
import pyarrow as pa

from tollspark.text.compiled import compiled
from tollspark.text.strings import Texts, as_arrow, buffers_of

SEED = 42
"""Spark hashes its first argument with this seed, and each other with the hash so far."""
_P1, _P2, _P3, _P4, _P5 = map(
    np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)
)
_CRC_POLYNOMIAL = 0xEDB88320


def hash_numbers(numbers: np.ndarray, seeds: np.ndarray | int = SEED) -> np.ndarray:
    """The xxHash64 (n,) of 64-bit integers (n,)."""
    return _hash_numbers(np.array(numbers, np.int64).view(np.uint64), _each(seeds, len(numbers))).view(np.int64)


def hash_texts(texts: Texts, seeds: np.ndarray | int = SEED, lengths: np.ndarray | None = None) -> np.ndarray:
    """The xxHash64 (n,) of each text's UTF-8, or of its first `lengths` (n,) bytes where those are not negative."""
    data, starts = buffers_of(as_arrow(texts))
    ends = starts[1:] if lengths is None else np.where(lengths < 0, starts[1:], starts[:-1] + lengths)
    return _hash_bytes(data, starts.view(np.uint64), ends.view(np.uint64), _each(seeds, len(ends))).view(np.int64)


def crc32(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The CRC-32 (n,) of each text's UTF-8."""
    data, starts = buffers_of(as_arrow(texts))
    return _crc32(data, starts.view(np.uint64))


def _each(seeds: np.ndarray | int, size: int) -> np.ndarray:
    return np.full(size, seeds, np.int64).view(np.uint64)


@compiled
def _rotated(value: np.uint64, bits: int) -> np.uint64:
    return value << np.uint64(bits) | value >> np.uint64(64 - bits)


@compiled
def _round(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotated(state + word * _P2, 31) * _P1


@compiled
def _with_word(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotated(state ^ _round(np.uint64(0), word), 27) * _P1 + _P4


@compiled
def _avalanche(state: np.uint64) -> np.uint64:
    state = (state ^ state >> np.uint64(33)) * _P2
    state = (state ^ state >> np.uint64(29)) * _P3
    return state ^ state >> np.uint64(32)


@compiled
def _word(data: np.ndarray, at: np.uint64, size: int) -> np.uint64:
    word = np.uint64(0)
    for place in range(size):
        word |= np.uint64(data[at + np.uint64(place)]) << np.uint64(8 * place)
    return word


@compiled
def _hash_numbers(numbers: np.ndarray, states: np.ndarray) -> np.ndarray:
    for row in range(len(numbers)):
        states[row] = _avalanche(_with_word(states[row] + _P5 + np.uint64(8), numbers[row]))
    return states


@compiled
def _hash_bytes(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, states: np.ndarray) -> np.ndarray:
    four, eight = np.uint64(4), np.uint64(8)
    for row in range(len(ends)):
        at, end, seed = starts[row], ends[row], states[row]
        state = seed + _P5
        if end - at >= four * eight:
            a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
            while end - at >= four * eight:
                a, b = _round(a, _word(data, at, 8)), _round(b, _word(data, at + eight, 8))
                at += eight + eight
                c, d = _round(c, _word(data, at, 8)), _round(d, _word(data, at + eight, 8))
                at += eight + eight
            state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
            for lane in (a, b, c, d):
                state = (state ^ _round(np.uint64(0), lane)) * _P1 + _P4
        state += end - starts[row]
        while end - at >= eight:
            state, at = _with_word(state, _word(data, at, 8)), at + eight
        if end - at >= four:
            state, at = _rotated(state ^ _word(data, at, 4) * _P1, 23) * _P2 + _P3, at + four
        for place in range(at, end):
            state = _rotated(state ^ np.uint64(data[place]) * _P5, 11) * _P1
        states[row] = _avalanche(state)
    return states


@compiled
def _crc32(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    table, found = np.arange(256), np.empty(len(starts) - 1, np.int64)
    for byte in range(256):
        for _ in range(8):
            table[byte] = table[byte] >> 1 ^ _CRC_POLYNOMIAL * (table[byte] & 1)
    for row in range(len(found)):
        state: Any = 0xFFFFFFFF
        for place in range(starts[row], starts[row + 1]):
            state = table[(state ^ data[place]) & 0xFF] ^ state >> 8
        found[row] = state ^ 0xFFFFFFFF
    return found
