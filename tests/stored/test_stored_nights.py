"""A folder in which the second release lost and doubled posts goes on, and is put right."""

import shutil
from pathlib import Path

import pytest

from tests.pipeline.feed import Feed, holders, real_id, text_of
from tests.pipeline.team import QUICK, Team, summary
from tests.sample_run import tollspark
from tests.stored.nights import exports
from tollspark.store.labels import StoredLabels


@pytest.fixture
def team(tmp_path):
    team = Team(tmp_path / "team")
    shutil.copytree(Path(__file__).parent / "v2/nights", team.out)
    return team


def test_its_posts_labels_purges_and_models_all_go_on(spark, team):
    feed = Feed(team.folder, None)
    before = {row["text"]: row["id"] for row in feed.latest.rows("scores") if row["collection"] == "nameless"}
    feed.prune()
    exports(feed, 0)
    arguments = ["--sources", team.folder / "sources.csv", *exports(feed, 2), "--output", team.out, *QUICK]
    result = tollspark("run", *arguments)
    assert result.code == 0, result.err

    numbers = [*range(30), *range(101, 105), *range(106, 110), *range(200, 210)]
    assert (feed.texts(), feed.counts()) == (sorted([text_of(100, 1), *map(text_of, numbers)]), (49, 49))
    assert before.items() <= {row["text"]: row["id"] for row in feed.latest.rows("scores")}.items()
    assert holders(team.out, text_of(105)) == []
    assert {(row["model_status"], row["n_given_labels"]) for row in summary(feed.latest).values()} == {
        ("kept", 0),
        ("kept", 2),
    }
    labels = [(row["text"], row["label"], row["scale"]) for row in StoredLabels(team.output).current()]
    assert sorted(labels) == sorted([(text_of(1), "0", ["0", "1"]), (text_of(2), "1", ["0", "1"])])


def test_a_purge_by_the_id_that_it_shows_takes_every_version_and_no_other_row(team):
    feed = Feed(team.folder, None)
    (shown,) = (row["id"] for row in feed.latest.rows("scores") if row["text"] == text_of(100, 1))
    assert shown.startswith(f"{real_id(100)}~")
    feed.purge("--id", shown)
    assert holders(team.out, text_of(100)) == holders(team.out, text_of(100, 1)) == []

    assert f"--run {feed.latest.id}" in feed.purge("--id", 2, code=2).err
    feed.purge("--id", 2, "--run", feed.latest.id)
    assert holders(team.out, text_of(1)) and not holders(team.out, text_of(11))
