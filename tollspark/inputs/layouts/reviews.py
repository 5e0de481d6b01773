"""Reviews from app stores and shops. The stars are the label."""

from typing import Any

from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import JSON, Context, Layout, Record, dig, list_at


class GooglePlay(Layout):
    """What google-play-scraper gives."""

    name, signature, textless = "Google Play", ("content", "score", "at"), True
    fields = {"text": "content", "id": "reviewId", "created_at": "at"}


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


class Trustpilot(Layout):
    """The review export of a business account."""

    name, signature, textless = "Trustpilot", ("Review Content", "Review Stars"), True
    fields = {
        "text": "Review Content", "label": "Review Stars", "created_at": "Review Created (UTC)",
        "lang": "Review Language",
    }  # fmt: skip
