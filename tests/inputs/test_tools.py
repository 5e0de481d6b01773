"""Each tool's export, in a small invented example."""

import json

import pytest

from tollspark.core.errors import InputError

AT, SECONDS, X_TIME = "2026-03-04T18:25:00Z", 1772648700, "Wed Mar 04 18:25:00 +0000 2026"
TIME = SECONDS * 1_000_000
WHOLE = "boils fast, and then it leaks"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def comment(key, **snippet):
    return {"kind": "youtube#comment", "id": key, "snippet": snippet | {"publishedAt": AT}}


def annotation(*choices, **more):
    return {"result": [{"value": {"choices": [choice]}} for choice in choices]} | more


def web_post(key, text, **legacy):
    return {"rest_id": key, "legacy": {"full_text": text, "created_at": X_TIME} | legacy}


EXAMPLES = {
    "Talkwalker": (
        "url,indexed,published,title,content,sentiment\nu,x,04/03/26 18:25:00,t,fine,5\nv,x,,only a title,,0\n",
        [(None, "fine", TIME, "5"), (None, "only a title", None, "0")],
    ),
    "Meltwater": (
        'Date,Time,Document ID,Opening Text,Hit Sentence\n2026-03-04,6:25 PM,"""d1""",fi...,fine\n,,d2,,\n',
        [("d1", "fine", TIME, None)],
    ),
    "Sprinklr": (f"UniversalMessageId,Message,CreatedTime\nX_7_1,fine,{AT}\n", [("X_7_1", "fine", TIME, None)]),
    "Brandwatch": (
        f"Report:,Mentions\n\nQuery Id,Date,Snippet,Full Text,Resource Id\n9,{AT},fi,fine,r1\n9,,short,,r2\n",
        [("r1", "fine", TIME, None), ("r2", "short", None, None)],
    ),
    "Reddit submissions": (
        lines(
            {"id": "a", "title": "Kettle", "selftext": "a <br/> b", "score": 3, "created_utc": SECONDS, "comments": []},
            {"id": "b", "title": "Toaster", "selftext": "[removed]", "score": 1},
            {"id": "c", "body": "[deleted]", "subreddit": "tea", "score": 1},
            {"kind": "Listing", "data": {"children": [{"kind": "t1", "data": {"id": "d", "body": "same", "ups": 2}}]}},
        ),
        [("a", "Kettle\n\na <br/> b", TIME, None), ("b", "Toaster", None, None), ("d", "same", None, None)],
    ),
    "Reddit comments": (
        "post_id,title,comment_id,comment_body,subreddit,score\np,Kettle,c,fine,tea,4\n",
        [("c", "fine", None, None)],
    ),
    "YouTube API": (
        lines({"items": [{
            "id": "t", "snippet": {"topLevelComment": comment("t", textOriginal="a <br/> b", textDisplay="-")},
            "replies": {"comments": [comment("t.1", textDisplay="it&#39;s <b>so</b>")]},
        }]}),
        [("t", "a <br/> b", TIME, None), ("t.1", "it's so", TIME, None)],
    ),
    "YouTube comments": (f"published_at,like_count,text\n{AT},0,<b>so</b> good\n", [(None, "so good", TIME, None)]),
    "youtube-comment-downloader": (
        lines({"cid": "c", "text": "fine", "time": "2 days ago", "votes": "1", "time_parsed": SECONDS + 0.0}),
        [("c", "fine", TIME, None)],
    ),
    "Telegram": (
        json.dumps({"chats": {"list": [{"type": "group", "messages": [
            {"id": 1, "type": "service", "date": AT, "actor": "a", "text": ""},
            {"id": 2, "type": "message", "date": AT, "from": "a", "photo": "p.jpg", "text": ""},
            {"id": 3, "type": "message", "date": "2026-03-04T21:25:00", "date_unixtime": str(SECONDS), "from": "a",
             "text": ["so ", {"type": "bold", "text": "good"}]},
        ]}]}}, indent=1),
        [("3", "so good", TIME, None)],
    ),
    "Google Play": (f"content,score,at,replyContent\nfine,4,{AT},Thank you so much\n", [(None, "fine", TIME, "4")]),
    "Play Console": (
        f"Review Submit Millis Since Epoch,Star Rating,Review Text\n{SECONDS}000,4,fine\n{SECONDS}000,5,\n",
        [(None, "fine", TIME, "4")],
    ),
    "App Store": (f"date,review,rating,isEdited\n{AT},fine,4,False\n", [(None, "fine", TIME, "4")]),
    "App Store feed": (
        lines({"feed": {"updated": {"label": AT}, "entry": {
            key: {"label": one} for key, one in {"id": "7", "content": "fine", "im:rating": "4", "updated": AT}.items()
        }}}),
        [("7", "fine", TIME, "4")],
    ),
    "App Store Connect": (
        json.dumps({"links": {}, "data": [
            {"type": "customerReviews", "id": "7", "attributes": {"body": "fine", "rating": 4, "createdDate": AT}},
        ]}),
        [("7", "fine", TIME, "4")],
    ),
    "Reddit comment dump": (f"id,body,score,created_utc\nk,fine,4,{SECONDS}\n", [("k", "fine", TIME, None)]),
    "Amazon reviews": (
        lines({"asin": "B", "rating": 4.0, "title": "t", "text": "a<br />b", "timestamp": SECONDS * 1000}),
        [(None, "a\nb", TIME, "4")],
    ),
    "Trustpilot": (
        f"Review Id,Review Created (UTC),Review Content,Review Stars\nr,{AT},fine,4\n", [("r", "fine", TIME, "4")],
    ),
    "Apify": (
        lines(*(
            {"id": key, "text": text, "fullText": full, "isRetweet": False}
            for key, text, full in (("1", WHOLE, "boils…"), ("2", "boils…", WHOLE))
        )),
        [("1", WHOLE, None, None), ("2", WHOLE, None, None)],
    ),
    "twint": (
        "id,conversation_id,created_at,timezone,tweet\n1,1,2026-03-05 02:25:00 CST,+0800,fine\n"
        "2,2,2026-03-04 23:55:00 India Standard Time,+0530,fine\n",
        [("1", "fine", TIME, None), ("2", "fine", TIME, None)],
    ),
    "academictwitteR": (
        f'tweet_id,text,sourcetweet_type,sourcetweet_text\n1,RT @a: bo…,retweeted,"{WHOLE}"\n2,mine,quoted,theirs\n',
        [("1", WHOLE, None, None), ("2", "mine", None, None)],
    ),
    "Zeeschuimer for X": (
        lines({"id": 1, "source_platform": "twitter.com", "data": web_post(
            "55", "RT @a: bo…", retweeted_status_result={"result": web_post("54", WHOLE)},
        )}),
        [("55", WHOLE, TIME, None)],
    ),
    "Zeeschuimer for TikTok": (
        lines({"id": 1, "source_platform": "tiktok.com", "data": {"id": "55", "desc": "fine", "createTime": SECONDS}}),
        [("55", "fine", TIME, None)],
    ),
    "Jetstream v2": (
        lines(*({"$type": "message", "payload": {
            "$type": "network.bsky.jetstream.subscribeEvents#commit", "did": "d", "time": AT, "rkey": "r",
            "collection": f"app.bsky.feed.{kind}", "record": {"text": "fine"},
        }} for kind in ("like", "post"))),
        [("at://d/app.bsky.feed.post/r", "fine", TIME, None)],
    ),
    "Label Studio": (
        json.dumps([
            {"id": 7, "created_at": AT, "data": {"text": "fine"}, "annotations": annotations}
            for annotations in (
                [annotation("Price", "Positive"), annotation("Negative", was_cancelled=True)],
                [annotation("Positive"), annotation("Negative")],
            )
        ]),
        [("7", "fine", None, "positive"), ("7", "fine", None, None)],
    ),
    "Label Studio table": (
        f"annotation_id,annotator,created_at,id,sentiment,text\n1,1,{AT},7,Positive,fine\n",
        [("7", "fine", None, "positive")],
    ),
    "Prodigy": (
        lines(
            *({"text": answer, "label": "POSITIVE", "answer": answer} for answer in ("accept", "reject", "ignore")),
            {"text": "chosen", "accept": ["NEGATIVE"], "answer": "accept", "_timestamp": SECONDS},
        ),
        [(None, text, None, label) for text, label in (
            ("accept", "positive"), ("reject", None), ("ignore", None), ("chosen", "negative"),
        )],
    ),
    "Argilla": (
        json.dumps([
            {"id": "a", "_server_id": "s", "fields": {"text": "fine"}, "responses": {"mood": [{"value": "positive"}]}},
            {"id": "b", "_server_id": "s", "text": "flat", "label.suggestion": "positive",
             "mood.responses": ["neutral", "negative"], "mood.responses.status": ["discarded", "submitted"]},
        ]),
        [("a", "fine", None, "positive"), ("b", "flat", None, "negative")],
    ),
    "doccano": (
        lines({"id": 1, "data": "fine", "label": ["price", "positive"]}, {"id": 2, "data": "new", "label": []}),
        [("1", "fine", None, "positive"), ("2", "new", None, None)],
    ),
    "Hugging Face": ("text,label,label_text\nfine,1,positive\n", [(None, "fine", None, "positive")]),
    "PhraseBank": ('Mail a@b.example , "now" .@neutral\r\n', [(None, 'Mail a@b.example , "now" .', None, "neutral")]),
}  # fmt: skip


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_export_is_named_and_read_without_settings(load, save, name):
    content, expected = EXAMPLES[name]
    found = load(save(content), max_reject_share=0)
    assert (found.files[0].flavour, found.pick("own_id", "text", "created_at", "label")) == (name, expected)


def test_settings_for_numbers_keep_the_numbers(load, save):
    path = save(EXAMPLES["Hugging Face"][0])
    assert load(path, label_map={"1": "good"}).pick("label") == [("good",)]
    assert load(path, scale=[0, 1]).pick("label") == [("1",)]


def test_parallel_files_are_joined_by_line(load, save):
    path = save('so, "good\n\nbad\rvery\n', "set/val_text.txt")
    path.with_name("mapping.txt").write_text("0\tnegative\n")
    path.with_name("val_labels.txt").write_text("2\n1\n0\n")
    assert load(path.parent, role="sources").pick("text", "label") == [('so, "good', "2"), ("bad\nvery", "0")]
    path.with_name("val_labels.txt").write_text("2\n1\n")
    with pytest.raises(InputError, match="3 lines, and its file of labels has 2"):
        load(path.parent)
