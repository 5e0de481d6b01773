import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tollspark.core.errors import InputError
from tollspark.inputs.formats import json as documents

X_TIME, MICROS = "Mon Mar 02 08:15:00 +0000 2020", 1583136900_000000
texts = st.text(st.sampled_from('ab {}[],"\n\\\u2028é😀'), min_size=1, max_size=20).filter(str.strip)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@settings(max_examples=60)
@given(st.lists(texts, min_size=1, max_size=8), st.sampled_from([None, 1]), st.booleans(), st.integers(20, 200))
def test_lines_arrays_and_pieces_give_the_same_posts(load, save, bodies, indent, ascii_only, size):
    records = [{"id": 2**62 + number, "text": text} for number, text in enumerate(bodies)]
    expected = [(str(record["id"]), record["text"]) for record in records]
    each = "\n".join(json.dumps(record, ensure_ascii=ascii_only, indent=indent) for record in records)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_CHUNK", size)
        for content in (each, json.dumps(records, ensure_ascii=ascii_only, indent=indent)):
            assert load(save(content), piece_size=size).pick("id", "text") == expected


def test_v2_pages_give_full_texts(load, save):
    page = {
        "data": [
            {"id": "1", "text": "cut…", "note_tweet": {"text": "long &amp;amp; whole"}, "lang": "en"},
            {"id": "2", "text": "RT @a: cu…", "referenced_tweets": [{"type": "retweeted", "id": "8"}]},
            {"id": "3", "text": "my take", "referenced_tweets": [{"type": "quoted", "id": "8"}]},
            {"id": "4", "text": "tpyo", "edit_history_tweet_ids": ["4", "9"]},
        ],
        "includes": {
            "tweets": [{"id": "8", "text": "cut…", "note_tweet": {"text": "original"}}, {"id": "9", "text": "typo"}]
        },
    }
    renamed = (
        json.dumps(page).replace("note_tweet", "note_post").replace("tweets", "posts").replace("_tweet_", "_post_")
    )
    for content in (lines(page, {"meta": {"result_count": 0}}), json.dumps(page, indent=2), renamed):
        assert load(save(content)).pick("id", "source_id", "text", "is_repost") == [
            ("1", "1", "long &amp; whole", False),
            ("2", "2", "original", True),
            ("3", "3", "my take", False),
            ("9", "4", "typo", False),
        ]


def test_collected_pages_carry_collection_and_labels(load, save):
    ours = {"format_version": 1, "collection": "acme", "labels": {"1": "positive", "2": "negative"}}
    path = save(lines({"data": [{"id": "1", "text": "a"}, {"id": "2", "text": "b"}], "tollspark": ours}), "a/1.jsonl")
    path.with_name("2.jsonl").write_text(lines({"meta": {"result_count": 0}, "tollspark": ours}))
    found = load(path.parent, role="sources")
    assert found.pick("collection", "label") == [("acme", "positive"), ("acme", "negative")]
    with path.open("a") as more:
        more.write(lines({"data": [], "tollspark": {"format_version": 2}}))
    with pytest.raises(InputError, match=r"1\.jsonl has format version 2"):
        load(path)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"data": {"id": "1", "text": "streamed", "created_at": "2020-03-02T08:15:00.000Z"}}, ("1", "streamed", False)),
        (
            {
                "id": 1.2e18,
                "id_str": "12",
                "text": "cut…",
                "extended_tweet": {"full_text": "all"},
                "created_at": X_TIME,
            },
            ("12", "all", False),
        ),
        (
            {"id_str": "1", "full_text": "RT @a: c…", "retweeted_status": {"full_text": "all"}, "created_at": X_TIME},
            ("1", "all", True),
        ),
        ({"statuses": [{"id_str": "1", "text": "found", "created_at": X_TIME}]}, ("1", "found", False)),
        (
            {
                "id": 2**62 + 1,
                "rawContent": "RT @a: c…",
                "retweetedTweet": {"rawContent": "all"},
                "date": "2020-03-02T09:15:00+01:00",
            },
            (str(2**62 + 1), "all", True),
        ),
        (
            {
                "feed": [
                    {
                        "post": {
                            "uri": "at://x",
                            "record": {"text": "sky", "createdAt": "2020-03-02T08:15:00.000000001Z"},
                        }
                    }
                ]
            },
            ("at://x", "sky", False),
        ),
        (
            {
                "did": "d",
                "time_us": MICROS,
                "commit": {"collection": "app.bsky.feed.post", "rkey": "r", "record": {"text": "jet"}},
            },
            ("at://d/app.bsky.feed.post/r", "jet", False),
        ),
        (
            {
                "id": "1",
                "uri": "https://m.example/1",
                "content": "",
                "created_at": "2020-03-02T08:15:00Z",
                "reblog": {
                    "spoiler_text": "food",
                    "content": "<p>a &lt;b&gt;<br />c</p><p><a href='x'>#<span>d</span></a></p>",
                },
            },
            ("https://m.example/1", "food\n\na <b>\nc\n\n#d", True),
        ),
    ],
)
def test_platforms(load, save, record, expected):
    assert load(save(lines(record))).pick("id", "text", "is_repost", "created_at") == [(*expected, MICROS)]


def test_events_that_are_no_posts_are_counted(load, save):
    like = {"did": "d", "time_us": 1, "commit": {"collection": "app.bsky.feed.like", "record": {"subject": "s"}}}
    found = load(save(lines({"id_str": "1", "text": "a"}, like, {"delete": {"status": {}}})))
    assert (found.counts.read, found.counts.reasons) == (3, {"filtered": {"not_a_post": 2}})


def test_an_account_archive_is_read_with_its_long_posts(load, save):
    tweet = {"tweet": {"id_str": "1", "full_text": "A long story… https://t.co/x", "created_at": X_TIME}}
    note = {"noteTweet": {"createdAt": "2020-03-02T08:15:00.000Z", "core": {"text": "A long story, told in full"}}}
    path = save(f"window.YTD.tweets.part0 = {json.dumps([tweet], indent=2)}", "me/data/tweets.js")
    path.with_name("note-tweet.js").write_text(f"window.YTD.note_tweet.part0 = {json.dumps([note])}")
    path.with_name("account.js").write_text('window.YTD.account.part0 = [{"account": {}}]')
    assert load(path.parent.parent).pick("collection", "text") == [("me", "A long story, told in full")]


@pytest.mark.parametrize("orient", ["records", "columns", "split", "table"])
def test_what_pandas_writes(load, save, orient):
    content = pd.DataFrame({"id": ["a", "b"], "text": ["one", "two"]}).to_json(orient=orient)
    assert load(save(content)).pick("id", "text") == [("a", "one"), ("b", "two")]


def test_a_mapping_reaches_into_records(load, save):
    path = save(lines({"key": 1, "post": {"body": "deep"}, "user": {"name": "ann"}}))
    found = load(path, columns={"id": "key", "text": "post.body"}, keep_columns=["user.name"])
    assert found.pick("id", "text", "kept_0") == [("1", "deep", "ann")]


def test_a_record_without_a_label_borrows_none(load, save):
    assert load(save(lines({"text": "a", "label": 1, "score": 9}, {"text": "b", "score": 9}))).pick("label") == [
        ("1",),
        (None,),
    ]


@pytest.mark.parametrize("piece_size", [1 << 20, 64])
def test_bad_lines_are_repaired_or_rejected(load, save, piece_size):
    content = b'\xef\xbb\xbf{"text": "half \\ud83d"}\n{"text": "cut of\n\n'
    content += b'{"text": "caf\xe9"}\n{"text": " "}\n7\n{"text": "ok"}'
    found = load(save(content), piece_size=piece_size, encoding="utf-8")
    assert found.texts == ["half \ufffd", "caf\ufffd", "ok"]
    assert found.counts.reasons == {"rejected": {"empty_text": 1, "invalid_json": 1, "not_an_object": 1}}
    assert (2, "invalid_json", '{"text": "cut of') in found.rejects
    assert found.counts.repairs == {"bad_bytes": 1, "lone_surrogate": 1, "missing_id": 3}


def test_a_broken_element_costs_only_itself(load, save):
    content = json.dumps([{"id": n, "text": f"post {n}"} for n in range(4)], indent=1)
    found = load(save(content.replace('"post 1"', "oops")[:-12]))
    assert found.texts == ["post 0", "post 2"]
    assert [reject[:2] for reject in found.rejects] == [(2, "invalid_json"), (4, "invalid_json")]


@pytest.mark.parametrize(
    "content", ['{"name": "settings"}', '[{"id": 1, "name": "Ann", "description": "Likes tea and long walks"}]']
)
def test_json_without_posts_is_refused_by_name(load, save, content):
    with pytest.raises(InputError, match=r"posts\.dat"):
        load(save(content))
