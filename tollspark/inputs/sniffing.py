"""Recognising a file by its content. This runs on the driver, and reads only what it must."""

import io
import re
import zipfile
from dataclasses import replace
from typing import BinaryIO

from tollspark.core.decoding import detect_encoding, mend_bytes
from tollspark.core.errors import InputError
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.delimited import describe_delimited
from tollspark.inputs.formats.excel import describe_workbook
from tollspark.inputs.formats.json import describe_json, json_format
from tollspark.inputs.formats.parquet import describe_parquet
from tollspark.inputs.paths import post_files
from tollspark.inputs.reading import seekable_content, unpacked
from tollspark.inputs.streams import as_text, compression_of

_HEAD = 1 << 17
_UNREAD = {
    re.compile(rb"\xd0\xcf\x11\xe0"): "an old or password-protected Office file. Save it as xlsx or CSV",
    re.compile(rb"(?s).{257}ustar"): "a tar archive. Unpack it, and give the folder",
    re.compile(rb"(?i)\s*<(!doctype|html|\?xml)"): "a web page or XML. Export the posts as CSV, xlsx, JSON or Parquet",
}


def sniff(stream: BinaryIO, plan: FilePlan) -> list[FilePlan]:
    """Give a file's plan, filled in from a blank one; for a zip, one for each file in it."""
    compression = compression_of(stream.read(16))
    if compression != "zip":
        return [_describe(stream, replace(plan, compression=compression))]
    try:
        members = zipfile.ZipFile(stream).namelist()
        if "xl/workbook.xml" in members:
            return [_describe(stream, plan)]
        if "mimetype" in members or "[Content_Types].xml" in members:
            raise InputError(f"{plan.name} is an office document that is not xlsx. Save it as xlsx or CSV.")
        members = post_files(sorted(name for name in members if not name.endswith("/")))
        plans = [_describe(stream, replace(plan, compression="zip", member=member)) for member in members]
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"{plan.name} is a damaged or protected zip file or workbook ({error}). Unpack it, or save it again."
        ) from None
    if not plans:
        raise InputError(f"{plan.name} holds no files. Leave it out of the input.")
    return plans


def _describe(stream: BinaryIO, plan: FilePlan) -> FilePlan:
    content = unpacked(stream, plan)
    head = io.BufferedReader(content).read(_HEAD)
    if content.damage and not head:
        raise InputError(f"{plan.name} cannot be unpacked ({content.damage}). Copy or compress it again.")
    for magic, advice in _UNREAD.items():
        if magic.match(head):
            raise InputError(f"{plan.name} is {advice}.")
    if head.startswith(b"PAR1"):
        plan.format = "parquet"
        describe_parquet(plan, seekable_content(stream, plan))
    elif compression_of(head) == "zip":
        plan.format = "xlsx"
        describe_workbook(plan, seekable_content(stream, plan))
    else:
        plan.encoding = plan.options.encoding or detect_encoding(head)
        try:
            opening = mend_bytes(as_text(unpacked(stream, plan), plan.encoding, "").read(_HEAD))
            _require_text(opening, plan)
            plan.format = (plan.line_labels is None and json_format(re.sub(r"\r\n?", "\n", opening))) or "csv"
            if plan.is_json:
                describe_json(plan, as_text(unpacked(stream, plan), plan.encoding), opening)
            else:
                describe_delimited(plan, opening)
        except UnicodeError as error:
            raise InputError(f"{plan.name} is not {plan.encoding}: {error}. Check input.encoding.") from None
    return plan


def _require_text(opening: str, plan: FilePlan) -> None:
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", opening)) > 2 + len(opening) / 50:
        raise InputError(
            f"{plan.name} is not in a format that tollspark reads (CSV, TSV, xlsx, JSON or Parquet, plain or "
            "compressed). Save it as one of these, or leave it out of the input."
        )
    # Western text has an accent here and there; in other scripts whole words are outside ASCII.
    runs = re.findall(r"[^\x00-\x7f]+", opening) if plan.encoding == "cp1252" and not plan.options.encoding else []
    if sum(len(run) for run in runs if len(run) >= 4) > max(sum(map(len, runs)) / 2, 12):
        raise InputError(
            f"{plan.name} is neither Unicode nor Windows-1252. Save it as UTF-8, or name its encoding in "
            "input.encoding (such as cp1251 or shift_jis)."
        )
