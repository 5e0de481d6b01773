"""Bytes to text, for every file that a user brings."""

import json
import re

_BAD_BYTES = re.compile("[\udc80-\udcff]")
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)}


def detect_encoding(head: bytes) -> str:
    """Name the encoding of a file that starts so: a form of Unicode, or Windows-1252 if it is mostly not UTF-8."""
    encoding = json.detect_encoding(head).removesuffix("-sig")
    valid = head.decode("utf-8", "ignore")
    n_bad, n_sound = len(head) - len(valid.encode()), len(valid) - len(valid.encode("ascii", "ignore"))
    # A head may end inside a character.
    return "cp1252" if encoding == "utf-8" and n_bad > n_sound + 3 * (len(head) > 1 << 16) else encoding


def decode(content: bytes) -> str:
    """Give a small file's text, without any byte order mark."""
    return content.decode(detect_encoding(content), "replace").removeprefix("\ufeff")


def mend_bytes(text: str) -> str:
    """Read bytes that were not UTF-8 as Windows-1252, their likeliest origin. Returns `text` itself if it is sound."""
    return text if text.isascii() or not _BAD_BYTES.search(text) else text.translate(_WINDOWS)
