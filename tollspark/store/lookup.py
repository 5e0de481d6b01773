"""Finding a few posts or collections in a run, without Spark."""

import difflib
import itertools
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tollspark.core.errors import InputError
from tollspark.store.run import RunFolder

PostId = tuple[str, str]
"""A collection, and an id in it."""

_BATCH_ROWS, _BUFFER_BYTES = 16_384, 1 << 20


@contextmanager
def opened_part(run: RunFolder, part: str) -> Iterator[pq.ParquetFile]:
    """Buffered, so that reading holds a few pages at a time and not a whole row group."""
    with run.files.open(part) as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{part} is damaged ({error}). Restore it, or use another run.") from None


def require_collections(run: RunFolder, names: Iterable[str]) -> None:
    """Raise InputError, with the nearest names, unless the run has results for each of these."""
    for name in names:
        if name not in run.manifest.models:
            nearest = difflib.get_close_matches(name, list(run.manifest.models), 5, cutoff=0)
            raise InputError(f"{run.folder} has no results for {name}. Choose a target, such as {', '.join(nearest)}.")


def chosen_target(run: RunFolder, name: str | None) -> str | None:
    """The target of this name, or without a name the run's only one. None if there are several to choose from."""
    if name is None:
        return next(iter(run.manifest.models)) if len(run.manifest.models) == 1 else None
    require_collections(run, [name])
    return name


def score_columns(run: RunFolder) -> list[str]:
    """The columns of `scores/`, which depend on the run's settings and on the release that wrote it."""
    for part in run.parts("scores")[:1]:
        with opened_part(run, part) as file:
            return file.schema_arrow.names
    return []


def find_posts(run: RunFolder, wanted: Collection[PostId], columns: Sequence[str]) -> dict[PostId, dict[str, Any]]:
    """Those of these posts that `scores/` holds, with those of the columns that it has."""
    ids = _string_array([post_id for _, post_id in wanted])
    found: dict = {}
    for part in run.parts("scores"):
        if len(found) == len(wanted):
            break
        with opened_part(run, part) as file:
            present = [name for name in ("collection", "id", *columns) if name in file.schema_arrow.names]
            for group in range(file.num_row_groups):
                for row in _rows_with(file, group, ids, present):
                    if (post := (row["collection"], row["id"])) in wanted:
                        found[post] = row
    return found


def _string_array(texts: Sequence[str]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than the search."""
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = array("i", itertools.accumulate(map(len, encoded), initial=0))
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _rows_with(file: pq.ParquetFile, group: int, ids: pa.Array, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Texts cost far more to read than ids, so they are read only as far as the last match."""
    matches = [pc.is_in(batch["id"], ids) for batch in file.iter_batches(_BATCH_ROWS, [group], ["id"])]
    matches = pa.chunked_array(matches, pa.bool_())
    left, start = pc.sum(matches, min_count=0).as_py(), 0
    batches = file.iter_batches(_BATCH_ROWS, [group], columns)
    while left:
        batch = next(batches)
        rows = batch.filter(matches.slice(start, len(batch)).combine_chunks()).to_pylist()
        left, start = left - len(rows), start + len(batch)
        yield from rows
