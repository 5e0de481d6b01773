"""What makes a target the same target from night to night."""

import pytest

from tests.pipeline.feed import post, without
from tests.pipeline.team import summary
from tests.sample_run import tollspark
from tollspark.spark.continuity import undated

POSTS, LATER = ([post(n) for n in numbers] for numbers in (range(20), range(20, 30)))


def renamed(posts, old, new):
    return [{new if name == old else name: value for name, value in one.items()} for one in posts]


@pytest.mark.parametrize(
    "name",
    [
        "acme-2026-03-01", "acme_20260301", "Acme 2026_3_1", "2026-03-01 acme", "acme-2026-03-01T0630Z", "acme (2)",
        "acme_01.03.2026", "acme-1-Mar-2026", "acme March 1, 2026", "acme-2026-W09", "acme-2026-03",
    ],
)  # fmt: skip
def test_a_date_is_no_part_of_a_feeds_name(name):
    assert undated(name) == "acme"


def test_a_products_number_is_no_date():
    assert [undated(name) for name in ("phone14", "golf-2026", "office-365", "kettle-1.2")] == [
        "phone14",
        "golf2026",
        "office365",
        "kettle12",
    ]


def test_dated_files_and_then_their_folder_are_one_target(feed):
    feed.night(feed.export("acme-2026-03-01.csv", POSTS))
    assert "goes on as the target acme-2026-03-01" in feed.night(feed.export("in/acme-2026-03-02.csv", LATER)).err
    feed.export("in/any name.csv", [post(30)])
    feed.night(feed.folder / "in")
    assert (list(summary(feed.latest)), feed.counts()) == (["acme-2026-03-01"], (31, 31))


def test_a_path_that_may_be_an_earlier_target_needs_a_name_and_another_product_does_not(feed):
    feed.night(feed.export("phone14.csv", POSTS))
    for doubtful in feed.export("phone15.csv", LATER), feed.export("latest.csv", POSTS + LATER):
        assert f"phone14={doubtful}" in feed.night(doubtful, code=2).err
    feed.night(feed.export("bicycle.csv", LATER))
    assert list(summary(feed.latest)) == ["bicycle"]


def test_a_target_whose_columns_are_guessed_otherwise_keeps_its_results_until_they_are_named(feed):
    rival = feed.export("rival.csv", LATER)
    feed.night(feed.export("acme.csv", POSTS), rival)
    acme = feed.export("acme.csv", renamed(POSTS, "text", "body"))
    feed.night(acme, rival, code=3)
    own, other = summary(feed.latest).values()
    assert (own["status"], own["n_posts"], other["status"]) == ("stale", 20, "ok")
    assert "'body' would be read as the text" in own["error"]
    for changed, field in (renamed(POSTS, "date", "created_at"), "created_at"), (without("id", POSTS), "id"):
        assert f"input.columns.{field}" in feed.night(feed.export("acme.csv", changed), code=2).err
    feed.night(feed.export("acme.csv", renamed(POSTS, "text", "body")), settings=["input.columns.text=body"])


def test_a_failed_input_of_several_targets_keeps_its_columns_through_pruning(feed):
    own, rival = ([one | {"collection": f"{name}{n % 2}"} for n, one in enumerate(POSTS)] for name in "ab")
    feed.night(feed.export("a/in.csv", own), other := feed.export("b/in.csv", rival))
    for _ in range(2):
        feed.night(feed.export("a/in.csv", renamed(own, "text", "body")), other, code=3)
        feed.prune()


def test_dated_files_that_were_ingested_first_need_a_name(feed):
    for day, code in (1, 0), (2, 2):
        assert (
            tollspark("ingest", feed.export(f"acme-2026-03-0{day}.csv", POSTS), "--output", feed.folder / "clean").code
            == 0
        )
        result = feed.night(feed.folder / "clean", code=code)
    assert "acme-2026-03-01=" in result.err
