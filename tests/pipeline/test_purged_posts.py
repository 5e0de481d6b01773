"""Purged posts stay out of everything that later nights write."""

import json

import pytest

from tests.pipeline.feed import holders, numbered, post, real_id, text_of
from tests.synthetic import word
from tollspark.spark import pieces

SECRET = word("secret")
LONG = f"{SECRET} " + " ".join(word("long", n) for n in range(20))


@pytest.mark.parametrize("is_large", [False, True])
def test_purged_posts_their_retweets_and_their_rejects_never_return(feed, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(pieces, "MIN_BYTES", 1)
    retweets = [post(1, text=f"RT @ann: {LONG}"), post(2, text=f"RT @ann: {LONG[:125]}…")]
    first = feed.export("acme/1.csv", [post(0, text=LONG), *retweets, *map(post, range(3, 40))])
    first.write_text(first.read_text() + f"{real_id(0)},{SECRET},a,b\n77,RT {LONG},a,b\n78,unrelated,a,b\n")
    feed.night(first.parent)
    feed.purge("--id", real_id(0), "--id", real_id(50), "--id", 4711)
    assert holders(feed.out, SECRET) == []

    feed.export("acme/2.csv", [post(0, text=f"{SECRET} edited"), post(50, text=SECRET), post(51, id=4711, text=SECRET)])
    retweet = {
        "id": real_id(52),
        "text": f"{SECRET} again",
        "referenced_tweets": [{"type": "retweeted", "id": real_id(50)}],
    }
    (first.parent / "3.jsonl").write_text(json.dumps(retweet | {"conversation_id": "1"}))
    feed.night(first.parent)
    assert holders(feed.out, SECRET) == []
    assert (feed.texts(), feed.counts()) == (sorted(map(text_of, range(3, 40))), (37, 37))
    assert [row["raw"] for row in feed.latest.rows("rejects") if row["raw"]] == ["78,unrelated,a,b"]


def test_purging_a_retweet_leaves_the_original_and_equal_posts_of_others(feed):
    texts = ["so good", "RT @ann: so good", "so good"]
    feed.night(path := feed.export("acme.csv", [post(n, text=text) for n, text in enumerate(texts)]))
    feed.purge("--id", real_id(1))
    assert feed.texts() == ["so good"] * 2
    feed.purge("--id", real_id(0))
    feed.night(path)
    assert feed.query("SELECT id FROM tollspark_current") == [(real_id(2),)]


def test_a_short_id_removes_only_the_post_that_is_meant(feed):
    acme = feed.export("acme.csv", [post(n, id=5000 + n) for n in range(3)])
    rival = feed.export("rival.csv", [post(10 + n, id=5000 + n) for n in range(3)])
    feed.night(acme, rival)
    assert "--collection" in feed.purge("--id", 5001, code=2).err
    assert len(feed.texts()) == 6
    feed.purge("--id", 5001, "--collection", "acme")
    feed.night(acme, rival)
    assert feed.texts() == sorted(map(text_of, (0, 2, 10, 11, 12)))


def test_a_row_number_removes_only_the_post_that_is_meant(feed):
    for night in range(2):
        feed.night(feed.export("acme.csv", numbered(map(post, range(3 * night, 3 * night + 3)))))
    ((key,),) = feed.query(f"SELECT post_key FROM tollspark_current WHERE text = '{text_of(1)}'")
    assert f"--id {key}" in feed.purge("--id", 2, code=2).err
    feed.purge("--id", key)
    feed.purge("--id", 3, "--run", feed.latest.id)
    feed.purge("--id", 3, code=2)  # Repeated, it would take the first night's third post.
    feed.night(feed.export("acme.csv", numbered(map(post, (5, 6, 7, 1)))))
    assert (feed.texts(), feed.counts()) == (sorted(map(text_of, (0, 2, 3, 4, 6, 7))), (6, 6))


def test_an_undated_post_stays_out_in_any_row_and_its_like_in_another_collection_stays(feed):
    texts, rival = (
        [{"text": text} for text in ("new", "great", "fine")],
        feed.export("rival.csv", [{"id": 1, "text": "great"}]),
    )
    feed.night(feed.export("acme.csv", numbered(texts[1:])), rival)
    feed.purge("--id", 1, code=2)
    feed.purge("--id", 1, "--collection", "acme")
    feed.night(feed.export("acme.csv", numbered(texts)), rival)
    assert sorted(feed.query("SELECT collection, text FROM tollspark_current")) == [
        ("acme", "fine"),
        ("acme", "new"),
        ("rival", "great"),
    ]
