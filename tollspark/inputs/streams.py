"""From a file's bytes to text: compression and encodings."""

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

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "zip": re.compile(rb"PK(\x03\x04|\x05\x06)"),
}
# Reddit's dumps refer back as far as zstd allows, 2 GiB. The library's default limit is 128 MiB.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}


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
    """Decode content, by default with every kind of line end as \\n. Bad UTF-8 stays for `mend_bytes`."""
    buffered = io.BufferedReader(content, 1 << 16)
    if encoding in ("utf-8", "utf-8-sig"):
        return io.TextIOWrapper(buffered, "utf-8-sig", "surrogateescape", newline)
    return io.TextIOWrapper(buffered, encoding, "replace", newline)
