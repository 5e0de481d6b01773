"""What scrapers save of X and TikTok."""

from typing import Any

from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import JSON, Context, Layout, Record, Values, dig, is_addressed

_LONG, _SHORT = "note_tweet.note_tweet_results.result.text", "legacy.full_text"


class Apify(Layout):
    """Apify's scrapers for X. Either `text` or `fullText` may be cut, so the longer is taken."""

    name, signature, html = "Apify", ("text", "fullText", "twitterUrl|isRetweet|conversationId"), False
    fields = {"text": "fullText", "other_text": "text", "original_text": "retweet.text"}

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the whole text, which for a retweet is that of its original."""
        texts = [str(values.pop(field, None) or "") for field in ("text", "other_text")]
        return [values | {"text": values.pop("original_text", None) or max(texts, key=len)}]


class Twint(Layout):
    """twint's tables and lines, whose times are local and come with an offset."""

    name, signature, html = "twint", ("conversation_id", "timezone", "tweet"), False
    fields = {"text": "tweet", "offset": "timezone", "is_repost": "retweet"}


class AcademicTwitter(Layout):
    """The tidy table of academictwitteR."""

    name, signature, html = "academictwitteR", ("sourcetweet_type", "sourcetweet_text"), False
    fields = {"text": "text", "original_text": "sourcetweet_text", "is_repost": "sourcetweet_type"}

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give a retweet its original's whole text. A quote keeps its own."""
        original, retweeted = values.pop("original_text", None), values.get("is_repost") == "retweeted"
        text = original if retweeted and original not in (None, "NA") else values.get("text")
        return [values | {"text": text, "is_repost": retweeted}]


class ZeeschuimerX(Layout):
    """X's posts as its web page receives them, which Zeeschuimer and 4CAT save."""

    name, signature, wrappers = "Zeeschuimer for X", ("rest_id", "legacy"), ("source_platform",)
    formats, textless, html = JSON, True, False
    fields = {
        "text": f"{_LONG}|{_SHORT}", "id": "rest_id", "created_at": "legacy.created_at", "lang": "legacy.lang",
        "is_repost": "legacy.retweeted_status_result.result",
    }  # fmt: skip

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Lift any platform's post out of Zeeschuimer's record, whose own `id` only counts rows."""
        if not isinstance(post := value.get("data"), dict) or is_addressed(plan):
            return None
        return [post["tweet"] if dig(post, "tweet", "legacy") else post]

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give a retweet its original's whole text."""
        original = dig(values.get("is_repost"), "tweet") or values.get("is_repost")
        text = dig(original, *_LONG.split(".")) or dig(original, *_SHORT.split(".")) or values.get("text")
        return [values | {"text": text, "is_repost": bool(original)}]


class ZeeschuimerTikTok(Layout):
    """TikTok's videos, of which the caption is read."""

    name, signature, textless, html = "Zeeschuimer for TikTok", ("desc", "createTime"), True, False
    fields = {"text": "desc", "created_at": "createTime"}
