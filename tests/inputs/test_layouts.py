"""A new layout is one class and one line of the registry, whatever the file's format."""

import json

import pandas as pd
import pytest

from tollspark.inputs.file_plan import Layout
from tollspark.inputs.layouts import LAYOUTS

MICROS = 1583136900_000000
ROWS = [
    {"Ref": "a", "Subject": "Kettle", "Remark": "boils fast", "Sent": "2020-03-02T08:15:00Z", "text": "-", "stars": 9},
    {"Ref": "b", "Subject": "Kettle", "Remark": "[withdrawn]", "Sent": "2020-03-02T08:15:00Z", "text": "-", "stars": 8},
    {"Ref": "c", "Subject": "Toaster", "Remark": "burns", "Sent": "2020-03-02T08:15:00Z", "text": "-", "stars": 7},
]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


class Guestbook(Layout):
    name, signature = "Guestbook", ("Ref", "Remark")
    fields = {"text": "Remark", "id": "Ref", "created_at": "Sent", "label": ""}  # noqa: RUF012


class TitledGuestbook(Guestbook):
    extras = ("Subject",)

    def posts(self, record, values, context):
        if values["text"] == "[withdrawn]":
            return ["text_not_available"]
        return [values | {"text": f"{record['Subject']}: {values['text']}"}]


class Forum(Layout):
    name, signature, wrappers = "Forum", ("opening", "replies"), ("threads",)
    fields = {"text": "opening.words", "id": "opening.key"}  # noqa: RUF012

    def posts(self, record, values, context):
        return [values, *({"id": reply["key"], "text": reply["words"]} for reply in record["replies"])]


@pytest.fixture
def register():
    before = list(LAYOUTS)
    yield lambda layout: LAYOUTS.insert(0, layout)
    LAYOUTS[:] = before


@pytest.fixture(params=WRITERS)
def guestbook(request, tmp_path):
    path = tmp_path / f"book.{request.param}"
    WRITERS[request.param](pd.DataFrame(ROWS), path)
    return path


def test_a_layout_of_only_data_serves_every_format(load, register, guestbook):
    assert load(guestbook).pick("text", "label") == [("-", "9"), ("-", "8"), ("-", "7")]
    register(Guestbook())
    found = load(guestbook)
    assert found.pick("id", "text", "created_at", "label") == [
        (row["Ref"], row["Remark"], MICROS, None) for row in ROWS
    ]
    assert (found.files[0].flavour, found.files[0].columns["text"]) == ("Guestbook", "Remark")


def test_the_users_columns_come_before_the_layouts(load, register, guestbook):
    register(Guestbook())
    found = load(guestbook, columns={"text": "Subject", "label": "stars", "id": ""})
    assert found.pick("source_id", "text", "label")[0] == (None, "Kettle", "9")


def test_a_layout_rewrites_and_filters_records_in_every_format(load, register, guestbook):
    register(TitledGuestbook())
    found = load(guestbook, keep_columns=["stars"])
    assert found.pick("text", "created_at") == [("Kettle: boils fast", MICROS), ("Toaster: burns", MICROS)]
    assert [int(post["kept_0"]) for post in found.posts] == [9, 7]
    assert found.posts[1]["position"] - found.posts[0]["position"] == 2
    assert (found.counts.read, found.counts.reasons) == (3, {"filtered": {"text_not_available": 1}})


def test_a_signature_finds_the_header_below_a_title(load, save, register):
    register(Guestbook())
    assert load(save("Export;March\nRef;Remark\na;boils fast, and well\n")).texts == ["boils fast, and well"]


def test_a_layout_unwraps_nested_records_into_several_posts(load, save, register):
    register(Forum())
    thread = '{"opening": {"key": "a", "words": "Any good?"}, "replies": [{"key": "b", "words": "Yes"}]}'
    found = load(save(f'{{"board": "Kettles", "threads": [{thread}]}}'))
    assert found.pick("id", "text") == [("a", "Any good?"), ("b", "Yes")]
    assert (found.files[0].flavour, found.files[0].columns) == ("Forum", Forum.fields)


def test_the_generic_layout_is_last_and_names_differ():
    names = [layout.name for layout in LAYOUTS if layout.name]
    assert type(LAYOUTS[-1]) is Layout
    assert len(set(names)) == len(names)


def test_an_archives_edit_names_its_first_version(load, save):
    history = {"editTweetIds": ["1", "2"]}
    infos = [{"initial": history}, {"edit": {"initialTweetId": "1", "editControlInitial": history}}]
    tweets = [{"tweet": {"id_str": str(n), "full_text": "hi", "edit_info": one}} for n, one in enumerate(infos, 1)]
    found = load(save("window.YTD.tweets.part0 = " + json.dumps(tweets)))
    assert found.pick("id", "first_id") == [("1", None), ("2", "1")]
