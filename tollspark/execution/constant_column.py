"""Changing a Parquet column that has one value, without decoding the other columns."""

import pyarrow as pa
import pyarrow.parquet as pq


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
