"""What every reader yields: a batch of records, by field, before any cleaning."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tollspark.core.errors import InputError

MAX_ROWS, MAX_CHARACTERS = 10_000, 8 << 20
MAX_RECORD = 64 << 20
"""Characters in one line, row or JSON value."""
MAX_HELD = 512 << 20
"""Bytes that are unpacked into memory at once: a workbook's shared texts, or a compressed workbook or Parquet file."""
MAX_RAW = 10_000

_SURROGATE = re.compile("[\ud800-\udfff]")


def too_long(name: str, what: str, advice: str = "Remove it, or check that this is the right file.") -> InputError:
    """The refusal of a file that has `what`, such as "a row", of more than MAX_RECORD."""
    return InputError(f"{name} has {what} of over {MAX_RECORD >> 20} MB, which is the limit. {advice}")


@dataclass
class RawBatch:
    """Records before cleaning: `positions` has shape (n,), and each of `fields` has n values."""

    unit: str
    """What positions count, such as "line"."""
    positions: np.ndarray
    fields: dict[str, pa.Array]
    raw: Callable[[int], str]
    """A record as the file has it."""
    broken: list[tuple[int, str, str]] = field(default_factory=list)
    """Position, reason and content of records that could not be parsed."""
    filtered: Counter[str] = field(default_factory=Counter)
    """Records that are no posts, by reason."""
    repairs: Counter[str] = field(default_factory=Counter)
    empty_pages: int = 0
    cut_short: bool = False
    """The input ends in a record that cannot be parsed, as when its writer was stopped."""


class Builder:
    """Gathers the records of a reader that parses them one at a time."""

    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.places: dict[str, int] | None = None
        """If set, each post is a row of cells, and this is where its fields stand."""
        self._reset()

    def _reset(self) -> None:
        self._positions: list[int] = []
        self._values: list[Any] = []
        self._records: list[Any] = []
        self._broken: list[tuple[int, str, str]] = []
        self.filtered: Counter[str] = Counter()
        self.repairs: Counter[str] = Counter()
        self.empty_pages = self.characters = 0

    def batches(self, records: Iterable[tuple[Any, ...]], add: Callable[..., None]) -> Iterator[RawBatch]:
        """Call `add` with each record's parts, and give a batch whenever it has filled this builder, and at the end."""
        record: tuple[Any, ...] = ()
        for record in records:
            if len(self._values) + len(self._broken) >= MAX_ROWS or self.characters >= MAX_CHARACTERS:
                yield self.take()
            add(*record)
        cut_short = any(position == record[0] and _is_cut(*rest) for position, *rest in self._broken[-1:])
        yield replace(self.take(), cut_short=cut_short)

    def add(self, position: int, values: dict[str, Any] | list[str] | str, record: Any) -> None:
        """Keep a post's fields and the record that it came from. A string is the reason for filtering it instead."""
        if isinstance(values, str):
            self.filtered[values] += 1
            return
        self._positions.append(position)
        self._values.append(values)
        self._records.append(record)

    def reject(self, position: int, reason: str, record: Any) -> None:
        """Keep a record that could not be parsed, for the rejects table."""
        self._broken.append((position, reason, as_raw(record)))

    def take(self) -> RawBatch:
        """Give all that was gathered as one batch of string columns, and start empty again."""
        values, records = self._values, self._records
        if self.places is None:
            fields = {name: self._strings([one.get(name) for one in values]) for name in set().union(*values)}
        else:
            fields = {
                name: pa.array([row[at] or None for row in values], pa.string()) for name, at in self.places.items()
            }
        batch = RawBatch(
            self.unit, np.array(self._positions, np.int64), fields, lambda row: as_raw(records[row]),
            self._broken, self.filtered, self.repairs, self.empty_pages,
        )  # fmt: skip
        self._reset()
        return batch

    def _strings(self, values: Sequence[Any]) -> pa.Array:
        texts = [value if value is None or type(value) is str else as_string(value) for value in values]
        try:
            return pa.array(texts, pa.string())
        except UnicodeEncodeError:
            self.repairs["lone_surrogate"] += sum(bool(text and _SURROGATE.search(text)) for text in texts)
            return pa.array([text and _SURROGATE.sub("\ufffd", text) for text in texts], pa.string())


def _is_cut(reason: str, raw: str) -> bool:
    unclosed = raw.count("{") > raw.count("}") or len(raw) >= MAX_RAW
    return reason in ("too_few_fields", "cut_off") or (reason == "invalid_json" and unclosed)


def as_string(value: Any) -> str:
    """Spell a parsed value as a cell would hold it: 4.0 is 4, lists are JSON, and MongoDB's wrappers are removed."""
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in ("$numberLong", "$date", "$oid"):
        return as_string(next(iter(value.values())))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value)


def as_raw(record: Any) -> str:
    """Spell a record for the rejects table, as valid UTF-8 that is cut at `MAX_RAW` characters."""
    return as_string(record).rstrip("\r\n")[:MAX_RAW].encode("utf-8", "backslashreplace").decode()
