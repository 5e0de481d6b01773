"""The labels that an output folder keeps, and the commands that list and drop them."""

import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sample_run import tollspark
from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.core.spreadsheets import write_xlsx
from tollspark.store.labels import LABELS_VERSION, POST_COLUMNS, StoredLabels, changed, on_scale
from tollspark.store.output import Output
from tollspark.training.labels import reference

# The second is a backfill: its id sorts first, though it started later.
FIRST, SECOND = "20260302T000000Z-00000000001aaaa", "20260301T235959Z-00000000002aaaa"


def label(post_id, value, text_key, collection="tram", text="a text"):
    post = dict.fromkeys(POST_COLUMNS) | {"collection": collection, "id": post_id, "text": text, "text_key": text_key}
    return post | {"label": value, "random": False}


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "runs" / FIRST).mkdir(parents=True)
    labels = StoredLabels(Output(str(tmp_path)))
    labels.add(FIRST, [label("1", "bad", 1), label("2", "bad", 2), label("1", "bad", 1, "kettle")])
    labels.add(SECOND, [label("copy of 1", "good", 1)])
    return labels


def held(stored):
    return sorted((row["collection"], row["id"], row["label"]) for row in stored.current())


def test_the_newest_label_of_a_text_counts_and_only_news_is_stored(stored):
    assert held(stored) == [("kettle", "1", "bad"), ("tram", "2", "bad"), ("tram", "copy of 1", "good")]
    given = [label("2", "bad", 2), label("1", "good", 1, "kettle"), label("3", "bad", 3)]
    assert changed(given, stored.current()) == given[1:]
    assert changed(given[:1], [label("2", "bad", 2, text=None)]) == given[:1]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (["--all"], []),
        (["--target-collections", "tr*"], [("kettle", "1", "bad")]),
        (["--id", "1"], [("tram", "2", "bad")]),
        (["--id", "random-" + reference("tram", "copy of 1")], [("kettle", "1", "bad"), ("tram", "2", "bad")]),
        (["--given-to", SECOND], [("kettle", "1", "bad"), ("tram", "1", "bad"), ("tram", "2", "bad")]),
    ],
)
def test_drop(stored, tmp_path, options, left):
    assert tollspark("labels", "drop", tmp_path, *options).code == 0
    assert held(stored) == left


@pytest.mark.parametrize("options", [[], ["--all", "--id", "1"], ["--id", "9"], ["--given-to", "last"]])
def test_a_drop_that_is_unclear_or_finds_nothing_is_refused(stored, tmp_path, options):
    assert tollspark("labels", "drop", tmp_path, *options).code == 2
    assert len(held(stored)) == 3


def test_list(stored, tmp_path):
    counts = tollspark("labels", "list", tmp_path, "--target-collections", "kettle").out
    assert counts.split()[-5:] == ["kettle", FIRST, "1", "0", "people"]
    assert tollspark("labels", "list", tmp_path, "--posts").out.count("a text") == 3


def test_a_damaged_or_newer_file_is_named(stored, tmp_path):
    path = tmp_path / "stored_labels" / f"{FIRST}.parquet"
    pq.write_table(pa.table({"format_version": [LABELS_VERSION + 1]}), path)
    with pytest.raises(InputError, match=FIRST):
        stored.current()
    path.write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        stored.current()


def test_choices_with_commas_or_formulas_stay_text():
    content = io.BytesIO()
    write_xlsx(content, ["label"], [[None]], choices={"label": ["bad, very", "=good"]})
    book = openpyxl.load_workbook(content)
    assert book.active.data_validations.dataValidation[0].formula1 == "label_choices!$A$1:$A$2"
    assert [(cell.value, cell.data_type) for cell in book["label_choices"]["A"]] == [("bad, very", "s"), ("=good", "s")]


@pytest.mark.parametrize(
    ("then", "label", "now", "expected"),
    [
        ("1 2 3", "2", "0 1 2", "1"),
        ("0 1", "1", "negative positive", "positive"),
        ("-1 1", "1", "-1 0 1", "1"),
        ("0 1", "1", "0 1 2", None),
        ("bad good", "good", "awful bad good great", "good"),
        ("spam ham", "ham", "ham spam", "ham"),
    ],
)
def test_a_label_keeps_its_meaning_on_another_scale_or_is_not_used(then, label, now, expected):
    assert on_scale({"label": label, "scale": then.split()}, Scale.of(now.split()))["label"] == expected
