"""Parquet files that tasks read and write themselves. Going round the JVM halves the time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.fs.base import FileSystem
from tollspark.fs.files import file_system, walk

PART, ROW = "_tollspark_part", "_tollspark_row"
"""Columns that every part gives: its name, and each row's place in it, from 0. Stored ones come first."""
_BATCH_ROWS, _BATCH_BYTES = 65_536, 16 << 20
_NOTE = b"tollspark"


@dataclass(frozen=True)
class Encoding:
    """Which columns get a dictionary, and which get statistics. On texts and ids, both only cost time."""

    few_values: Sequence[str] = ()
    filtered_on: Sequence[str] = ()
    compression: str = "zstd"
    """On posts it is as quick to write as Snappy, quicker to read, and a quarter smaller."""


PLAIN = Encoding()


@dataclass(frozen=True)
class Part:
    """One file of a table. It is read without the rows that the `dropped` parts list under `row`."""

    files: FileSystem
    path: str
    size: int = 0
    dropped: tuple["Part", ...] = ()

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.rsplit("/", 1)[1]

    @contextmanager
    def opened(self, as_dictionaries: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """The whole file, of which a few pages are held at a time."""
        with self.files.open(self.path) as stream:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20, read_dictionary=as_dictionaries)

    def note(self) -> Any:
        """What was written beside its rows."""
        with self.opened() as file:
            return json.loads(file.schema_arrow.metadata[_NOTE])

    def batches(self, columns: Sequence[str], as_dictionaries: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Some columns, in batches of a bounded size that are never empty."""
        with self.opened(as_dictionaries) as file:
            n_rows, start = file.metadata.num_rows, 0
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            step, kept = max(1, min(_BATCH_ROWS, _BATCH_BYTES * n_rows // max(size, 1))), np.ones(n_rows, bool)
            for batch in (batch for part in self.dropped for batch in part.batches(["row"])):
                kept[batch[0].to_numpy()] = False
            stored = [name for name in columns if name not in (PART, ROW) or name in file.schema_arrow.names]
            for batch in file.iter_batches(step, columns=stored, use_threads=False):
                rows = np.arange(start, start := start + len(batch))
                for name in {PART, ROW}.intersection(columns).difference(stored):
                    batch = batch.append_column(
                        name, pa.array(rows) if name == ROW else pa.repeat(self.name, len(rows))
                    )
                batch = batch.select(columns)
                if len(batch := batch.filter(kept[rows]) if self.dropped else batch):
                    yield batch

    def write(
        self, tables: Iterable[pa.Table], schema: pa.Schema, encoding: Encoding = PLAIN, note: Any = None
    ) -> None:
        """Write the file whole or not at all, so that a task may be retried or run twice. The `note` is JSON."""
        schema = schema if note is None else schema.with_metadata({_NOTE: json.dumps(note)})
        options = {"use_dictionary": encoding.few_values, "write_statistics": encoding.filtered_on}
        with (
            self.files.unflushed().create(self.path) as stream,
            pq.ParquetWriter(stream, schema, compression=encoding.compression, **options) as file,
        ):
            for table in filter(len, tables):
                file.write_table(table)


def parts_in(folder: str, files: FileSystem | None = None) -> list[Part]:
    """The parts below a folder, which need not exist."""
    files = files or file_system(folder)
    return [Part(files, file.path, file.size) for file in walk(files, folder)]


def with_first_column(content: bytes, old: str, new: str) -> bytearray | None:
    """A file whose first column holds only `old`, with `new` there instead. None if it must be encoded again.

    The value stands in that column's chunks, and in the statistics at the file's end. One of the same length moves no
    offset, and compression seldom changes so short a page. Encoding the texts again would double a quiet night's time.
    """
    before, after, changed = old.encode(), new.encode(), bytearray(content)
    if len(before) != len(after):
        return None
    metadata, spans, end = pq.read_metadata(pa.BufferReader(content)), [], 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        spans.append(_span(group.column(0)))
        end = _span(group.column(group.num_columns - 1)).stop
    for span in (*spans, slice(end, None)):
        changed[span] = changed[span].replace(before, after)
    name = metadata.schema.column(0).name
    found = pq.ParquetFile(pa.BufferReader(changed), read_dictionary=[name]).read([name], use_threads=False)[0]
    return changed if all(chunk.dictionary.to_pylist() == [new] for chunk in found.chunks) else None


def _span(chunk: pq.ColumnChunkMetaData) -> slice:
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    return slice(start, start + chunk.total_compressed_size)
