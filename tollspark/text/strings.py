"""Texts as Arrow arrays, and as the plain buffers that compiled code reads."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

Texts: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray


def as_arrow(texts: Texts) -> pa.Array:
    """One Arrow array of large strings, with missing texts made empty."""
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        # Arrow refuses lone surrogates, which Python strings may hold.
        encoded = [(text or "").encode("utf-8", "replace") for text in texts]
        # pa.array would import pandas, which takes longer than explaining a post.
        starts = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return pa.LargeStringArray.from_buffers(len(encoded), pa.py_buffer(starts), pa.py_buffer(b"".join(encoded)))
    texts = texts.cast(pa.large_string())
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    return texts.fill_null("") if texts.null_count else texts


def buffers_of(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of an array that `as_arrow` gave, and where each text starts in them, (texts + 1,)."""
    _, offsets, content = array.buffers()
    data = np.frombuffer(content or b"", np.uint8)
    data.flags.writeable = False  # One array type means one compilation.
    return data, np.frombuffer(offsets or bytes(8), np.int64)[array.offset : array.offset + len(array) + 1].copy()


def take(texts: pa.Array, places: np.ndarray) -> pa.Array:
    """The texts at these places (n,). Handing Arrow the NumPy array itself would import pandas."""
    return texts.take(pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places.astype(np.int64))]))
