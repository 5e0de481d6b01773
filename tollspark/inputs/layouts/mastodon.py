"""Mastodon's statuses."""

from tollspark.inputs.fields import without_markup
from tollspark.inputs.layouts.base import JSON, Context, Layout, Record, Values


class Mastodon(Layout):
    """A status, or a boost of one, as the API gives it."""

    name, signature, formats, fixed, textless = "Mastodon", ("content",), JSON, True, True
    fields = {"text": "content", "id": "uri", "created_at": "created_at"}

    def matches(self, record: Record, context: Context) -> bool:
        """Look for a key that only a status has, since `content` is a common name."""
        return "spoiler_text" in record or "reblog" in record

    def posts(self, record: Record, values: Values, context: Context) -> list[Values]:
        """Give the text without its HTML, after any content warning."""
        boosted = isinstance(record.get("reblog"), dict)
        original = (boosted and record["reblog"]) or record
        parts = str(original.get("spoiler_text") or ""), without_markup(str(original.get("content") or ""))
        text = "\n\n".join(filter(None, parts))
        values |= {"id": record.get("uri") or record.get("id"), "text": text, "lang": original.get("language")}
        return [values | {"is_repost": boosted, "version": record.get("edited_at")}]
