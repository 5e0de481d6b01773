"""Reading a file, or a piece of one, once its layout is known."""

import io
import itertools
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from tollspark.inputs.batches import MAX_RECORD, Batch, Builder
from tollspark.inputs.delimited import read_delimited
from tollspark.inputs.documents import read_json, read_json_lines
from tollspark.inputs.layout import Layout
from tollspark.inputs.parquet import read_parquet
from tollspark.inputs.sheets import read_workbook
from tollspark.inputs.streams import Unpacked, as_text

PIECE_BYTES = 64 << 20
# How much more work a byte of compressed content is, roughly.
_PACKED_WEIGHT = 5


class Piece(NamedTuple):
    """Row groups of Parquet, bytes of JSON Lines, or a whole file."""

    file: int
    weight: int
    start: int = 0
    end: int | None = None


def pieces_of(layout: Layout, file: int, size: int = PIECE_BYTES) -> list[Piece]:
    total = layout.file.size
    if layout.splits_at_lines and total > size:
        return [Piece(file, min(size, total - start), start, start + size) for start in range(0, total, size)]
    if layout.format != "parquet" or layout.compression:
        return [Piece(file, total * (_PACKED_WEIGHT if layout.compression or layout.format == "xlsx" else 1))]
    pieces = [Piece(file, 0, 0, 0)]
    for group, weight in enumerate(layout.row_groups):
        if pieces[-1].weight and pieces[-1].weight + weight > size:
            pieces.append(Piece(file, 0, group))
        pieces[-1] = pieces[-1]._replace(weight=pieces[-1].weight + weight, end=group + 1)
    return pieces


def seekable_content(stream: BinaryIO, layout: Layout) -> BinaryIO:
    stream.seek(0)
    return io.BytesIO(Unpacked(stream, layout.compression, layout.member).read()) if layout.compression else stream


def read(stream: BinaryIO, layout: Layout, start: int = 0, end: int | None = None) -> Iterator[Batch]:
    """The records of a piece. Every line belongs to the piece in which it starts."""
    stream.seek(0)
    if layout.format == "parquet":
        yield from read_parquet(seekable_content(stream, layout), layout, start, end)
    elif not layout.names and layout.format in ("csv", "xlsx"):
        return
    elif layout.format == "xlsx":
        yield from read_workbook(seekable_content(stream, layout), layout)
    elif end is not None:
        lines = _lines_between(stream, start, end)
        numbered = lines if start else zip(itertools.count(1), (line for _, line in lines))
        yield from read_json_lines(numbered, layout, "byte" if start else "line")
    else:
        content = Unpacked(stream, layout.compression, layout.member)
        text = as_text(content, layout.encoding or "utf-8")
        yield from read_delimited(text, layout) if layout.format == "csv" else read_json(text, layout)
        if content.damage:
            rest = Builder("byte")
            rest.reject(stream.tell(), "damaged_compression", content.damage)
            yield rest.take()


def _lines_between(stream: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    place = start
    if start:
        stream.seek(start - 1)
        place += len(stream.readline(MAX_RECORD + 1)) - 1
    while place < end and (line := stream.readline(MAX_RECORD + 1)):
        yield place, line
        place += len(line)
