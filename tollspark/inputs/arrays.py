"""Whole-column operations, so that clean posts cost no Python work of their own."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.decoding import mend_bytes
from tollspark.inputs.batches import as_string
from tollspark.text.strings import as_arrow, buffers_of

NO_TEXT = pa.scalar(None, pa.string())


def as_mask(flags: pa.Array) -> np.ndarray:
    """Turn Arrow booleans into a NumPy mask of shape (n,), in which null is False."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def fits(strings: pa.Array, pattern: str) -> np.ndarray:
    """Mark, with shape (n,), the strings in which an RE2 pattern is found."""
    return as_mask(pc.match_substring_regex(strings, pattern))


def fits_with(strings: pa.Array, pattern: str, marks: bytes) -> np.ndarray:
    """As `fits`, for a pattern that always holds one of these bytes. Finding them takes a tenth of RE2's time."""
    data, starts = buffers_of(as_arrow(strings))
    data, found = data[starts[0] : starts[-1]], np.zeros(len(strings), bool)
    for mark in marks:
        found[np.searchsorted(starts, starts[0] + np.flatnonzero(data == mark), side="right") - 1] = True
    if found.any():
        found[found] = fits(strings.filter(found), pattern)
    return found


def as_strings(values: pa.Array, repairs: Counter[str] | None = None) -> pa.Array:
    """Give any column as valid UTF-8, counting mended values in `repairs`. Whole numbers keep every digit."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_strings(values.dictionary_decode(), repairs)
    if pa.types.is_floating(kind):
        exact = 2.0**53 if kind == pa.float64() else 2.0**24
        numbers = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), exact))
        digits = pc.if_else(whole, numbers, 0.0).cast(pa.int64()).cast(pa.string())
        large = pc.and_(pc.is_finite(numbers), pc.greater_equal(pc.abs(numbers), exact))
        spelled = changed(values.cast(pa.string()), as_mask(large), lambda text: f"{float(text):.16E}")
        return pc.if_else(pc.is_nan(numbers), NO_TEXT, pc.if_else(whole, digits, spelled))
    try:
        strings = values.cast(pa.string())
        strings.validate(full=True)
        return strings
    except pa.ArrowNotImplementedError:
        return pa.array([None if value is None else as_string(value) for value in values.to_pylist()], pa.string())
    except pa.ArrowInvalid:
        texts = [
            raw if raw is None else raw.decode("utf-8", "surrogateescape")
            for raw in values.cast(pa.binary()).to_pylist()
        ]
        mended = [text and mend_bytes(text) for text in texts]
        if repairs is not None:
            repairs["bad_bytes"] += sum(new != old for new, old in zip(mended, texts, strict=True))
        return pa.array(mended, pa.string())


def changed(strings: pa.Array, rows: np.ndarray, change: Callable[[str], str | None]) -> pa.Array:
    """Apply a Python function to only those strings that the mask `rows`, of shape (n,), marks."""
    if not rows.any():
        return strings
    new = pa.array([change(text) for text in strings.filter(rows).to_pylist()], pa.string())
    return pc.replace_with_mask(strings, pa.array(rows), new)


def distinct(strings: pa.Array) -> tuple[list[Any], np.ndarray]:
    """Give the different values, None among them, and each row's place in that list, with shape (n,)."""
    encoded = strings.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def by_value(strings: pa.Array, function: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Apply a Python function once to each different value."""
    values, places = distinct(strings)
    return pa.array([function(value) for value in values], kind).take(places)
