"""Files of no known layout: choosing their columns, and getting past their blemishes."""

import io
import json

import pandas as pd
import pytest

from tollspark.core.decoding import decode
from tollspark.core.errors import InputError
from tollspark.inputs.reading import zstd

TIME = 1772648700_000000
PROSE = "the kettle boils very fast"


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_columns_are_told_by_name_and_content(load, save, kind):
    row = {"user_created": "2015-01-05", "Customer feedback": PROSE, "owner_reply": PROSE, "score": 250}
    frame = pd.DataFrame([row | {"mood_class": "Positive", "Posted on": "4 March 2026", "Time": "18:25"}])
    write = {
        "csv": frame.to_csv,
        "jsonl": lambda: frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet,
    }
    found = load(save(write[kind]()))
    assert found.pick("text", "label", "created_at") == [(PROSE, "positive", TIME)]
    assert sum("for its content" in warning for warning in found.warnings) == 2


def test_two_likely_columns_are_never_chosen_between_silently(load, save):
    with pytest.raises(InputError, match=r"'raw_review' or 'clean_review' could each be the text"):
        load(save(f"raw_review,clean_review\n{PROSE}!,{PROSE}\n"))
    with pytest.raises(InputError, match=r"'ann' or 'bob' could each be the label"):
        load(save("text,ann,bob\na,positive,negative\n"), role="sources")
    both = save(f"text,content,label,stars\n{PROSE},not {PROSE},positive,4\n")
    assert [warning.split(": ")[1][:52] for warning in load(both).warnings] == [
        "'label' is read as the label, but 'stars' could be. ",
        "'text' is read as the text, but 'content' could be. ",
    ]
    assert load(both, columns={"text": "content", "label": "stars"}).warnings == []


@pytest.mark.parametrize(
    ("time", "offset", "zone", "expected"),
    [
        ("2026-03-04 19:25", "+01:00", "Asia/Tokyo", TIME),
        ("2026-03-04T18:25:00Z", "+01:00", None, TIME),
        ("2026-03-04 1:25 PM", "EST", None, TIME),
        ("2026-03-04 23:55", "Asia/Kolkata", None, TIME),
        ("2026-03-05 02:25", "UTC+8", None, TIME),
        ("2026-03-05 02:25 CST", "", "Asia/Shanghai", TIME),
        ("2026-03-04 12:25 CST", "", "America/Chicago", TIME),
        ("2026-03-04 12:25 CST", "", "Europe/Paris", None),
        ("2026-03-04 12:25 CST", "", None, None),
        ("2026-03-04 12:25", "IST", None, None),
    ],
)
def test_an_offset_is_honoured_and_a_zone_is_never_guessed(load, save, time, offset, zone, expected):
    found = load(save(f"text,date,timezone\na,{time},{offset}\n"), time_zone=zone)
    assert found.pick("created_at") == [(expected,)]
    assert any("time_zone" in warning for warning in found.warnings) == (expected is None)


def test_ambiguous_dates_in_a_guessed_column_end_no_run(load, save):
    found = load(save("text,TweetAt\na,01/02/2026\n"))
    assert (found.pick("created_at"), found.counts.repairs["unreadable_time"]) == ([(None,)], 1)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('so<br /><br />see <a href="x?a&amp;b">this</a> &lt;3', "so\n\nsee this <3"),
        (r"b'don\xe2\x80\x99t\nbuy'", "don’t\nbuy"),
        ("use <br> or <b> if x < y > z <3", "use <br> or <b> if x < y > z <3"),
        ("b'day was 'great'", "b'day was 'great'"),
    ],
)
def test_markup_and_escapes_go_and_what_people_type_stays(load, save, cell, text):
    assert load(save(json.dumps({"text": cell}))).texts == [text]


def test_a_profiles_counters_are_no_evidence(load, save):
    records = [{"text": "a", "user": {"id": key, "followers": count}} for key, count in ((1, 5), (1, 6), (2, 5))]
    first, again, other = load(save(json.dumps(records))).pick("id")
    assert first == again != other


def test_an_id_that_several_people_share_is_no_evidence(load, save):
    rows = "".join(f"p1,{who},{text}\n" for who, text in ("a1", "b1", "c2", "d3"))
    found = load(save("post_id,from_name,message\n" + rows))
    assert set(found.pick("source_id")) == {("p1",)}
    assert len(set(found.pick("id"))) == 4
    # Several people who labelled one post are another matter.
    assert set(load(save("id,user,text\np1,a,fine\np1,b,fine\np1,c,fine\n")).pick("id")) == {("p1",)}


def test_a_profile_is_told_apart_by_any_id_or_name(load, save):
    records = [{"review": "a", "author": {"steamid": key, "num_reviews": 1}} for key in "12"]
    assert len(set(load(save(json.dumps(records))).pick("id"))) == 2


def test_pictures_without_a_text_are_filtered(load, save):
    found = load(save("Author,Content,Attachments\na,,cat.png\nb,fine,\n"), max_reject_share=0)
    assert (found.texts, found.counts.reasons) == (["fine"], {"filtered": {"no_text": 1}})


def test_stars_without_a_text_are_filtered(load, save):
    found = load(save("rating,review\n5,\n1,bad\n4, \n"), max_reject_share=0)
    assert (found.texts, found.counts.reasons) == (["bad"], {"filtered": {"no_text": 2}})


@pytest.mark.parametrize(
    "content", ['{"text": "ok"}\n{"text": "cu', '[{"text": "ok"}, {"te', 'id,text\n1,ok\n2,"cu', "id,text\n1,ok\n2,"]
)
def test_a_cut_off_last_line_ends_no_run(load, save, content):
    found = load(save(content), max_reject_share=0.1)
    assert (found.texts, found.counts.rejected) == (["ok"], 1)


def test_a_source_may_be_cut_off_in_its_last_label(load, save):
    found = load(save("text,label\na,positive\nb,negative\nc,posi"), role="sources", max_reject_share=0.1)
    assert (found.texts, found.rejects) == (["a", "b"], [(4, "cut_off", "c,posi")])


def test_json_below_other_text_is_no_quiet_night(load, save):
    with pytest.raises(InputError, match="has JSON in line 2"):
        load(save('// exported\n[{"id": 1, "inputs": {"text": "a"}, "text": "a"}]'))


def test_a_broken_line_elsewhere_still_counts(load, save):
    with pytest.raises(InputError, match="unusable"):
        load(save('{"text": "ok"}\n{"text": "cu\n{"text": "ok"}\n'), max_reject_share=0.1)


@pytest.mark.parametrize(
    "content", ['{"items": [{"text": "ok"},]}', '{"items": [' + '{"text": "ok"}, ' * 1000], ids=range(2)
)
def test_a_broken_export_is_no_quiet_night(load, save, content):
    with pytest.raises(InputError, match="holds no posts"):
        load(save(content))


@pytest.mark.parametrize("content", ["", "id,text\n", "[]", '{"meta": {"result_count": 0}}', '{"text": "cut of'])
def test_a_quiet_night_is_no_failure(load, save, content):
    found = load(save(content, "acme.dat"), max_reject_share=0.1, collections=["acme"])
    assert (found.collections, found.emptied) == ({}, ["acme"])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_a_bare_carriage_return_stays_in_its_field(load, save, end):
    found = load(save(end.join(["text,id", "good\rbut leaks,1", '"so,\rso",2', "joined,3\rfiles,4", ""])))
    assert found.texts == ["good\nbut leaks", "so,\nso", "joined", "files"]


def test_zstd_with_a_long_window_is_read_and_damage_is_not_taken_for_emptiness(load, save):
    content = io.BytesIO()
    with zstd.open(content, "w", options={zstd.CompressionParameter.window_log: 31}) as packed:
        packed.write(b'{"text": "ok"}\n')
    assert load(save(content.getvalue())).texts == ["ok"]
    with pytest.raises(InputError, match="cannot be unpacked"):
        load(save(content.getvalue()[:8]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_every_documented_encoding_is_decoded(encoding):
    assert decode("id\n„groß“ « café »".encode(encoding)) == "id\n„groß“ « café »"


def test_a_label_to_ignore_joins_the_usual_ones(load, save):
    found = load(save("text,label\na,1\nb,0\nc,mixed\nd,Irrelevant\n"), role="sources", ignore_labels=["mixed"])
    assert found.counts.reasons == {"filtered": {"ignored_label": 2}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("stars,verified_reviews\n", []),
        ("stars,verified_reviews\n5,good\n", [("good", None)]),
        ("stars,review\n5,good\n4,", [("good", None)]),
        ("text,TWEETAT,time\ngood,2026-03-04,18:25\n", [("good", TIME)]),
        ("text,date,time\ngood,46085,18:25\n", [("good", TIME)]),
        ("text,Datum,Hrs\ngood,04.03.2026,18:25\n", [("good", TIME)]),
        ("text,dateAdded,reviews.date\ngood,2020-01-01 10:00,2026-03-04 18:25\n", [("good", TIME)]),
        ("id,text,updated\n1,good,2026-03-04 18:25\n", [("good", TIME)]),
        (f"video_description,voice_to_text,id\n{PROSE},,1\n", [(PROSE, None)]),
        ('text,id,""\ngood,a,1\n', [("good", None)]),
        (
            "33,Orvale,Irrelevant,so so\n34,Orvale,Positive,so very good\n35,Orvale,Positive,ok\n",
            [("so so", None), ("so very good", None), ("ok", None)],
        ),
    ],
)
def test_small_and_resaved_tables(load, save, content, expected):
    found = load(save(content))
    assert (found.pick("text", "created_at"), found.rejects) == (expected, [])
