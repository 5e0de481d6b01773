import html
import json
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tollspark.core.counts import Ingested
from tollspark.core.errors import InputError
from tollspark.inputs.fields import clean_ids, fits, fits_with, repair_texts
from tollspark.inputs.settings import InputSpec
from tollspark.inputs.stats import describe
from tollspark.inputs.times import parse_times

NOON = int(datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp()) * 1_000_000
LABELLED = "text,label\n" + "good,positive\nbad,negative\n" * 10


def repaired(text):
    return repair_texts(pa.array(["plain", text]), Counter()).to_pylist()[1]


@given(st.text(st.sampled_from("&<>\"';#amplt é")))
def test_entities_are_decoded_exactly_once(text):
    assert repaired(html.escape(text)) == text


@pytest.mark.parametrize(
    "text", ["a.com/?b=1&copy=2", "AT&T; R&D;", "w2 w2 w9 10 4.0", " “Café” — naïve…\r\n", "ÉTÉ À"]
)
def test_sound_texts_pass_untouched(text):
    assert repaired(text) == text


def test_mojibake_is_mended():
    assert repaired("it’s café".encode().decode("cp1252")) == "it’s café"


def test_ids():
    assert clean_ids(pa.array(["1823030000000000123.0"]))[0].to_pylist() == ["1823030000000000123"]
    ids, ruined = clean_ids(
        pa.array(["007", " 12.0", "'123", "5e123456", "NaN", "1.82303E+18", "1823030000000000000.0"])
    )
    assert ids.to_pylist()[:5] == ["007", "12", "123", "5e123456", None]
    assert ruined.tolist() == [False] * 5 + [True] * 2


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-03-14T12:00:00Z", "2026-03-14 12:00", "2026-03-14 04:00:00 -0800", "2026-03-14T13:00:00.000+01:00",
        "Sat Mar 14 12:00:00 +0000 2026", "Sat, 14 Mar 2026 12:00:00 GMT", "14/03/2026 12:00", "3/14/26 12:00 PM",
        "14.03.2026 12:00:00", "March 14, 2026 at 12:00", "2026/03/14 12:00:00 UTC", "1773489600", "1773489600000",
        "1773489600000000000", "46095.5", "20260314120000", "Sat Mar 14 2026 13:00:00 GMT+0100 (Central European Time)",
    ],
)  # fmt: skip
def test_time_spellings(spelling):
    assert (
        parse_times(pa.array([spelling, "2026-02-30", "soon", "12:00", None]), None, None)[0].to_pylist()
        == [NOON] + [None] * 4
    )


@given(st.datetimes(datetime(2007, 1, 1), datetime(2036, 1, 1)))
@example(datetime(2026, 3, 8, 2, 30))
@example(datetime(2026, 11, 1, 1, 30))
def test_every_route_applies_the_time_zone_as_python_does(moment):
    moment = moment.replace(microsecond=0, fold=0)
    expected = int(moment.replace(tzinfo=ZoneInfo("America/New_York")).timestamp()) * 1_000_000
    for column in ([moment], [moment.isoformat()], [moment.strftime("%d %B %Y %H:%M:%S")]):
        assert parse_times(pa.array(column), "America/New_York", None)[0].to_pylist() == [expected]


def test_other_dates_or_a_setting_decide_the_order(load, save):
    def month(found):
        return datetime.fromtimestamp(found.posts[0]["created_at"] / 1e6, UTC).month

    path = save("text,date\na,01/02/2026\n", "days/1.csv")
    with pytest.raises(InputError, match=r"1\.csv.*'01/02/2026'.*input\.day_first"):
        load(path)
    assert (month(load(path, day_first=True)), month(load(path, day_first=False))) == (2, 1)
    path.with_name("2.csv").write_text("text,date\nb,13/02/2026\n")
    assert month(load(path.parent)) == 2


def test_every_record_is_counted_once(load, save):
    rows = [
        "a,kept,1,en,2026-01-05", "a,kept,0,,", "b,other,1,en,", "ax,excluded,1,en,", "a,foreign,1,de,",
        "a,old,1,en,2025-12-31", "a,late,0,en,2026-02-01", "a,,1,en,", "a,ignored,Irrelevant,en,", "a,none,,en,",
        "a,typo,postive,en,", "a,stray,99,en,", *["a,kept,1,en,", "a,kept,0,en,"] * 4,
    ]  # fmt: skip
    path = save("\n".join(["collection,text,label,lang,date", *rows]))
    options = {
        "collections": ["a*"],
        "excluded": ["ax"],
        "languages": "EN",
        "since": "2026-01-01",
        "until": "2026-02-01",
    }
    always = {"other_collection": 1, "excluded_collection": 1, "language": 1}
    sources, targets = load(path, role="sources", **options), load(path, **options)
    assert sources.counts.reasons == {
        "rejected": {"empty_text": 1, "label_off_scale": 2},
        "filtered": always | {"ignored_label": 1, "unlabelled": 1},
    }
    assert targets.counts.reasons == {"rejected": {"empty_text": 1}, "filtered": always | {"outside_period": 2}}
    assert (sources.counts.read, sources.collections, sources.scale) == (len(rows), {"a": 12}, [0, 1])
    assert (targets.counts.read, targets.collections, targets.scale) == (len(rows), {"a": 14}, None)
    assert "99 -> (rejected), Irrelevant -> (filtered)" in describe(sources.summary)
    assert Ingested.model_validate(json.loads(sources.summary.model_dump_json())) == sources.summary


def test_label_maps_bring_sources_onto_one_scale(load, save):
    stars, words = save("text,stars\n" + "a,5.0\nb,1\nc,3\n" * 3), save(LABELLED)
    with pytest.raises(InputError, match="disagree"):
        load(stars, words, role="sources")
    mapped = InputSpec(path=str(stars), label_map={"1": "negative", "5": "positive", "3": "skip"})
    found = load(mapped, words, role="sources", scale=["Negative", "Positive"])
    assert found.files[0].label_mapping == {"1": "Negative", "3": "(filtered)", "5.0": "Positive"}


def test_labels_without_a_known_order_need_a_scale(load, save):
    path = save("text,label\na,ham\nb,spam\n")
    with pytest.raises(InputError, match=r"ham.*spam.*input\.scale"):
        load(path, role="sources")
    assert load(path, role="sources", scale=["spam", "ham"]).scale == ["spam", "ham"]


def test_too_many_rejects_fail(load, save):
    path = save(LABELLED + ",positive\n" * 5)
    assert load(path, max_reject_share=0.2).counts.rejected == 5
    with pytest.raises(InputError, match=r"20\.0%.*empty_text: 5.*posts\.dat.*max_reject_share"):
        load(path, max_reject_share=0.19)


@pytest.mark.parametrize("options", [{"collections": ["a", "B"]}, {"excluded": ["a", "b"]}])
def test_an_empty_choice_lists_the_collections(load, save, options):
    with pytest.raises(InputError, match="collections are: a, b"):
        load(save("collection,text\na,one\nb,two\n"), **options)


def test_long_texts_are_cut_and_counted(load, save):
    found = load(save("id,text\n1,ééééé\n2,éééé\n"), max_text_length=4)
    assert (found.texts, found.counts.repairs) == (["éééé"] * 2, {"text_truncated": 1})


def test_a_column_of_free_text_as_labels_stays_bounded(load, save):
    found = load(save("text,label\n" + "".join(f"a,remark {n}\n" for n in range(1000))))
    assert found.counts.kept == 1000
    assert len(found.files[0].label_mapping) <= 200


@given(st.lists(st.none() | st.text("a&;<é", max_size=6)), st.integers(0, 3))
def test_looking_for_marks_first_finds_the_same_texts(texts, skipped):
    strings = pa.array(texts, pa.string())[skipped:]
    assert fits_with(strings, "&a|é;", b"&\xc3").tolist() == fits(strings, "&a|é;").tolist()
