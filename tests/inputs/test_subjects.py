"""Subjects from a column and from the configuration, as far as they need no Spark."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale
from tollspark.core.subjects import Subjects, row_id
from tollspark.inputs.settings import POST_COLUMNS, InputSettings
from tollspark.store.codec import pack
from tollspark.text.features import text_keys
from tollspark.training.labels import Label, match_labels
from tollspark.training.sample import Sample

BRANDS = {"Orvale": ["@orvalehelp"], "Best Brew": [], "茶壶": []}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("ORVALE's kettle, and #bestbrew", ["Best Brew", "Orvale"]),
        ("thanks @OrvaleHelp", ["Orvale"]),
        ("best-brew!", ["Best Brew"]),
        ("这个茶壶很好", ["茶壶"]),
        ("Orvales and https://example.org/orvale and the best brewery", []),
    ],
)
def test_a_text_names_a_subject_by_whole_words(text, named):
    subjects = Subjects(BRANDS)
    assert np.array(subjects.names)[subjects.named_in(pa.array([text]))[0]].tolist() == named


def test_a_target_gets_a_row_for_each_subject_that_it_names(load, save):
    path = save("id,text,label\n1,Orvale beats Best Brew,1\n2,Orvale leaks,0\n3,no brand,1\n", "a.csv")
    found = load(path, subjects=BRANDS)
    assert found.pick("source_id", "subject", "label") == [
        ("1", "Best Brew", None), ("1", "Orvale", None), ("2", "Orvale", "0"), ("3", None, "1"),
    ]  # fmt: skip
    assert (found.counts.read, found.counts.kept, found.collections) == (3, 3, {"a": 4})
    keys = [post["text_key"] for post in found.posts]
    assert len(set(keys)) == 4 and keys[3] == text_keys(["no brand"])[0]
    assert keys == Sample.of(found.texts, subjects=["best brew", "Orvale|x", "Orvale", ""]).keys.tolist()
    assert load(path, role="sources", subjects=BRANDS).pick("subject") == [(None,)] * 3


def test_a_column_is_the_subject_only_when_asked_for(load, save):
    path = save("text,subject,brand\nit leaks,Re: my order,@OrvaleHelp\n")
    assert load(path, keep_columns=["subject"]).pick("subject", "kept_0") == [(None, "Re: my order")]
    assert load(path, columns={"subject": "brand"}, subjects=BRANDS).pick("subject") == [("Orvale",)]
    assert load(path, columns={"subject": "subject"}, keep_columns=["subject"]).pick("subject") == [("Re: my order",)]
    with pytest.raises(InputError, match="holds the posts' subjects"):
        load(path, columns={"subject": "brand"}, keep_columns=["subject"])
    assert "have no column 'entity'" in load(path, columns={"subject": "entity"}).warnings[0]


@pytest.mark.parametrize(("place", "subject"), [(-1, "Orvale"), (len(POST_COLUMNS), None)])
def test_a_kept_column_of_an_ingest_is_no_subject(load, tmp_path, place, subject):
    names = list(POST_COLUMNS)
    names.insert(place, "subject")
    values = {"id": "1", "text": "it leaks", "subject": "Orvale"}
    pq.write_table(pa.table({name: pa.array([values.get(name)], pa.string()) for name in names}), tmp_path / "p")
    assert load(tmp_path / "p").pick("subject") == [(subject,)]


def test_an_alias_belongs_to_one_subject():
    assert InputSettings(subjects="Orvale, Tivoka").subjects == {"Orvale": (), "Tivoka": ()}
    with pytest.raises(ValidationError, match="names both"):
        InputSettings(subjects={"Orvale": ["#tivoka"], "Tivoka": []})


def test_a_sample_without_subjects_packs_as_it_always_did():
    mixed = Sample.of(["a", "b"], subjects=["", "Orvale"])
    assert pack(mixed.head(1)) == pack(mixed.take(np.array([0]))) == pack(Sample.of(["a"]))
    assert b"subjects" not in pack(Sample.of(["a"]))
    assert Sample.joined([Sample.of(["c"]), mixed]).subject_list == ["", "", "Orvale"]


def test_a_rival_is_masked_and_changes_no_key():
    subjects, text = Subjects(BRANDS), ["Best Brew leaks, @orvalehelp is great"]
    about = subjects.with_aliases(["best brew"], subjects.rivals_in(text, ["best brew"]))
    sample = Sample.of(text, subjects=about)
    assert sample.subject_list == sample.batch().subjects == ["Best Brew"]
    assert sample.keys == Sample.of(text, subjects=["Best Brew"]).keys
    assert sample.batch().reading().tokens.of_post(0) == ["<subject>", "leaks", ",", "<name>", "is", "great"]


def test_a_label_names_a_row_by_its_id_or_by_the_post_and_the_subject():
    posts = [{"collection": "a", "id": row_id("7", name), "subject": name} for name in ("Orvale", "Tivoka")]
    labels = [Label("", "7", "1", "@orvalehelp"), Label("", posts[1]["id"], "0"), Label("", "7", "1")]
    matches, warnings = match_labels(labels, posts, Scale((0, 1)), InputSettings(subjects=BRANDS))
    assert [(one.post["subject"], one.rank) for one in matches] == [("Orvale", 1), ("Tivoka", 0)]
    assert "1 of the 3 labels fit several posts" in warnings[0]
