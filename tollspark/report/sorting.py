"""Sorting more rows than memory holds."""

import heapq
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any, TypeVar

Item = TypeVar("Item")

_HELD, _BLOCK = 200_000, 200


def sorted_on_disk(items: Iterable[Item], key: Callable[[Item], Any], held: int = _HELD) -> Iterator[Item]:
    """A stable merge sort that holds about `held` items at once. Its temporary files have no names."""
    remaining, parts = iter(items), []
    with ExitStack() as files:
        while part := sorted(itertools.islice(remaining, held), key=key):
            file = files.enter_context(tempfile.TemporaryFile())
            for start in range(0, len(part), _BLOCK):
                pickle.dump(part[start : start + _BLOCK], file)
            parts.append(_read(file))
        yield from heapq.merge(*parts, key=key)


def _read(file: IO[bytes]) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield from pickle.load(file)
