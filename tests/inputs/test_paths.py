import json

import pytest
from pydantic import ValidationError

from tollspark.core.errors import InputError
from tollspark.inputs.paths import matches, resolve
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.pipeline.ingest import Destination

CSV = "id,text\n1,fine\n"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def grow(*paths, content=CSV):
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(content)

    return grow


@pytest.mark.parametrize(
    ("argument", "name", "path"),
    [
        ("acme=data/a.csv", "acme", "data/a.csv"),
        ("data/day=2026-01-01", None, "data/day=2026-01-01"),
        ("acme=data/day=2026-01-01", "acme", "data/day=2026-01-01"),
        ("s3a://bucket/day=1", None, "s3a://bucket/day=1"),
        ("007=s3a://bucket/day=1", "007", "s3a://bucket/day=1"),
        ("day=1", None, "day=1"),
        ("day=*", None, "day=*"),
    ],
)
def test_name_and_path_are_told_apart(tree, argument, name, path):
    tree("day=1/a.csv")
    spec = InputSpec.parse(argument)
    assert (spec.name, spec.path) == (name, path)


@pytest.mark.parametrize(
    ("path", "collection", "files"),
    [
        ("data/acme.v2", "acme.v2", 2),
        ("data/acme.v2/", "acme.v2", 2),
        ("data/acme.v2/*.csv", "acme.v2", 2),
        ("data/acme.v2/day-*.csv", "day", 2),
        ("data/acme.v2/day-{1,3}.csv", "day", 1),
        ("data/phone.jsonl.gz", "phone", 1),
        ("data/a[1].csv", "a[1]", 1),
    ],
)
def test_the_path_names_the_collection(tree, path, collection, files):
    tree("data/acme.v2/day-1.csv", "data/acme.v2/day-2.csv", "data/acme.v2/_state.json", "data/acme.v2/~$lock.xlsx")
    tree("data/phone.jsonl.gz", "data/a[1].csv")
    (found,) = resolve([InputSpec.parse(path)])
    assert (found.collection, len(found.files)) == (collection, files)


@pytest.mark.parametrize("path", ["missing.csv", "data/*.json", "empty"])
def test_a_path_without_files_is_refused(tree, path):
    tree("data/a.csv", "empty/_SUCCESS")
    with pytest.raises(InputError, match=path.replace("*", r"\*")):
        resolve([InputSpec.parse(path)])


def test_name_beats_column_beats_path(tree, load):
    tree("brands.csv", content="collection,text\n007,a\n,b\n")
    assert load("brands.csv").pick("collection") == [("007",), ("brands",)]
    assert load("all=brands.csv").collections == {"all": 2}


def test_partition_folders_are_columns(tree, load):
    tree("lake/collection=007/lang=en/day=1/a.csv", "lake/collection=a%2Fb/lang=de/day=2/a.csv")
    found = load("lake", keep_columns=["day"])
    assert found.pick("collection", "lang", "kept_0") == [("007", "en", "1"), ("a/b", "de", "2")]
    assert load("lake", columns={"collection": "day"}).collections == {"1": 1, "2": 1}


def test_matching():
    assert matches("anything", [])
    assert matches("US Airways", ["{United,US *}"])
    assert matches("a[1]", ["a[1]"])
    assert not matches("united", ["{United,US *}", "x"])


def test_an_inputs_options_override_the_defaults():
    settings = InputSettings(columns={"text": "body", "id": "key"}, time_zone="Asia/Tokyo", header=True)
    options = settings.options_for(InputSpec(path="a", columns={"id": 2}, header=False))
    assert (options.columns.text, options.columns.id, options.time_zone, options.header) == (
        "body",
        2,
        "Asia/Tokyo",
        False,
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"keep_columns": ["Score"]},
        {"keep_columns": ["text"]},
        {"time_zone": "Mars/Base"},
        {"encoding": "klingon"},
        {"delimiter": "::"},
        {"scale": ["one"]},
        {"since": "yesterday"},
        {"since": "2026-02-01", "until": "2026-01-01"},
    ],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        InputSettings(**bad)


@pytest.mark.parametrize(
    ("path", "output", "message"),
    [
        ("data", "data/out", "overlaps"),
        ("data/*", "data/out", "overlaps"),
        ("data/a.csv", "data", "overlaps"),
        ("data/a.csv", "mine", "did not write"),
        ("data/a.csv", "mine/posts/notes.txt", "is a file"),
    ],
)
def test_ingest_keeps_away_from_other_data(tree, tmp_path, path, output, message):
    tree("data/a.csv", "mine/posts/notes.txt")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=message), Destination(output, resolve([InputSpec.parse(path)])):
        pass
    assert set(tmp_path.rglob("*")) == before


def test_a_failed_ingest_leaves_nothing(tree, tmp_path):
    tree("a.csv")
    with pytest.raises(KeyError), Destination("out", resolve([InputSpec.parse("a.csv")])):
        raise KeyError
    assert not (tmp_path / "out").exists()


def test_a_newer_ingest_folder_is_refused(tree):
    tree("out/posts/part-0.csv")
    tree("out/_manifest.json", content=json.dumps({"kind": "tollspark ingest", "format_version": 2}))
    for path in ("out", "out/posts"):
        with pytest.raises(InputError, match="Upgrade"):
            resolve([InputSpec.parse(path)])
