"""From a file's bytes to text: compression and encodings."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from types import SimpleNamespace
from typing import Any, BinaryIO

import pyarrow as pa

from tollspark.core.errors import InputError

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
    "zip": re.compile(rb"PK(\x03\x04|\x05\x06)"),
}
_BAD_BYTES = re.compile("[\udc80-\udcff]+")
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)}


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
            # Arrow closes a stream that it wraps, and ours belongs to the caller.
            unclosed = SimpleNamespace(read=stream.read, closed=False, close=lambda: None)
            self._read = pa.CompressedInputStream(pa.PythonFile(unclosed, "r"), "zstd").read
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
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if not self._compressed or getattr(error, "errno", None):
                raise
            self.damage, content = str(error), b""
        buffer[: len(content)] = content
        return len(content)


def encoding_of(head: bytes, name: str) -> str:
    """Tell a file's encoding from its first bytes. Refuse it by `name` if it is binary or in an unknown one."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return "utf-32" if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)) else "utf-16"
    even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > len(head[:4096]) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head)) > 2 + len(head) / 50:
        raise InputError(
            f"{name} is not in a format that tollspark reads (CSV, TSV, xlsx, JSON or Parquet, plain or compressed). "
            "Save it as one of these, or leave it out of the input."
        )
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)
    runs = _BAD_BYTES.findall(text)
    bad = sum(map(len, runs))
    if bad <= len(re.findall("[\x80-\ud7ff\ue000-\U0010ffff]", text)):
        return "utf-8"
    # Western text has an accent here and there; in other scripts whole words are outside ASCII.
    if sum(len(run) for run in runs if len(run) >= 4) > max(bad / 2, 12):
        raise InputError(
            f"{name} is neither Unicode nor Windows-1252. Save it as UTF-8, or name its encoding in input.encoding "
            "(such as cp1251 or shift_jis)."
        )
    return "cp1252"


def as_text(content: Unpacked, encoding: str) -> io.TextIOWrapper:
    """Decode content, with every kind of line end as \\n. Bad UTF-8 stays for `mend_bytes`."""
    buffered = io.BufferedReader(content, 1 << 16)
    if encoding in ("utf-8", "utf-8-sig"):
        return io.TextIOWrapper(buffered, "utf-8-sig", "surrogateescape")
    return io.TextIOWrapper(buffered, encoding, "replace")


def mend_bytes(text: str) -> str:
    """Read bytes that were not UTF-8 as Windows-1252, their likeliest origin. Returns `text` itself if it is sound."""
    return text if text.isascii() or not _BAD_BYTES.search(text) else text.translate(_WINDOWS)
