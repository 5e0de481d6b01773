"""The exports of social listening tools."""

from tollspark.inputs.layouts.base import Layout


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
