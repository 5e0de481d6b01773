"""Recognising a file by its content. This runs on the driver, and reads only what it must."""

import io
import re
import zipfile
from dataclasses import replace
from typing import BinaryIO

from tollspark.core.errors import InputError
from tollspark.inputs.delimited import describe_delimited
from tollspark.inputs.documents import archived_long_texts, describe_json, json_format
from tollspark.inputs.layout import Layout
from tollspark.inputs.parquet import describe_parquet
from tollspark.inputs.paths import post_files
from tollspark.inputs.reading import seekable_content
from tollspark.inputs.sheets import describe_workbook
from tollspark.inputs.streams import Unpacked, as_text, compression_of, encoding_of, mend_bytes
from tollspark.inputs.times import parse_time

ARCHIVED_NOTES = "X archive, long posts"

_HEAD = 1 << 17
_UNREAD = {
    re.compile(rb"\xd0\xcf\x11\xe0"): "an old or password-protected Office file. Save it as xlsx or CSV",
    re.compile(rb"(?s).{257}ustar"): "a tar archive. Unpack it, and give the folder",
    re.compile(rb"(?i)\s*<(!doctype|html|\?xml)"): "a web page or XML. Export the posts as CSV, xlsx, JSON or Parquet",
}


def sniff(stream: BinaryIO, layout: Layout) -> list[Layout]:
    """A file's layout; for a zip, one for each file in it."""
    compression = compression_of(stream.read(16))
    if compression != "zip":
        return [_describe(stream, replace(layout, compression=compression))]
    try:
        members = zipfile.ZipFile(stream).namelist()
        if "xl/workbook.xml" in members:
            return [_describe(stream, layout)]
        if "mimetype" in members or "[Content_Types].xml" in members:
            raise InputError(f"{layout.name} is an office document that is not xlsx. Save it as xlsx or CSV.")
        members = post_files(sorted(name for name in members if not name.endswith("/")))
        layouts = [_describe(stream, replace(layout, compression="zip", member=member)) for member in members]
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"{layout.name} is a damaged or protected zip file or workbook ({error}). Unpack it, or save it again."
        ) from None
    if not layouts:
        raise InputError(f"{layout.name} holds no files. Leave it out of the input.")
    return layouts


def _unpacked(stream: BinaryIO, layout: Layout) -> Unpacked:
    stream.seek(0)
    return Unpacked(stream, layout.compression, layout.member)


def _describe(stream: BinaryIO, layout: Layout) -> Layout:
    head = io.BufferedReader(_unpacked(stream, layout)).read(_HEAD)
    for magic, advice in _UNREAD.items():
        if magic.match(head):
            raise InputError(f"{layout.name} is {advice}.")
    if head.startswith(b"PAR1"):
        layout.format = "parquet"
        describe_parquet(layout, seekable_content(stream, layout))
    elif compression_of(head) == "zip":
        layout.format = "xlsx"
        describe_workbook(layout, seekable_content(stream, layout))
    else:
        layout.encoding = layout.options.encoding or encoding_of(head, layout.name)
        try:
            _describe_text(stream, layout)
        except UnicodeError as error:
            raise InputError(f"{layout.name} is not {layout.encoding}: {error}. Check input.encoding.") from None
    return layout


def _describe_text(stream: BinaryIO, layout: Layout) -> None:
    def text() -> io.TextIOWrapper:
        return as_text(_unpacked(stream, layout), layout.encoding or "utf-8")

    head = mend_bytes(text().read(_HEAD))
    kind = json_format(head)
    if head.startswith("window.YTD.note_tweet"):
        layout.format, layout.flavour = "json", ARCHIVED_NOTES
        for time, long_text in archived_long_texts(text(), layout):
            if isinstance(long_text, str) and (micros := parse_time(str(time), None, None)):
                layout.long_texts.setdefault(micros // 1_000_000, []).append(long_text)
    elif kind:
        layout.format = "json" if kind == "json" else "jsonl"
        describe_json(layout, text())
    else:
        describe_delimited(layout, head)
