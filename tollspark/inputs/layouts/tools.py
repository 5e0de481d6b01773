"""The exports of listening tools, scrapers and review sites, and the posts that `tollspark ingest` wrote."""

from collections.abc import Sequence
from typing import Any

from tollspark.core.schemas import DETAILS, has_own
from tollspark.inputs.columns import choose
from tollspark.inputs.file_plan import (
    JSON,
    TYPED,
    Context,
    FilePlan,
    Layout,
    Record,
    Values,
    dig,
    is_addressed,
    list_at,
)
from tollspark.inputs.settings import POST_COLUMNS, Columns

_LONG, _SHORT = "note_tweet.note_tweet_results.result.text", "legacy.full_text"


class IngestedPosts(Layout):
    """Posts that are clean already, and keep their ids and texts."""

    name, formats, fixed, cleaned = "tollspark posts", TYPED, True, True
    signature = tuple(name for name in POST_COLUMNS if name not in ("former_id", "post_key"))  # Those came later.

    def columns(self, names: Sequence[str], plan: FilePlan) -> dict[str, str]:
        """Give the table's own columns, since the user's mapping was meant for the files that it came from."""
        subject = "subject" if has_own(names, "subject") else plan.wishes.get("subject")
        own = {name: name for name in ("source_id", "former_id", "post_key", *DETAILS) if has_own(names, name)}
        return choose(names, Columns(text="text", id="id", subject=subject), plan.keep) | own


class Talkwalker(Layout):
    """Exported mentions, which have a URL and no id."""

    name, textless, day_first = "Talkwalker", True, True
    signature = ("url", "published", "content_snippet|indexed|extra_author_attributes.name")
    fields = {"text": "content", "fallback": "content_snippet", "last_resort": "title", "created_at": "published"}


class Meltwater(Layout):
    """Exported mentions. The text is the sentence that matched the search."""

    name, signature, textless = "Meltwater", ("Hit Sentence", "Opening Text|Input Name|Influencer"), True
    fields = {
        "text": "Hit Sentence", "fallback": "Opening Text", "last_resort": "Headline|Title",
        "id": "Document ID|Tweet Id", "label": "Sentiment",
    }  # fmt: skip


class Sprinklr(Layout):
    """Exported messages."""

    name, signature, textless = "Sprinklr", ("UniversalMessageId", "Message"), True
    fields = {"text": "Message", "id": "UniversalMessageId", "created_at": "snCreatedTime|CreatedTime"}


class Brandwatch(Layout):
    """Mentions, exported or from the API."""

    name, signature, textless = "Brandwatch", ("Query Id|Query Name", "Snippet|Full Text"), True
    fields = {"text": "Full Text|Snippet", "fallback": "Snippet", "last_resort": "Title", "id": "Resource Id"}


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
    engagement = "views.count|legacy.favorite_count"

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
    engagement = "stats.playCount"


class GooglePlay(Layout):
    """What google-play-scraper gives."""

    name, signature, textless = "Google Play", ("content", "score", "at"), True
    fields = {"text": "content", "id": "reviewId", "created_at": "at"}
    engagement = "thumbsUpCount"


class PlayConsole(Layout):
    """The monthly review reports of Google's Play Console."""

    name, signature, textless = "Play Console", ("Review Text", "Review Submit Millis Since Epoch"), True
    fields = {"created_at": signature[1], "lang": "Reviewer Language", "url": "Review Link"}


class AppStore(Layout):
    """What app-store-scraper gives."""

    name, signature, textless = "App Store", ("review", "rating", "isEdited"), True
    fields = {"text": "review", "author": "userName"}


class AppStoreFeed(Layout):
    """The App Store's feed of customer reviews, as JSON."""

    name, signature, wrappers, formats = "App Store feed", ("im:rating", "content"), ("feed",), JSON
    fields = {"text": "content.label", "id": "id.label", "label": "im:rating.label", "created_at": "updated.label"}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give the feed's entries. A single one stands in no list."""
        if dig(value, "feed", "updated", "label") is None:
            return None
        return [entry] if isinstance(entry := dig(value, "feed", "entry"), dict) else list_at(value["feed"], "entry")


class AppStoreConnect(Layout):
    """Customer reviews from the App Store Connect API."""

    name, signature, formats, textless = "App Store Connect", ("type", "attributes"), JSON, True
    fields = {"text": "attributes.body", "label": "attributes.rating", "created_at": "attributes.createdDate"}

    def matches(self, record: Record, context: Context) -> bool:
        """Go by the type, since every resource of such an API has attributes."""
        return record.get("type") == "customerReviews"


class Amazon(Layout):
    """The research collections of Amazon reviews."""

    name, textless, html = "Amazon reviews", True, True
    signature = ("asin|HelpfulnessNumerator|product_parent", "text|reviewText|review_body|overall")
    fields = {"text": "text|reviewText|review_body"}
    engagement = "helpful_vote|helpful_votes|vote|HelpfulnessNumerator"


class Trustpilot(Layout):
    """The review export of a business account."""

    name, signature, textless = "Trustpilot", ("Review Content", "Review Stars"), True
    fields = {
        "text": "Review Content", "label": "Review Stars", "created_at": "Review Created (UTC)",
        "lang": "Review Language",
    }  # fmt: skip
