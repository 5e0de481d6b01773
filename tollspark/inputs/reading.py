"""Reading a file or a piece of one, through its compression and encoding, once its plan is known."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from typing import Any, BinaryIO

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tollspark.core.errors import InputError
from tollspark.fs.files import file_system
from tollspark.inputs.batches import MAX_HELD, MAX_RECORD, Builder, RawBatch
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.delimited import read_delimited
from tollspark.inputs.formats.excel import read_workbook
from tollspark.inputs.formats.json import read_json, read_json_lines
from tollspark.inputs.formats.parquet import read_parquet

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "zip": re.compile(rb"PK(\x03\x04|\x05\x06)"),
}
# Reddit's dumps refer back as far as zstd allows, 2 GiB. The library's default limit is 128 MiB.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}

# How much more work a byte of compressed content is, roughly.
_PACKED_WEIGHT = 5


def compression_of(head: bytes) -> str | None:
    """Name the compression that a file's first bytes show, or give None for a plain file."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


class Unpacked(io.RawIOBase):
    """A file's content. Damaged compression ends it early, with `damage` set, so that what came before survives."""

    def __init__(self, stream: BinaryIO, compression: str | None, member: str | None = None) -> None:
        self.damage: str | None = None
        self._compressed = compression is not None
        self._read: Any = stream.read
        if compression == "zip":
            self._read = zipfile.ZipFile(stream).open(member or "").read1  # type: ignore[attr-defined]  # noqa: SIM115
        elif compression == "zstd":
            self._read = zstd.open(stream, options=_ZSTD_OPTIONS).read1
        elif compression:
            opener: Any = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}[compression]
            self._read = opener(stream).read1

    def readable(self) -> bool:
        """Tell `io.BufferedReader` that it may read this stream."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer and give the number of bytes, which is 0 at the end and after damage."""
        try:
            content = b"" if self.damage else self._read(len(buffer))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
            if not self._compressed or getattr(error, "errno", None):
                raise
            self.damage, content = str(error), b""
        buffer[: len(content)] = content
        return len(content)


def as_text(content: Unpacked, encoding: str, newline: str | None = None) -> io.TextIOWrapper:
    """Decode content, by default with every kind of line end as \\n. Bad UTF-8 stays for `without_bad_bytes`."""
    buffered = io.BufferedReader(content, 1 << 16)
    if encoding in ("utf-8", "utf-8-sig"):
        return io.TextIOWrapper(buffered, "utf-8-sig", "surrogateescape", newline)
    return io.TextIOWrapper(buffered, encoding, "replace", newline)


class Piece(NamedTuple):
    """Row groups of Parquet, bytes of JSON Lines, or a whole file."""

    file: int
    weight: int
    start: int = 0
    end: int | None = None


def pieces_of(plan: FilePlan, file: int, size: int) -> list[Piece]:
    """Split the file at this index into pieces of about `size` bytes, where its format allows."""
    total = plan.file.size
    if plan.splits_at_lines and total > size:
        return [Piece(file, min(size, total - start), start, start + size) for start in range(0, total, size)]
    if plan.format != "parquet" or plan.compression:
        return [Piece(file, total * (_PACKED_WEIGHT if plan.compression or plan.format == "xlsx" else 1))]
    pieces = [Piece(file, 0, 0, 0)]
    for group, weight in enumerate(plan.row_groups):
        if pieces[-1].weight and pieces[-1].weight + weight > size:
            pieces.append(Piece(file, 0, group))
        pieces[-1] = pieces[-1]._replace(weight=pieces[-1].weight + weight, end=group + 1)
    return pieces


def unpacked(stream: BinaryIO, plan: FilePlan) -> Unpacked:
    """Rewind a file, and give its content without the compression."""
    stream.seek(0)
    return Unpacked(stream, plan.compression, plan.member)


def seekable_content(stream: BinaryIO, plan: FilePlan) -> BinaryIO:
    """Give the content for a reader that seeks, which takes a copy in memory if the file is compressed."""
    stream.seek(0)
    if not plan.compression:
        return stream
    if len(content := io.BufferedReader(unpacked(stream, plan)).read(MAX_HELD + 1)) > MAX_HELD:
        raise InputError(
            f"{plan.name} unpacks to over {MAX_HELD >> 20} MB, the limit for a compressed workbook or Parquet file. "
            "Unpack it first."
        )
    return io.BytesIO(content)


def read_file(plan: FilePlan) -> Iterator[RawBatch]:
    """Open a plan's file on its own file system, and give all its records."""
    with file_system(plan.file.path).open(plan.file.path) as stream:
        yield from read(stream, plan)


def read(stream: BinaryIO, plan: FilePlan, start: int = 0, end: int | None = None) -> Iterator[RawBatch]:
    """Give the records of a piece, by default of the whole file. A line belongs to the piece in which it starts."""
    stream.seek(0)
    if plan.format == "parquet":
        yield from read_parquet(seekable_content(stream, plan), plan, start, end)
    elif not plan.names and plan.format in ("csv", "xlsx"):
        return
    elif plan.format == "xlsx":
        yield from read_workbook(seekable_content(stream, plan), plan)
    elif end is not None:
        lines = _lines_between(stream, start, end)
        numbered = lines if start else zip(itertools.count(1), (line for _, line in lines))
        yield from read_json_lines(numbered, plan, "byte" if start else "line")
    else:
        content = unpacked(stream, plan)
        text = as_text(content, plan.encoding or "utf-8", "\n" if plan.dialect and plan.dialect.inner_returns else None)
        yield from read_delimited(text, plan) if plan.format == "csv" else read_json(text, plan)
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
