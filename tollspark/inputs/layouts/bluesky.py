"""Bluesky's posts, from its API or from the Jetstream firehose."""

from typing import Any

from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import JSON, Context, Layout, Record, Values, dig

_POST = "app.bsky.feed.post"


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
        return str(record.get("$type")).startswith("network.bsky.jetstream.")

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
