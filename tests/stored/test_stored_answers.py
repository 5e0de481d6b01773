"""A folder of the third release, with answers, mentions, a filter, own words and a purge, opens whole and goes on."""

import shutil
from pathlib import Path

import duckdb
import pytest

from tests.pipeline.feed import holders
from tests.sample_run import SOURCES, TARGETS, read_csv, tollspark
from tollspark import open_run

V3, PURGED = Path(__file__).parent / "v3", read_csv(TARGETS)[1]
ASKED = []


def answer(texts, question):
    ASKED.extend(texts)
    return [question.labels[len(text) % 3] if question.kind == "sentiment" else None for text in texts]


def night(output, *options):
    result = tollspark(
        "run", "--sources", SOURCES, "--targets", TARGETS, "--config", V3 / "job.toml", "--output", output, *options
    )
    assert result.code == 0, result.err
    return open_run(output)


def rows(run, table, *columns):
    return sorted(map(tuple, map(dict.values, run.table(table, ["id", *columns]).to_pylist())))


@pytest.fixture
def output(tmp_path):
    return shutil.copytree(V3 / "listening", tmp_path / "out")


def test_tonight_asks_nothing_and_repeats_its_scores_and_mentions_without_the_purged_post(spark, output):
    before, after = open_run(output), night(output)
    assert ASKED == [] and set(after.table("summary")["model_status"].to_pylist()) == {"kept"}
    scores = rows(after, "scores", "label", "status", "scored_by")
    assert scores == rows(before, "scores", "label", "status", "scored_by")
    assert {word for row in scores for word in row[2:]} >= {"ok", "off_topic", "words", "llm", "given"}
    assert rows(after, "mentions", "theme", "label") == rows(before, "mentions", "theme", "label") != []
    assert holders(output, PURGED["text"]) == []
    with duckdb.connect() as database:
        database.execute((output / "views/duckdb.sql").read_text())
        assert database.sql("SELECT count(*) FROM tollspark_mentions").fetchall() == [(len(after.table("mentions")),)]
