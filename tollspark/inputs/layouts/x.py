"""X's posts, as its API, its account archive and the tools around them write them."""

import functools
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from tollspark.core.errors import require_readable
from tollspark.inputs.file_plan import JSON, SHEETS, Context, FilePlan, Layout, Record, Values, dig, list_at
from tollspark.inputs.times import parse_time

PAGE_VERSION = 1
LONG_POSTS_OPENING = "window.YTD.note_tweet"

_PAGE_KEYS = {"data", "meta", "includes", "errors", "tollspark", "__twarc"}
# A live stream's messages about other things than new posts.
_NOTICES = {"delete", "limit", "scrub_geo", "status_withheld", "user_withheld", "disconnect", "warning"}
# Fields that few records have, and whose absence makes the whole search for a full text needless.
_X_EXTRAS = {
    "note_tweet", "note_post", "extended_tweet", "retweeted_status", "retweetedTweet",
    "referenced_tweets", "referenced_posts",
}  # fmt: skip
_X_KEYS = _X_EXTRAS | _NOTICES | {"edit_history_tweet_ids", "edit_history_post_ids", "edit_history", "edit_info"}


class _Post(Layout):
    formats, fixed = JSON, True
    engagement = "public_metrics.like_count|favorite_count|likeCount"

    def posts(self, record: Record, values: Values, context: Context) -> list[Values | str]:
        """Give the post's last version and full text, with the collection and label that `collect` noted."""
        if not record.keys().isdisjoint(_X_KEYS):
            if len(record) == 1 and record.keys() <= _NOTICES:
                return ["not_a_post"]
            _complete(values, record, context)
        if context.plan.long_texts:
            values["text"] = _long_text(context.plan.long_texts, values)
        if ours := context.page.get("tollspark"):
            values["collection"] = dig(ours, "collection")
            labels = (dig(ours, "labels", version) for version in [str(record.get("id")), *_history(record)])
            values["label"] = next((label for label in labels if label is not None), values.get("label"))
        return [values]


class Archive(_Post):
    """An account archive's `tweets.js`."""

    name, signature, wrappers = "X archive", ("id_str", "tweet"), ("tweet",)

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Lift the post out of its `tweet` key, unless the user has said where the text is."""
        lifted = isinstance(value["tweet"], dict) and not isinstance(plan.options.columns.text, str)
        return [value | {"tweet": None} | value["tweet"]] if lifted else None


class ApiV1(_Post):
    """Posts of API v1.1."""

    name, signature = "X API v1.1", ("id_str",)


class Snscrape(_Post):
    """Posts that snscrape saved as JSON."""

    name, signature = "snscrape", ("_type",)

    def matches(self, record: Record, context: Context) -> bool:
        """Go by the class name that snscrape writes into each record."""
        return str(record["_type"]).startswith("snscrape")


class ApiV2Pages(_Post):
    """Responses of API v2, as the API, twarc2 and `tollspark collect` save them."""

    name, signature, wrappers = "X API v2 pages", ("id", "text"), tuple(_PAGE_KEYS)

    def matches(self, record: Record, context: Context) -> bool:
        """Ask for more than a list under `data`, which any tool might write."""
        return _is_page(context.page) and (len(context.page) > 1 or "edit_history_tweet_ids" in record)

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give a page's posts, which may be one or none. Refuse a page that a newer tollspark collected."""
        is_text = not isinstance(value.get(str(plan.options.columns.text), {}), dict | list)
        if is_text or not (_is_page(value) or {"tollspark", "data"} <= value.keys()):
            return None
        if "tollspark" in value:
            require_readable(dig(value, "tollspark", "format_version"), PAGE_VERSION, plan.name)
        return data if isinstance(data := value.get("data") or [], list) else [data]


class ApiV2(_Post):
    """Posts of API v2 outside a page, as twarc2 flattens them."""

    name, signature = "X API v2", ("id", "text")

    def matches(self, record: Record, context: Context) -> bool:
        """Look for a key that only X writes."""
        return "conversation_id" in record or "edit_history_tweet_ids" in record or "__twarc" in record


class Unmarked(_Post):
    """Records with something of X's, from a tool that cannot be told. They give their file no layout name."""

    def matches(self, record: Record, context: Context) -> bool:
        """Take any record that `posts` could add to."""
        return not record.keys().isdisjoint(_X_KEYS) or "tollspark" in context.page or bool(context.plan.long_texts)


class TwarcCsv(Layout):
    """The table that twarc-csv makes of API v2 posts."""

    name, signature, formats, fixed = "twarc-csv", ("referenced_tweets.retweeted.id",), SHEETS, True
    engagement = "public_metrics.impression_count|public_metrics.like_count"

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Restore the line ends, which twarc-csv writes as a backslash and an n."""
        for key in ("text", "long_text"):
            if text := values.get(key):
                values[key] = text.replace("\\n", "\n")
        return [values]


def collected_columns(pages: Sequence[Record]) -> dict[str, str]:
    """Name the fields that `tollspark collect` noted on any of these pages."""
    keys = {"collection": "collection", "label": "labels"}
    return {
        field: f"tollspark.{key}" for field, key in keys.items() if any(dig(one, "tollspark", key) for one in pages)
    }


def long_texts_in(notes: Iterable[Any]) -> dict[int, list[str]]:
    """Give the long posts among the values of an archive's `note-tweet.js`, by the second they were written."""
    found: dict[int, list[str]] = {}
    for note in notes:
        text, time = dig(note, "noteTweet", "core", "text"), dig(note, "noteTweet", "createdAt")
        if isinstance(text, str) and (micros := parse_time(str(time), None, None)):
            found.setdefault(micros // 1_000_000, []).append(text)
    return found


def _is_page(value: Record) -> bool:
    return not _PAGE_KEYS.isdisjoint(value) and value.keys() <= _PAGE_KEYS | {"matching_rules"}


@functools.lru_cache(1)
def _included(context: Context) -> dict[str, Record]:
    originals = list_at(context.page.get("includes"), "tweets", "posts")
    return {str(post.get("id")): post for post in originals if isinstance(post, dict)}


def _own_text(post: Any) -> Any:
    if not isinstance(post, dict):
        return None
    long = dig(post, "note_tweet", "text") or dig(post, "note_post", "text") or dig(post, "extended_tweet", "full_text")
    return long or post.get("full_text") or post.get("text") or post.get("rawContent") or post.get("content")


def _history(post: Record) -> list[str]:
    """The ids of an X post's versions, oldest first."""
    history = post.get("edit_history_tweet_ids") or post.get("edit_history_post_ids")
    history = history or dig(post.get("edit_history"), "edit_tweet_ids")
    history = history or dig(post.get("edit_info"), "initial", "editTweetIds")
    history = history or dig(post.get("edit_info"), "edit", "editControlInitial", "editTweetIds")
    return [str(version) for version in history] if isinstance(history, list) else []


def _retweeted(post: Record, context: Context) -> Any:
    for reference in list_at(post, "referenced_tweets", "referenced_posts"):
        if dig(reference, "type") in ("retweeted", "reposted"):
            return _included(context).get(str(reference.get("id")), reference)
    return post.get("retweeted_status") or post.get("retweetedTweet")


def _complete(values: Values, post: Record, context: Context) -> None:
    """Put in a post's last version and full text."""
    history = _history(post)
    if len(history) > 1:
        if history[-1] != str(values.get("id")) and history[-1] in _included(context):
            post = _included(context)[history[-1]]
            values |= {"source_id": values.get("id"), "id": history[-1], "text": _own_text(post)}
        if str(values.get("id")) != history[0]:
            values |= {"first_id": history[0], "version": str(values.get("id")).zfill(20)}
    if not post.keys().isdisjoint(_X_EXTRAS):
        original, wish = _retweeted(post, context), context.plan.options.columns.text
        values["is_repost"] = (
            dig(original, "id_str") or dig(original, "id") or values.get("is_repost") or bool(original)
        )
        if wish in ("text", "full_text") or wish not in post:
            values["text"] = _own_text(original) or _own_text(post)


def _long_text(long_texts: dict[int, list[str]], values: Values) -> Any:
    """An archive's long posts carry no post id, so they are matched by time and opening words."""
    text = values.get("text")
    try:
        second = int(datetime.strptime(values["created_at"], "%a %b %d %H:%M:%S %z %Y").timestamp())
    except (KeyError, TypeError, ValueError):
        return text
    opening = re.split(r"&|https?://|…", re.sub(r"^(@\w+ )+", "", str(text)))[0][:40]
    near = (long for offset in (0, -1, 1) for long in long_texts.get(second + offset, []))
    return next((long for long in near if opening and opening in long[:400]), text)
