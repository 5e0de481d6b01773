"""A new table takes one definition, its name in the store's list, and a line for the manual."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from schemas import reference
from schemas.generate import ROOT, generated
from tests.pipeline.team import exit_code, summary
from tollspark.analysis.scored_target import Table
from tollspark.analysis.tables import TABLES
from tollspark.core.schemas import LABEL, SMALL_TABLES, TEXT

BOTH = ("--target-collections", "kettle", "--target-collections", "tram")


def rows(target):
    posts = [post for post in target.sample().to_pylist() if post["id"] in ("3", "4")]
    return [{"id": post["id"], "label": target.scale.values[post["label_rank"]]} for post in posts]


@pytest.fixture
def toy(team, monkeypatch):
    """The team's first run is older than this table."""
    monkeypatch.setitem(reference.ROWS, "toy", "A row for each of two posts")
    TABLES.append(Table("toy", {"id": TEXT, "label": LABEL}, rows))
    SMALL_TABLES.append("toy")
    yield
    TABLES.pop()
    SMALL_TABLES.pop()


def test_the_store_knows_every_table():
    assert [table.name for table in TABLES] == SMALL_TABLES


def labels(rows, collection):
    return {row["id"]: row["label"] for row in rows if row["collection"] == collection and row["id"] in ("3", "4")}


def test_it_is_documented_written_carried_over_exported_purged_and_pruned(team, toy, tmp_path):
    documented = json.loads(generated()[ROOT / "schemas/tables.json"])["tables"]["toy"]
    assert documented == {
        "run_id": "string",
        "collection": "string",
        "id": "string",
        "label": "string, int64 or double",
    }

    (part,) = team.first.parts("summary")
    pq.write_table(pq.read_table(part).drop_columns("top_similarity"), part)
    team.target("tram").unlink()
    second = team.run(*BOTH, "--set", "output.report=true", code=3)
    assert {row["collection"] for row in second.rows("diagnostics/examples")} == {"kettle", "tram"}
    expected = labels(second.rows("scores"), "kettle")
    assert (labels(second.rows("toy"), "kettle"), len(second.rows("toy"))) == (expected, 2)
    assert (summary(second)["tram"]["status"], summary(second)["tram"]["top_similarity"]) == ("stale", None)

    team.write_target("tram")
    team.target("kettle").unlink()
    third = team.run(*BOTH, code=3)
    assert labels(third.rows("toy"), "kettle") == expected
    assert [row["run_id"] for row in third.rows("toy")] == [third.id] * 4

    assert exit_code("purge", "--id", "3", "--collection", "kettle", "--collection", "tram", team.out) == 0
    assert exit_code("export", "--run", third.folder, "--table", "toy", "--output", tmp_path / "toy.csv") == 0
    exported = csv.DictReader((tmp_path / "toy.csv").read_text("utf-8-sig").splitlines())
    assert [(row["collection"], row["id"]) for row in exported] == [("kettle", "4"), ("tram", "4")]

    team.output.remove(second.id)
    assert not Path(second.folder).exists()
