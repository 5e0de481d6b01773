"""The JSON export of Telegram Desktop."""

from typing import Any

from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import JSON, Context, Layout, Record, Values, dig, list_at


class Telegram(Layout):
    """The messages of one chat, or of all of an account's chats."""

    name, formats, wrappers, textless, html = "Telegram", JSON, ("messages", "chats"), True, False
    signature = ("id", "type", "date", "text", "from|from_id|actor|actor_id|date_unixtime")
    fields = {"text": "text", "created_at": "date_unixtime|date"}

    def records(self, value: Record, plan: FilePlan) -> list[Any] | None:
        """Give the messages of every chat."""
        chats = list_at(value.get("chats"), "list") or [value]
        is_export = all("messages" in chat and "type" in chat for chat in chats if isinstance(chat, dict))
        return [message for chat in chats for message in list_at(chat, "messages")] if is_export else None

    def posts(self, record: Record, values: Values, context: Context) -> list[Values | str]:
        """Join the pieces of a formatted text, and filter notices such as who joined."""
        if record.get("type") == "service":
            return ["not_a_post"]
        if isinstance(pieces := values.get("text"), list):
            values["text"] = "".join(one if isinstance(one, str) else str(dig(one, "text") or "") for one in pieces)
        return [values | {"is_repost": bool(record.get("forwarded_from"))}]
