"""Small files that unpack to huge records, and random damage to every format that we parse ourselves."""

import contextlib
import gzip
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tollspark.core.errors import InputError
from tollspark.inputs import batches, reading
from tollspark.inputs.formats import delimited, excel, parquet
from tollspark.inputs.formats import json as json_format

LIMIT = 2 << 20


@pytest.fixture
def low_limits(monkeypatch):
    for module in (batches, reading, delimited, excel, json_format, parquet):
        monkeypatch.setattr(module, "MAX_RECORD", LIMIT)
    for module in (reading, excel):
        monkeypatch.setattr(module, "MAX_HELD", 4 * LIMIT)


def workbook(text):
    book, plain, packed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in (["id", "text"], ["1", "TEXT"]):
        book.active.append(row)
    book.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b">TEXT<", b">" + text + b"<"))
    return packed.getvalue()


def parquet_file(text):
    pq.write_table(pa.table({"id": ["1"], "text": [text.decode()]}), stream := io.BytesIO(), compression="zstd")
    return stream.getvalue()


def packed(template):
    return lambda text: gzip.compress(template.replace(b"TEXT", text), 1)


FORMATS = {
    "csv": packed(b"id,text\n0,fine\n1,TEXT\n"),
    "quoted lines": lambda text: packed(b'id,text\n0,fine\n1,"TEXT"\n')(b"\n".join([text[: len(text) // 16]] * 16)),
    "jsonl": packed(b'{"id": 0, "text": "fine"}\n{"id": 1, "text": "TEXT"}\n'),
    "json": packed(b'[{"id": 0, "text": "fine"}, {"id": 1, "text": "TEXT"}]'),
    "xlsx": workbook,
    "parquet": parquet_file,
}


@pytest.mark.parametrize("make", FORMATS.values(), ids=FORMATS)
def test_a_huge_record_is_refused_before_it_is_unpacked(load, save, low_limits, make):
    assert max(map(len, load(save(make(b"a" * 800_000))).texts)) >= 800_000
    path = save(make(b"a" * (20 * LIMIT)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.name} has (a .* of over 2|over 8) MB"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * LIMIT
    finally:
        tracemalloc.stop()


def test_a_file_that_is_unpacked_into_memory_has_a_limit(load, save, low_limits):
    with pytest.raises(InputError, match="unpacks to over 8 MB"):
        load(save(gzip.compress(b"PAR1" + bytes(4 * LIMIT - 3), 1)))


@pytest.mark.parametrize(
    "cells", [{"XFD1000000": "far"}, dict.fromkeys((f"B{n}" for n in range(2, 400)), "a" * 30_000)]
)
def test_a_small_workbook_that_would_fill_the_memory_is_refused(load, save, low_limits, cells):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for place, value in ({"A1": "id", "B1": "text"} | cells).items():
        book.active[place] = value
    book.save(content)
    with pytest.raises(InputError, match="the limit for a workbook"):
        load(save(content.getvalue()))


def test_a_workbooks_shared_texts_have_a_limit(load, save, low_limits):
    with zipfile.ZipFile(path := save(workbook(b"fine")), "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/strings.xml", b"<si><t>text</t></si>" * (LIMIT // 5 + 1))
    with pytest.raises(InputError, match="over 8 MB of content"):
        load(path)


POSTS = [{"id": str(n), "text": f'post "{n}", é', "created_at": f"2026-03-0{n}", "user": {"id": n}} for n in (1, 2, 3)]
SEEDS = [
    b'id,text,date\n1,"a, ""b""",2026-03-01\n2,"two\nlines",01/03/2026 10:00\n3,c &amp; d,1772323200\n',
    b'id\ttext\tlabel\r\n1\tsay "a\tpositive\r\n2\tb\tnegative\r\n',
    "\n".join(map(json.dumps, POSTS)).encode(),
    json.dumps({"data": POSTS, "includes": {"tweets": POSTS}, "meta": {}}, indent=1).encode(),
    b"window.YTD.tweets.part0 = " + json.dumps([{"tweet": post} for post in POSTS]).encode(),
]
JUNK = [b"", b'"', b",", b"\n", b"\r", b"\0", b"\xff", b"\\", b"\\ud800", b"[" * 3000, b"{", b"}", b"null", b"9" * 5000]
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(JUNK)), max_size=4)


@settings(max_examples=150, deadline=5000)
@given(st.sampled_from(SEEDS), edits)
def test_a_damaged_file_is_read_with_every_record_counted_or_else_refused(load, save, content, edits):
    for where, length, junk in edits:
        start = int(where * len(content))
        content = content[:start] + junk + content[start + length :]
    with contextlib.suppress(InputError):
        found = load(save(content))
        assert (found.counts.kept, found.counts.rejected) == (len(found.posts), len(found.rejects))
        assert all(text.strip() and text.encode() for text in found.texts)
