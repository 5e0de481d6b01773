"""Parquet tables that tasks read and write themselves. Going round the JVM halves the time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.fs.base import FileSystem
from tollspark.fs.files import literal_uri, walk

# On posts it is as quick to write as Snappy, quicker to read, and a quarter smaller.
COMPRESSION = "zstd"


@dataclass(frozen=True)
class Encoding:
    """Which columns get a dictionary, and which get statistics. On texts and ids, both only cost time."""

    few_values: Sequence[str] = ()
    filtered_on: Sequence[str] = ()
    compression: str = COMPRESSION
    """Of the parts that tasks write to a disk. Those that cross a network are always compressed."""

    @property
    def spark_options(self) -> dict[str, str]:
        """The same choice, as options of Spark's Parquet writer."""
        return {
            "parquet.enable.dictionary": "false",
            "parquet.column.statistics.enabled": "false",
            **{f"parquet.enable.dictionary#{name}": "true" for name in self.few_values},
            **{f"parquet.column.statistics.enabled#{name}": "true" for name in self.filtered_on},
        }


@dataclass(frozen=True)
class Parts:
    """The Parquet files of one folder, by name. It can be sent to tasks if its `files` can."""

    files: FileSystem
    folder: str
    encoding: Encoding

    @property
    def uri(self) -> str:
        """The folder as Spark's readers take it."""
        return literal_uri(self.files, self.folder)

    def sizes(self) -> dict[str, int]:
        """The size in bytes of each part."""
        return {file.name: file.size for file in walk(self.files, self.folder)}

    @contextmanager
    def reader(self, name: str, as_dictionaries: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """Opens a part, holding a few pages of it at a time."""
        with self.files.open(f"{self.folder}/{name}") as stream:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20, read_dictionary=as_dictionaries)

    def batches(
        self, name: str, columns: Sequence[str], max_rows: int, max_bytes: int, as_dictionaries: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """Some columns of a part, in batches of at most `max_rows` rows and about `max_bytes` bytes."""
        with self.reader(name, as_dictionaries) as part:
            size = sum(part.metadata.row_group(group).total_byte_size for group in range(part.num_row_groups))
            step = max(1, min(max_rows, max_bytes * part.metadata.num_rows // max(size, 1)))
            yield from part.iter_batches(step, columns=columns, use_threads=False)

    @contextmanager
    def writer(self, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
        """Writes a part that appears whole or not at all, so a task may be retried or run twice."""
        options = {"use_dictionary": self.encoding.few_values, "write_statistics": self.encoding.filtered_on}
        with (
            self.files.create(f"{self.folder}/{name}") as stream,
            pq.ParquetWriter(stream, schema, compression=self.encoding.compression, **options) as part,
        ):
            yield part

    def write(self, name: str, tables: Iterable[pa.Table]) -> None:
        """Write tables of one schema as a part. Without any table, no part is made."""
        tables = iter(tables)
        if (first := next(tables, None)) is not None:
            with self.writer(name, first.schema) as part:
                for table in itertools.chain([first], tables):
                    part.write_table(table)


def with_first_column(content: bytes, old: str, new: str) -> bytearray | None:
    """A file whose first column holds only `old`, with `new` there instead. None if it must be encoded again.

    The value stands in that column's chunks, and in the statistics at the file's end. One of the same length moves no
    offset, and compression seldom changes so short a page.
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
