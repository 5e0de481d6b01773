"""Bytes to text, for every file that a user brings."""

import codecs
import re

DETECTED_BYTES = 1 << 20
_BAD_BYTES = re.compile("[\udc80-\udcff]")
# What today's tools write. A short file fits many a forgotten code page just as well.
_IN_USE = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r"),
)


def detect_encoding(head: bytes) -> str:
    """Name the encoding of a file that starts so."""
    import chardet

    name = codecs.lookup(
        chardet.detect(head, max_bytes=DETECTED_BYTES, include_encodings=_IN_USE)["encoding"] or "ascii"
    ).name
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


def decode(content: bytes) -> str:
    """Give a small file's text, without any byte order mark."""
    return content.decode(detect_encoding(content), "replace").removeprefix("\ufeff")


def without_bad_bytes(text: str) -> str:
    """Put U+FFFD where a byte could not be decoded. Returns `text` itself if it is sound, so that callers can count."""
    return text if text.isascii() or not _BAD_BYTES.search(text) else _BAD_BYTES.sub("\ufffd", text)
