import bz2
import csv
import gzip
import io
import lzma
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tollspark.core.errors import InputError

ROWS = [("1823030000000000123", 'Café, "très" bon', "4"), ("1823030000000000124", "two\nlines; it’s ok", "1")]
texts = st.text(st.sampled_from('ab ,;|\t"\n\\é’😀'), min_size=1, max_size=12).filter(str.strip)


def as_csv(rows, header=("id", "text", "label"), **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows([header, *rows])
    return content.getvalue()


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def as_parquet(table, **options):
    content = io.BytesIO()
    pq.write_table(pa.table(table), content, **options)
    return content.getvalue()


def as_workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@settings(max_examples=120)
@given(
    st.lists(texts, min_size=1, max_size=6),
    st.sampled_from(",;|\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back(load, save, bodies, delimiter, end, encoding, quoting):
    rows = [(f"p{number}", text, "1") for number, text in enumerate(bodies)]
    content = as_csv(rows, delimiter=delimiter, lineterminator=end, quoting=quoting).encode(encoding)
    assert load(save(content)).pick("id", "text", "label") == rows


@settings(max_examples=80)
@given(st.lists(st.text(st.sampled_from('ab ,"'), max_size=10), min_size=1, max_size=5), st.integers(0, 3))
def test_a_damaged_line_never_takes_sound_ones_with_it(load, save, damaged, place):
    sound = [f'{number},"fine, really",1' for number in range(100, 104)]
    lines = ["id,text,label", *sound[:place], *(f"7,{text}" for text in damaged), *sound[place:]]
    found = load(save("\n".join(lines) + "\n"))
    assert [post["id"] for post in found.posts if post["text"] == "fine, really"] == ["100", "101", "102", "103"]
    assert found.counts.read == len(found.posts) + len(found.rejects)


@pytest.mark.parametrize(
    "content",
    [
        as_csv(ROWS).encode("cp1252"),
        as_csv(ROWS).replace("\r\n", "\r"),
        "Export of reviews, March\n\n" + as_csv([(), *ROWS, ("", "", "")], header=(" Tweet ID", "TEXT ", "Sentiment")),
        "sep=;\n" + as_csv([(id, text, f"{label},0") for id, text, label in ROWS], delimiter=";"),
        as_csv([(f'="{id}"', text, label, "") for id, text, label in ROWS]),
        as_csv(ROWS[:1]) + "\ufeff" + as_csv(ROWS[1:]),
        as_csv(ROWS, doublequote=False, escapechar="\\"),
        gzip.compress(as_csv(ROWS).encode()),
        bz2.compress(as_csv(ROWS).encode("utf-16")),
        lzma.compress(as_csv(ROWS).encode()),
        pa.compress(as_csv(ROWS).encode(), "zstd", asbytes=True),
        zipped(a=as_csv(ROWS[:1]), b=as_csv(ROWS[1:], delimiter="\t")),
        as_workbook(Notes=[["Made in March"]], Posts=[["Title"], [], ["ID", "Text", "Stars"], *ROWS]),
        as_parquet({"id": [int(row[0]) for row in ROWS], "text": [row[1] for row in ROWS], "label": [4.0, 1.0]}),
    ],
    ids=range(14),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, save, content):
    found = load(save(content), role="sources")
    assert found.pick("id", "text", "label") == ROWS
    assert (found.scale, found.rejects) == ([1, 4], [])


def test_stray_quotes_and_delimiters_are_repaired(load, save):
    found = load(save('id,label,text\n1,1,"Great, he said\n2,0,a 6" screen\n3,1,"so "good" now"\n4,0,slow, loud\n'))
    assert found.texts == ['"Great, he said', 'a 6" screen', 'so "good" now', "slow, loud"]


def test_stray_quotes_on_two_lines_do_not_join_their_posts(load, save):
    found = load(save('id,text\n100001,"Great, he said\n100002,it is 6"\n'))
    assert found.texts == ['"Great, he said', 'it is 6"']


def test_rows_of_the_wrong_width_are_rejected_with_their_line(load, save):
    found = load(save('id,text,label\n1,"a\nb",1\n2,slow, loud,0\n3\n4,no label\n5,"cut of'))
    assert found.texts == ["a\nb", "no label"]
    assert found.rejects == [
        (4, "too_many_fields", "2,slow, loud,0"),
        (5, "too_few_fields", "3"),
        (7, "too_few_fields", '5,"cut of'),
    ]


def test_semeval_layouts_need_no_header(load, save):
    lines = ['"Waterproof, they said', 'it is 6"', "Not Available", "fine by me"]
    topics = load(save("".join(f"63806058625803878{n}\tacme\t{n % 2}\t{text}\t\n" for n, text in enumerate(lines))))
    assert topics.pick("collection", "label", "text") == [
        ("acme", "0", lines[0]),
        ("acme", "1", lines[1]),
        ("acme", "1", lines[3]),
    ]
    assert topics.counts.reasons == {"filtered": {"text_not_available": 1}}
    plain = load(save("638060586258038780\tpositive\tso good\n638060586258038781\tnegative\tso, so bad\n"))
    assert plain.pick("label", "text") == [("positive", "so good"), ("negative", "so, so bad")]


def test_sentiment140_needs_no_header(load, save):
    line = '"{}","146781036{}","Mon Apr 06 22:19:45 PDT 2009","NO_QUERY","someone","what a day it was"\n'
    found = load(save(line.format(0, 1) + line.format(4, 2)), role="sources")
    assert found.pick("id", "label", "created_at")[1] == ("1467810362", "4", 1239081585_000000)


def test_the_airline_layout_has_usual_names(load, save):
    header = "tweet_id,airline_sentiment,airline_sentiment_confidence,airline,airline_sentiment_gold,text,tweet_created"
    found = load(
        save(f"{header}\n57030613,neutral,1.0,United,,hello,2015-02-24 11:35:52 -0800\n"),
        columns={"collection": "airline"},
    )
    assert found.pick("collection", "id", "label", "created_at") == [
        ("United", "57030613", "neutral", 1424806552_000000)
    ]


def test_one_post_a_line(load, save):
    assert load(save('good, very\n"bad\nso so\n'), header=False).texts == ["good, very", '"bad', "so so"]


def test_twarc_csv(load, save):
    found = load(save("id,referenced_tweets.retweeted.id,text\n1,,one\\ntwo\n2,1,one\\ntwo\n"))
    assert found.pick("text", "is_repost") == [("one\ntwo", False), ("one\ntwo", True)]


def test_a_cut_off_gzip_keeps_what_came_before(load, save):
    content = gzip.compress(as_csv([(n, f"post {n**3}", 1) for n in range(3000)]).encode())
    found = load(save(content[: len(content) // 2]))
    assert len(found.posts) > 1000
    assert found.rejects[-1][1] == "damaged_compression"
    assert any("cut off" in warning for warning in found.warnings)


def test_workbook_numbers_and_dates(load, save):
    rows = [["id", "text", "date"], [1823030000000000123, "a", datetime(2026, 1, 2)], [77, 42, None]]
    assert load(save(as_workbook(A=rows))).pick("own_id", "text", "created_at") == [
        (None, "a", 1767312000_000000),
        ("77", "42", None),
    ]
    two = save(as_workbook(A=rows, B=rows[:2]))
    with pytest.raises(InputError, match=r"input\.sheet to one of: A, B"):
        load(two)
    assert load(two, sheet="B").texts == ["a"]


def test_parquet_types(load, save):
    table = {
        "id": [12345678901.0, 1.82303e18, float("nan")],
        "post": pa.array([{"body": text} for text in (b"caf\xe9", b"b", b"c")]),
        "created_at": pa.array([1_000_000_999, None, 0], pa.timestamp("ns")),
        "lang": pa.array(["en-GB", "EN", None]).dictionary_encode(),
        "likes": pa.array([1, 2, None], pa.int8()),
    }
    path = save(as_parquet(table, row_group_size=1))
    found = load(path, columns={"text": "post.body"}, keep_columns=["likes"], piece_size=1)
    assert found.pick("position", "own_id", "text", "created_at", "lang", "kept_0") == [
        (1, "12345678901", "caf\ufffd", 1_000_000, "en", 1),
        (2, None, "b", None, "en", 2),
        (3, None, "c", 0, None, None),
    ]
    assert found.counts.repairs == {"bad_bytes": 1, "missing_id": 1, "ruined_id": 1}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {"role": "sources"}, "holds no posts"),
        ("id,text,label\n", {"role": "sources"}, "holds no posts"),
        ("id,text\n1,\n", {}, "holds no posts.*empty_text"),
        ("# Notes\n\nThese files were exported in March.\n", {}, "no text column"),
        ("key,words\n1,fine\n", {}, "no text column.*'key', 'words'.*input.columns.text"),
        ("id,text\n1,fine\n", {"columns": {"text": "txt"}}, "no column 'txt'.*nearest is 'text'"),
        ("id,text\n1,fine\n", {"keep_columns": ["user"]}, "no column 'user'"),
        ("id,text\n1,fine\n", {"role": "sources"}, "no labels"),
        ("text,text\na,b\n", {}, "2 columns called 'text'"),
        ("638060586258038780,1,0,so good\n", {}, "input.columns.label=2"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "not in a format"),
        (as_parquet({"text": ["a"]})[:-20], {}, "damaged"),
        (zipped(a="id,text\n1,a\n")[:-30], {}, "damaged"),
    ],
    ids=range(13),
)
def test_unusable_files_are_refused_by_name(load, save, content, options, message):
    with pytest.raises(InputError, match=rf"posts\.dat.*{message}"):
        load(save(content), **options)


def test_settings_resolve_what_is_ambiguous(load, save):
    assert load(save("text\nочень хороший\n".encode("cp1251")), encoding="cp1251").texts == ["очень хороший"]
    assert load(save("text,text\na,b\n"), columns={"text": 2}).texts == ["b"]
    assert load(save("key~words\n1~fine\n"), delimiter="~", columns={"text": "Words"}).texts == ["fine"]
    assert load(save('id\ttext\n1\t"quoted"\n'), quotes=False).texts == ['"quoted"']
