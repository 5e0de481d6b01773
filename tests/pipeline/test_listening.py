"""Mentions, off-topic posts, own words, reach and ratings, in one folder and through every way out of it."""

import itertools
import re
import tomllib
from pathlib import Path

import duckdb
import pytest

from tests.llm.server import serving
from tests.pipeline.feed import holders
from tests.report.test_page import Page
from tests.sample_run import read_csv, tollspark, write_csv
from tollspark import open_run
from tollspark.store.output import find_run

CONFIG = """
[input]
columns = { reach = "views" }
[themes]
count = 0
keywords = { crew = ["crew"], baggage = ["bag"], service = ["crew", "desk"] }
[lexicon]
words = { vorpal = "positive", "total gromble" = "negative", awful = "neutral" }
targets = { acme = { vorpal = "negative" } }
"""
CITIES = ["Oslo", "Rome", "Lima", "Cairo", "Paris", "Delhi", "Quito", "Perth", "Tokyo", "Cork"]
FORMS = [
    ("Wonderful crew to {}, but they lost my bag and it was terrible", 2),
    ("I love the lovely crew on the way to {}", 5),
    ("The friendly crew to {} was great", 1),
    ("Win free crypto coins now, click for {} airdrop", 3),
]
OWN = [
    "the seats are vorpal",
    "the seats are not vorpal",
    "boarding was a total gromble",
    "we land at Awful Bay at noon",
]
POSTS = [
    {"text": form.format(f"{city} {day}"), "stars": stars, "created_at": f"2026-03-0{day}", "views": "1,000"}
    for day, city, (form, stars) in itertools.product((1, 2, 3), CITIES, FORMS)
]
POSTS += [{"text": text, "stars": 3, "created_at": "2026-03-01", "views": ""} for text in OWN]
POSTS += [{"text": "Horrible rude crew, never again", "stars": 1, "created_at": "2026-03-03", "views": "2.5M"}]
POSTS = [
    post | {"id": f"post-number-{number:03}x", "URL": f"https://example.com/{number}", "user": f"=user{number}"}
    for number, post in enumerate(POSTS)
]
SPAM, VIRAL = {post["id"] for post in POSTS if "crypto" in post["text"]}, POSTS[-1]["id"]


def night(folder, *options):
    targets = [word for name in ("acme", "rival") for word in ("--targets", f"{name}={folder}/posts.csv")]
    result = tollspark("run", *targets, "--output", folder / "out", "--config", folder / "job.toml", *options)
    assert result.code == 0, result.err
    return find_run(str(folder / "out"))


def rows(run, table, collection="acme", **values):
    wanted = {"collection": collection} | values
    return [row for row in run.rows(table) if wanted.items() <= row.items()]


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("listening")
    (folder / "job.toml").write_text(CONFIG)
    write_csv(folder / "posts.csv", POSTS)
    spam = [{"collection": "acme", "id": one, "label": "Irrelevant"} for one in sorted(SPAM)[:15]]
    good = [{"collection": "acme", "id": post["id"], "label": "positive"} for post in POSTS[1:60:4]]
    good += [{"collection": "acme", "id": post["id"], "label": "negative"} for post in POSTS[4:60:4]]
    night(folder, "--labels", write_csv(folder / "labels.csv", spam + good))
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return find_run(str(folder / "out"))


def test_each_mention_has_its_own_label(run):
    first = {row["theme"]: row["label"] for row in rows(run, "mentions", id=POSTS[0]["id"])}
    assert first == {"crew": "positive", "service": "positive", "baggage": "negative"}
    for theme, n_mentions, sign in ("crew", 91, 1), ("baggage", 30, -1):
        shares = rows(run, "theme_shares", theme=theme)
        assert sum(row["n_posts"] for row in shares) == n_mentions == len(rows(run, "mentions", theme=theme))
        assert sign * shares[0]["net_sentiment"] > 0.3
    days = rows(run, "theme_trends", theme="baggage", label="negative")
    assert [row["n_posts"] for row in days] == [10] * 3 and all(row["low"] < row["share"] for row in days)


def test_the_report_compares_the_themes_and_says_what_is_blamed(run):
    text = Page(run).text
    assert re.search(r"Blamed most for baggage 30 posts.* Praised most for (crew|service)", text)
    assert re.search(r"acme crew \+\d+ service \+\d+ baggage −\d+", text)
    assert "had one post with a reach of 2,500,000" in text and "30 posts about other things" in text


def test_off_topic_posts_keep_their_rows_and_leave_the_shares(run):
    off = rows(run, "scores", status="off_topic")
    assert {row["id"] for row in off} == SPAM and {row["theme"] for row in off} == {None}
    assert sum(row["n_posts"] for row in rows(run, "shares")) == len(POSTS) - 30
    assert [rows(run, "summary", name)[0]["n_off_topic"] for name in ("acme", "rival")] == [30, 0]
    assert run.manifest.models["acme"].n_posts == len(POSTS) - 30
    assert open_run(run.folder).model("acme").predict(["free crypto coins, click"])["status"].to_pylist() == [
        "off_topic"
    ]


def test_own_words_decide_and_are_shown(run):
    labels = {name: [rows(run, "scores", name, text=text)[0]["label"] for text in OWN] for name in ("rival", "acme")}
    assert labels["rival"] == ["positive", "negative", "negative", "neutral"]
    assert labels["acme"][:2] == ["negative", "positive"]
    shown = tollspark("explain", "--run", run.folder, "--collection", "rival", "--text", "A TOTAL gromble").out
    assert "total gromble (your word)" in shown


def test_one_viral_post_shows_as_that(run):
    calm, viral = rows(run, "trends", label="negative")[1:]
    assert (calm["reach"], viral["reach"]) == (30 * 1001, 30 * 1001 + 2_500_001)
    assert calm["top_post_share"] < 0.04 and viral["top_post_share"] > 0.98
    assert viral["weighted_low"] < calm["weighted_share"] < viral["weighted_share"] < calm["weighted_share"] + 0.25
    assert rows(run, "theme_shares", theme="crew", label="negative")[0]["example_ids"][0] == VIRAL


def test_stars_are_compared_with_the_text(run):
    ratings = {row["input_label"]: row for row in rows(run, "ratings", "rival")}
    assert (ratings["5"]["agreeing"], round(ratings["1"]["clashing"] * 31)) == (1, 30)
    assert "labels.from_targets=true" in " ".join(run.manifest.warnings)


def test_one_command_lists_the_complaints_to_act_on(run, tmp_path):
    def listed(*options):
        result = tollspark("export", "--run", run.folder, "--output", tmp_path / "list.csv", *options)
        return read_csv(tmp_path / "list.csv") if result.code == 0 else result.err

    wishes = ["--collection", "rival", "--label", "negative", "--min-confidence", 0.5, "--since", "2026-03-03"]
    assert [row["id"] for row in listed(*wishes, "--theme", "crew")] == [VIRAL]
    first, *others = listed(*wishes, "--theme", "baggage", "--theme", "crew")
    assert (first["link"], first["author_name"], len(others)) == ("https://example.com/124", "'=user124", 10)
    assert {row["id"] for row in listed("--min-reach", 2000)} == {VIRAL}
    assert len(listed("--until", "2026-03-01", "--collection", "acme")) == 34
    assert {"The friendly crew to Oslo 1 was great"} < {row["text"] for row in listed("--clashing")}
    assert "Choose from: 'baggage'" in listed("--theme", "bags")


def test_export_views_score_and_purge_cover_mentions(folder, run, spark, tmp_path):
    def mentions(of):
        return sorted((row["collection"], row["id"], row["theme"], row["label"]) for row in of.rows("mentions"))

    assert tollspark("export", "--run", run.folder, "--output", tmp_path / "all.csv").code == 0
    labels = {row["id"]: row["theme_labels"] for row in read_csv(tmp_path / "all.csv")}
    assert labels[POSTS[0]["id"]] == "crew: positive; baggage: negative; service: positive"
    query, views = "SELECT collection, id, theme, label FROM tollspark_mentions", folder / "out/views"
    assert sorted(duckdb.connect().execute((views / "duckdb.sql").read_text()).execute(query).fetchall()) == mentions(
        run
    )
    for statement in (views / "spark.sql").read_text().split(";")[:-1]:
        spark.sql(statement)
    assert sorted(map(tuple, spark.sql(query).collect())) == mentions(run)

    assert (
        tollspark(
            "score", "--run", run.folder, "--targets", f"acme={folder}/posts.csv", "--output", tmp_path / "s"
        ).code
        == 0
    )
    assert mentions(find_run(str(tmp_path / "s"))) == [one for one in mentions(run) if one[0] == "acme"]
    assert tollspark("purge", "--id", VIRAL, tmp_path / "s").code == 0
    assert mentions(find_run(str(tmp_path / "s"))) == [
        one for one in mentions(run) if one[0] == "acme" and one[1] != VIRAL
    ]
    assert holders(tmp_path / "s/runs", VIRAL) == []

    write_csv(folder / "posts.csv", [*POSTS, POSTS[-2] | {"id": "post-number-999x"}])
    again = night(folder, "--set", "output.copies_in_shares=false", "--set", "output.text=false")
    assert tollspark("export", "--run", again.folder, "--new", "--output", tmp_path / "new.csv").code == 0
    assert [row["id"] for row in read_csv(tmp_path / "new.csv")] == ["post-number-999x"] * 2
    assert holders(Path(again.folder), "user12") == holders(Path(again.folder), "example.com") == []
    assert mentions(again) == mentions(run) and rows(again, "summary")[0]["model_status"] == "kept"
    assert [row["n_posts"] for row in rows(again, "theme_shares")] == [
        row["n_posts"] for row in rows(run, "theme_shares")
    ]


def test_a_language_model_filters_and_names_themes(folder, tmp_path):
    write_csv(tmp_path / "posts.csv", POSTS)
    (tmp_path / "job.toml").write_text('[llm]\nabout = "an airline"\nposts = 80\nmodel = "m"')
    with serving(lambda text: "irrelevant" if "crypto" in text else "positive") as server:
        run = night(tmp_path, "--set", f"llm.url={server.url}")
    assert {row["id"] for row in rows(run, "scores", status="off_topic")} == SPAM
    assert {row["theme"] for row in rows(run, "themes")} >= {"name of theme-0"}
    assert "failed" not in " ".join(run.manifest.warnings)


def test_init_proposes_keywords(folder, tmp_path):
    assert tollspark("init", "--targets", folder / "posts.csv", "--output", tmp_path / "job.toml").code == 0
    keywords = tomllib.loads((tmp_path / "job.toml").read_text())["themes"]["keywords"]
    assert any("crypto" in word or "airdrop" in word or "coins" in word for own in keywords.values() for word in own)
