"""The posts of Bluesky, Mastodon, Reddit, Telegram and YouTube."""

import re
from collections.abc import Iterable
from typing import Any

from tollspark.inputs.columns import choose, find, fold
from tollspark.inputs.fields import without_markup
from tollspark.inputs.file_plan import JSON, Context, FilePlan, Layout, Record, Values, dig, list_at
from tollspark.inputs.settings import Columns

_POST = "app.bsky.feed.post"

_BLOCK_ENDS = (
    r"(?<=[^\s>])(?=(?:</\w+>)*(?:<(?:[uo]l|li|blockquote|pre|h\d)\b|</(?:[uo]l|blockquote|pre|h\d)>(?:</\w+>)*<?[^/]))"
)
_MARKS = "subreddit|upvote_ratio|num_comments|comms_num|link_id|ups|created_utc|golds"


def _values(post: Any, uri: Any) -> Values:
    lang = langs[0] if isinstance(langs := dig(post, "langs"), list) and langs else None
    return {"id": uri, "text": dig(post, "text"), "created_at": dig(post, "createdAt"), "lang": lang}


class Jetstream(Layout):
    """Events, of which few are posts."""

    name, signature, formats, fixed = "Jetstream", ("did", "time_us"), JSON, True
    textless = True
    fields = {"text": "commit.record.text", "id": "commit.rkey", "created_at": "commit.record.createdAt"}

    def posts(self, record: Record, values: Values, context: Context) -> list[Values | str]:
        """Give a new or edited post under its URI, and filter likes, deletes and other events."""
        return [_committed(record.get("commit"), record["did"], record["time_us"], values)]


class JetstreamV2(Layout):
    """The frames of Jetstream's second version, or only their payloads."""

    name, signature, wrappers, formats, fixed = "Jetstream v2", ("$type",), ("payload",), JSON, True
    textless = True
    fields = {"text": "record.text", "id": "rkey", "created_at": "record.createdAt"}

    def matches(self, record: Record, context: Context) -> bool:
        """Go by the type that every payload names."""
        return str(record.get("$type")).startswith("network.bsky.jetstream.") or record.get("$type") == "error"

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give a frame's payload."""
        return [value["payload"]] if "$type" in value and isinstance(value["payload"], dict) else None

    def posts(self, record: Record, values: Values, context: Context) -> list[Values | str]:
        """Give a new or edited post under its URI, and filter all other events."""
        return [_committed(record, record.get("did"), record.get("time"), values)]


def _committed(commit: Any, did: Any, time: Any, values: Values) -> Values | str:
    if dig(commit, "collection") != _POST or not (post := dig(commit, "record")):
        return "not_a_post"
    values |= _values(post, f"at://{did}/{_POST}/{dig(commit, 'rkey')}")
    version = str(time).zfill(20) if dig(commit, "operation") == "update" else None
    return values | {"created_at": values["created_at"] or time, "version": version}


class Bluesky(Layout):
    """Posts and feed items of the API, and the records of a repository."""

    name, signature, wrappers, formats, fixed = "Bluesky", ("uri",), ("post",), JSON, True
    textless = True
    fields = {"text": "record.text", "id": "uri", "created_at": "record.createdAt"}

    def matches(self, record: Record, context: Context) -> bool:
        """Look for the post itself, under `record` or `value`."""
        return isinstance(record.get("record") or record.get("value"), dict)

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Merge a feed item with its post, so that the reason for a repost stays beside it."""
        is_post = isinstance(post := value["post"], dict) and "uri" in post and self.matches(post, Context(plan, value))
        return [value | post] if is_post else None

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the post, marked as a repost where that is why it stands in a feed."""
        reposted = str(dig(record, "reason", "$type")).endswith("reasonRepost")
        return [values | _values(record.get("record") or record["value"], record["uri"]) | {"is_repost": reposted}]


class Mastodon(Layout):
    """A status, or a boost of one, as the API gives it."""

    name, signature, formats, fixed, textless = "Mastodon", ("content",), JSON, True, True
    fields = {"text": "content", "id": "uri", "created_at": "created_at"}
    engagement = "favourites_count"

    def matches(self, record: Record, context: Context) -> bool:
        """Look for a key that only a status has, since `content` is a common name."""
        return "spoiler_text" in record or "reblog" in record

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the text without its HTML, after any content warning."""
        boosted = isinstance(record.get("reblog"), dict)
        original = (boosted and record["reblog"]) or record
        parts = (
            str(original.get("spoiler_text") or ""),
            without_markup(re.sub(_BLOCK_ENDS, "<br>", str(original.get("content") or ""))),
        )
        text = "\n\n".join(filter(None, parts))
        values |= {"id": record.get("uri") or record.get("id"), "text": text, "lang": original.get("language")}
        return [values | {"is_repost": boosted, "version": record.get("edited_at")}]


class _Reddit(Layout):
    textless, html = True, False
    engagement = "score|ups"

    def own_columns(self, names: Iterable[str], plan: FilePlan) -> dict[str, str]:
        """Never take `score`, which counts votes, for the label, nor `created`, which is hours off, for the time."""
        time = {"created_at": name} if (name := find(list(names), "created_utc")) else {}
        label = choose([name for name in names if fold(name) != "score"], Columns()).get("label", "")
        return super().own_columns(names, plan) | {"label": label} | time


class RedditSubmissions(_Reddit):
    """Submissions: the title, and then the body."""

    name, wrappers = "Reddit submissions", ("kind",)
    signature = ("title|Post Title", f"selftext|Post Text|{_MARKS}")
    fields = {"title": "title|Post Title", "text": "selftext|Post Text|body|text|title"}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give the submissions and comments of a listing, with all their replies."""
        return _things(value) if value["kind"] in ("Listing", "t1", "t3") and "data" in value else None


class RedditComments(_Reddit):
    """Comments, without the title of the submission that they are about."""

    name = "Reddit comments"
    signature = ("Comment Text|comment_body|comment", f"Comment Level|{_MARKS}")
    fields = {"text": signature[0], "id": "comment_id"}


class RedditDumpedComments(_Reddit):
    """Comments under the API's own names."""

    name, signature, fields = "Reddit comment dump", ("body", f"is_submitter|{_MARKS}"), {"text": "body"}


def _things(thing: Any) -> list[Any]:
    if dig(thing, "kind") == "Listing":
        return [one for child in list_at(thing.get("data"), "children") for one in _things(child)]
    return [thing.get("data"), *_things(dig(thing, "data", "replies"))] if dig(thing, "kind") in ("t1", "t3") else []


class Telegram(Layout):
    """The messages of one chat, or of all of an account's chats."""

    name, formats, wrappers, textless, html = "Telegram", JSON, ("messages", "chats", "left_chats"), True, False
    signature = ("id", "type", "date", "text", "from|from_id|actor|actor_id|date_unixtime")
    fields = {"text": "text", "created_at": "date_unixtime|date"}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give the messages of every chat."""
        chats = [*list_at(value.get("chats"), "list"), *list_at(value.get("left_chats"), "list")] or [value]
        is_export = all("messages" in chat and "type" in chat for chat in chats if isinstance(chat, dict))
        return [message for chat in chats for message in list_at(chat, "messages")] if is_export else None

    def posts(self, record: Record, values: Values, context: Context) -> list[Values | str]:
        """Join the pieces of a formatted text, and filter notices such as who joined."""
        if record.get("type") == "service":
            return ["not_a_post"]
        if isinstance(pieces := values.get("text"), list):
            values["text"] = "".join(one if isinstance(one, str) else str(dig(one, "text") or "") for one in pieces)
        return [values | {"is_repost": bool(record.get("forwarded_from"))}]


class Instagram(Layout):
    """Posts as Instagram's own pages get them, which Zeeschuimer and Instaloader save. The caption is read."""

    name, formats, wrappers, textless, html = "Instagram", JSON, ("instaloader",), True, False
    signature = ("taken_at|taken_at_timestamp", "caption|edge_media_to_caption")
    fields = {"text": "caption|edge_media_to_caption", "created_at": signature[0]}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Lift the post out of Instaloader's file."""
        return [value["node"]] if "node" in value else None

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the caption's text."""
        if isinstance(caption := values.get("text"), dict):
            values["text"] = caption.get("text") or next(
                (dig(one, "node", "text") for one in list_at(caption, "edges")), None
            )
        return [values]


class YouTubeApi(Layout):
    """Comments and comment threads of the Data API, with their replies."""

    name, signature, formats, html = "YouTube API", ("snippet",), JSON, False
    fields = {"text": "snippet.textOriginal", "id": "id", "created_at": "snippet.publishedAt"}
    engagement = "snippet.topLevelComment.snippet.likeCount"

    def matches(self, record: Record, context: Context) -> bool:
        """Pass over videos and channels, which have a snippet too."""
        return any(dig(record, "snippet", key) for key in ("topLevelComment", "textOriginal", "textDisplay"))

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give each comment as it was typed, or else as it is shown, without the HTML."""
        comments = [dig(record, "snippet", "topLevelComment") or record, *list_at(record.get("replies"), "comments")]
        found = []
        for comment in comments:
            shown = without_markup(str(dig(comment, "snippet", "textDisplay") or ""))
            text, time = dig(comment, "snippet", "textOriginal") or shown, dig(comment, "snippet", "publishedAt")
            found.append(values | {"id": dig(comment, "id") or values.get("id"), "text": text, "created_at": time})
        return found


class YouTubeTable(Layout):
    """Tables that people make of the API's comments, whose text is often HTML."""

    name, html = "YouTube comments", True
    _THREAD = "snippet.topLevelComment.snippet."
    _TEXT = f"textOriginal|{_THREAD}textOriginal|textDisplay|{_THREAD}textDisplay|text|comment|comment_text"
    signature = (_TEXT, f"published_at|{_THREAD}publishedAt", f"like_count|video_id|{_THREAD}likeCount")
    fields = {"text": _TEXT, "created_at": signature[1]}


class YouTubeDownloader(Layout):
    """What youtube-comment-downloader saves. Its `time` is in words, such as "2 days ago"."""

    name, signature, html = "youtube-comment-downloader", ("cid", "text", "votes"), False
    fields = {"id": "cid", "created_at": "time_parsed|"}
    engagement = "votes"
