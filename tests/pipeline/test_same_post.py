"""What makes a post the same post from night to night."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tollspark
from tests.pipeline.feed import START, Feed, numbered, post, real_id, text_of, without
from tests.pipeline.team import scores
from tests.sample_run import write_csv
from tests.store.nights import in_spark
from tollspark.spark import pieces
from tollspark.store.output import Output

ZONE = ["input.time_zone=America/Los_Angeles"]


@pytest.mark.parametrize("dated", [pytest.param(True, marks=pytest.mark.slow), False])
def test_exports_that_each_number_their_rows_hold_different_posts(feed, spark, dated):
    for night in range(2):
        posts = numbered(post(n, date="2026-03-01") for n in range(20 * night, 20 * night + 20))
        feed.night(f"acme={feed.export(f'exports/{night}.csv', posts if dated else without('date', posts))}")
        assert {row["id"]: row["text"] for row in feed.latest.rows("scores")} == {
            str(one["id"]): one["text"] for one in posts
        }
    feed.prune()
    assert feed.counts() == (40, 40)
    feed.night(f"acme={feed.folder / 'exports'}")
    assert feed.counts() == (40, 40)
    assert in_spark(spark, Output(str(feed.out)), "SELECT text FROM tollspark_current") == [
        (one,) for one in feed.texts()
    ]


def test_a_post_that_moves_to_another_row_counts_once_and_equal_rows_stay_apart(feed, monkeypatch):
    monkeypatch.setattr(pieces, "MIN_BYTES", 1)
    twins, other_day = [post(30), post(30)], post(30, date="2026-04-01")
    feed.night(f"acme={feed.export('exports/1.csv', numbered([*twins, *map(post, range(10))]))}")
    feed.night(f"acme={feed.export('exports/2.csv', numbered([other_day, *map(post, range(14, 4, -1)), *twins]))}")
    expected = sorted([*map(text_of, range(15)), *[text_of(30)] * 3])
    assert (feed.texts(), feed.counts()) == (expected, (18, 18))
    feed.night(f"acme={feed.folder / 'exports'}")
    assert (feed.texts(), feed.counts()) == (expected, (18, 18))
    assert len({row["id"] for row in feed.latest.rows("scores")}) == 18


@pytest.mark.parametrize("ids", [real_id, lambda number: 5000 + number])
def test_an_edited_post_counts_once_and_is_purged_whole(feed, ids):
    posts, folder = [post(n, id=ids(n)) for n in range(15)], f"acme={feed.folder / 'exports'}"
    feed.export("exports/old.csv", posts)
    feed.night(folder)
    feed.export("exports/new.csv", [*posts[1:], posts[0] | {"text": text_of(0, 1)}])
    feed.night(folder)
    assert (feed.texts(), feed.counts()) == (sorted([text_of(0, 1), *map(text_of, range(1, 15))]), (15, 15))
    assert {row["id"] for row in feed.latest.rows("scores")} == {str(one["id"]) for one in posts}
    feed.purge("--id", ids(0))
    assert not feed.query(f"SELECT id FROM tollspark_history WHERE text IN ('{text_of(0)}', '{text_of(0, 1)}')")


def test_a_post_that_x_gives_a_new_id_with_each_edit_counts_once(feed):
    for version in range(3):
        ids = list(map(real_id, range(version + 1)))
        record = {"id": ids[-1], "text": text_of(0, version), "edit_history_tweet_ids": ids}
        (feed.folder / "acme.jsonl").write_text(json.dumps(record))
        feed.night(feed.folder / "acme.jsonl")
    assert (feed.texts(), feed.counts()) == ([text_of(0, 2)], (1, 1))


@pytest.mark.parametrize("shape", [list, numbered, lambda posts: without("id", posts)])
def test_naming_the_time_zone_moves_posts_and_adds_none(feed, shape):
    """The second export lacks the first day's early posts, and all its own move on to the next day."""
    feed.night(f"acme={feed.export('1.csv', shape([post(n) for n in range(12)]))}")
    feed.night(f"acme={feed.export('2.csv', shape([post(n) for n in (4, 5, 10, 11)]))}", settings=ZONE)
    days = feed.query("SELECT day(day), sum(n_posts) FROM tollspark_trends GROUP BY ALL ORDER BY 1")
    assert (days, feed.counts()) == ([(1, 4), (2, 6), (3, 2)], (12, 12))


def test_short_ids_that_each_export_gives_out_anew_lose_no_post(feed):
    first, second = (
        feed.export(f"in/{start}.csv", [post(start + n, id=f"r{n}", date="") for n in range(30)]) for start in (0, 30)
    )
    feed.night(f"acme={first}")
    assert "input.columns.id" in feed.night(f"acme={second}", code=2).err
    feed.night(f"acme={first.parent}")
    assert feed.counts() == (60, 60)


def test_a_dataframes_index_is_a_row_number_too(team, tmp_path):
    config = {"transfer": {"validate_on_sources": False}, "selection": {"n_sources": 2}, "output": {"report": False}}
    posts = pd.DataFrame(
        {"text": [text_of(n) for n in range(5)], "collection": "kettle", "created_at": START}
    ).rename_axis("id")
    run = tollspark.run(team.folder / "sources.csv", posts, team.out, config=config)
    assert sorted(run.table("scores")["id"].to_pylist()) == list("01234")
    assert sum(run.history("shares")["n_posts"].to_pylist()) == 75


def test_a_quiet_night_with_ids_of_its_own_replaces_no_post(feed):
    first, second = (
        feed.export(f"{start}.csv", [post(start + n, id=f"response_{n:04}") for n in range(size)])
        for start, size in ((0, 12), (50, 3))
    )
    feed.night(f"acme={first}")
    assert "input.columns.id" in feed.night(f"acme={second}", code=2).err


def test_an_edit_replaces_the_rows_of_all_subjects(feed):
    for text in "Acme is good but Tram is bad", "Acme is very good":
        feed.night(feed.export("acme.csv", [post(0, text=text)]), settings=["input.subjects=Acme,Tram"])
    assert (feed.texts(), feed.counts()) == ([text], (1, 1))


def test_labels_purges_and_history_find_posts_that_are_now_read_better(team):
    """Naming Windows-1252 gives the reading of the second release."""
    texts = [f"{text_of(n)} żałuję, świetna obsługa, dziękuję" for n in range(40)]
    lines = ["text;date", *(f"{text};{post(n)['date']}" for n, text in enumerate(texts))]
    (path := team.folder / "acme.csv").write_bytes("\n".join(lines).encode("cp1250"))
    feed, misread = Feed(team.folder, None), ["--targets", path, "--set", "input.encoding=cp1252"]
    ids = {row["text"].split()[1]: row["id"] for row in scores(team.run(*misread, targets=[])).values()}
    labelled, purged = (ids[text.split()[1]] for text in texts[:2])
    team.run(*misread, "--labels", write_csv(team.folder / "l.csv", [{"id": labelled, "label": 1}]), targets=[])
    feed.purge("--id", purged)
    (stored,) = (team.out / "stored_labels").glob("*.parquet")
    old = pq.read_table(stored)
    pq.write_table(pa.Table.from_pylist([row | {"format_version": 2} for row in old.to_pylist()], old.schema), stored)

    rows = scores(team.run("--targets", path, targets=[])).values()
    assert [row["text"] for row in rows if row["scored_by"] == "given"] == texts[:1]
    current = team.query("SELECT text FROM tollspark_current WHERE collection = 'acme'")
    assert sorted(text for (text,) in current) == sorted([texts[0], *texts[2:]])
