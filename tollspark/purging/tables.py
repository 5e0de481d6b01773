"""Finding posts in Parquet files of any size, and writing the files again without them."""

import mmap
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tollspark.core.errors import InputError
from tollspark.core.schemas import EXAMPLE_IDS, ID_ENDINGS
from tollspark.fs.base import FileInfo, FileSystem
from tollspark.inputs.batches import MAX_RAW
from tollspark.store.purges import post_hash

_BATCH_ROWS, _BUFFER_BYTES = 65_536, 1 << 20
_ID_COLUMNS, _HASHED = ("id", "source_id", "former_id"), ("collection", "id", "text_key")
# An id is a run of letters and digits, or whatever stands between a record's delimiters.
_PIECES = re.compile(r"[^\W_]+"), re.compile(r"""[^\s"',;|{}\[\]\\]+"""), re.compile(r'[^",;|\t]+')


@dataclass
class Matches:
    """The rows of one file that are about the posts to purge."""

    n_rows: int = 0
    ids: set[str] = field(default_factory=set)
    """The `id` of each row, which can differ from the `source_id` that it was found by."""
    former_ids: set[str] = field(default_factory=set)
    collections: set[str] = field(default_factory=set)
    hashes: set[str] = field(default_factory=set)


class PostMatcher:
    """Finds and removes the rows that are about the posts with these ids."""

    def __init__(self, ids: Collection[str], former_ids: Collection[str] = ()) -> None:
        self._ids, self._former_ids = pa.array(list(ids), pa.string()), pa.array(list(former_ids), pa.string())
        # A Bluesky event holds its address in parts.
        self._pieces = {*ids, *(one.rsplit("/", 1)[1] for one in ids if one.startswith("at://"))}

    def find(self, files: FileSystem, path: str) -> Matches:
        """Search a Parquet file by its columns of ids, or by `raw` if it holds rejects, a batch at a time."""
        found = Matches()
        with _opened(files, path) as file:
            names = file.schema_arrow.names
            columns = [name for name in _ID_COLUMNS if name in names] if "id" in names else ["raw"] * ("raw" in names)
            columns = columns or [EXAMPLE_IDS] * (EXAMPLE_IDS in names)
            columns += [name for name in ("collection", "text_key") if columns and name in names]
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns) if columns else ():
                rows = batch.filter(self._mask(batch)).to_pylist()
                found.n_rows += len(rows)
                found.ids |= {str(row["id"]) for row in rows if row.get("id") is not None}
                found.former_ids |= {row["former_id"] for row in rows if row.get("former_id")}
                found.collections |= {row["collection"] for row in rows if "id" in row and "collection" in row}
                whole = (row for row in rows if all(row.get(name) is not None for name in _HASHED))
                found.hashes |= {post_hash(*(row[name] for name in _HASHED)) for row in whole}
        return found

    def remove(self, files: FileSystem, path: str) -> None:
        """Replace a Parquet file with one that lacks the posts. Readers see the old file or the new."""
        with tempfile.TemporaryFile() as spool:
            with _opened(files, path) as file, pq.ParquetWriter(spool, file.schema_arrow) as writer:
                for batch in file.iter_batches(_BATCH_ROWS):
                    if len(rest := self._without(batch)):
                        writer.write_batch(rest)
            spool.flush()
            with mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) as content:
                files.write(path, cast(bytes, content))

    def _mask(self, batch: pa.RecordBatch) -> np.ndarray:
        if "id" not in batch.schema.names and EXAMPLE_IDS in batch.schema.names:
            examples = batch[EXAMPLE_IDS]
            purged = self._mask(pa.record_batch({"id": examples.flatten()}))
            return np.isin(np.arange(len(batch)), examples.value_parent_indices().to_numpy()[purged])
        if "id" not in batch.schema.names:
            return np.array([self._mentioned(raw) for raw in batch["raw"].to_pylist()], bool)
        columns = [batch[name].cast(pa.string()) for name in _ID_COLUMNS if name in batch.schema.names]
        columns.append(pc.replace_substring_regex(columns[0], ID_ENDINGS, ""))  # One of a post's rows.
        marks = [*(pc.is_in(column, self._ids) for column in columns), pc.is_in(columns[0], self._former_ids)]
        return np.any([mark.to_numpy(False) for mark in marks], axis=0)

    def _mentioned(self, raw: str | None) -> bool:
        """A record that was cut short may have lost its id and kept its text."""
        if raw is None:
            return False
        return len(raw) >= MAX_RAW or any(not self._pieces.isdisjoint(piece.findall(raw)) for piece in _PIECES)

    def _without(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A reject loses only its content, so that the rejects still add up. A list of examples loses the posts."""
        among = self._mask(batch)
        if "id" in batch.schema.names:
            return batch.filter(~among)
        if (place := batch.schema.get_field_index(EXAMPLE_IDS)) >= 0:
            listed = batch[place].flatten()
            gone = set(listed.filter(self._mask(pa.record_batch({"id": listed}))).to_pylist())
            rest = [ids and [one for one in ids if one not in gone] for ids in batch[place].to_pylist()]
            return batch.set_column(place, batch.schema.field(place), pa.array(rest, batch[place].type))
        place = batch.schema.get_field_index("raw")
        emptied = pc.if_else(among, pa.scalar(None, batch["raw"].type), batch["raw"])
        return batch.set_column(place, batch.schema.field(place), emptied)


@contextmanager
def _opened(files: FileSystem, path: str) -> Iterator[pq.ParquetFile]:
    with files.open(path) as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        except pa.ArrowException as error:
            raise InputError(f"{path} is damaged ({error}). Restore or delete it, and purge again.") from None


def all_files(files: FileSystem, folder: str) -> Iterator[FileInfo]:
    """Yield every file below a folder, hidden ones too."""
    for child in files.children(folder):
        yield from all_files(files, child.path) if child.is_folder else [child]
