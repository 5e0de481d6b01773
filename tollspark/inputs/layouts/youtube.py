"""YouTube's comments."""

from tollspark.inputs.fields import without_markup
from tollspark.inputs.layouts.base import JSON, Context, Layout, Record, Values, dig, list_at


class Api(Layout):
    """Comments and comment threads of the Data API, with their replies."""

    name, signature, formats, html = "YouTube API", ("snippet",), JSON, False
    fields = {"text": "snippet.textOriginal", "id": "id", "created_at": "snippet.publishedAt"}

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


class Table(Layout):
    """Tables that people make of the API's comments, whose text is often HTML."""

    name, html = "YouTube comments", True
    _THREAD = "snippet.topLevelComment.snippet."
    _TEXT = f"textOriginal|{_THREAD}textOriginal|textDisplay|{_THREAD}textDisplay|text|comment|comment_text"
    signature = (_TEXT, f"published_at|{_THREAD}publishedAt", f"like_count|video_id|{_THREAD}likeCount")
    fields = {"text": _TEXT, "created_at": signature[1]}


class Downloader(Layout):
    """What youtube-comment-downloader saves. Its `time` is in words, such as "2 days ago"."""

    name, signature, html = "youtube-comment-downloader", ("cid", "text", "votes"), False
    fields = {"id": "cid", "created_at": "time_parsed|"}
