"""Where each platform's and tool's JSON keeps a post."""

import functools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from tollspark.core.errors import require_readable
from tollspark.inputs.batches import Builder
from tollspark.inputs.columns import KEPT, choose, find
from tollspark.inputs.file_plan import FilePlan

PAGE_VERSION = 1

Record = dict[str, Any]
Values = dict[str, Any]

_LISTS = ("data", "statuses", "tweets", "posts", "feed", "results", "items", "records", "reviews", "rows")
_PAGE_KEYS = {"data", "meta", "includes", "errors", "tollspark", "__twarc"}
_BLUESKY_POST = "app.bsky.feed.post"
# A live stream's messages about other things than new posts.
_NOTICES = {"delete", "limit", "scrub_geo", "status_withheld", "user_withheld", "disconnect", "warning"}
# Fields that few records have, and whose absence makes the whole search for a full text needless.
_X_EXTRAS = {
    "note_tweet", "note_post", "extended_tweet", "retweeted_status", "retweetedTweet",
    "referenced_tweets", "referenced_posts",
}  # fmt: skip


def dig(record: Any, *path: str) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _list(record: Any, *keys: str) -> list[Any]:
    return next((value for key in keys if isinstance(value := dig(record, key), list)), [])


def layout_of(record: Record) -> str | None:
    """The platform, for those whose fields do not have the usual names."""
    if "did" in record and "time_us" in record:
        return "Jetstream"
    if "uri" in record and isinstance(record.get("record") or record.get("value"), dict):
        return "Bluesky"
    return "Mastodon" if "content" in record and ("spoiler_text" in record or "reblog" in record) else None


def _bluesky(post: Any, uri: Any) -> Values:
    lang = next(iter(_list(post, "langs")), None)
    return {"id": uri, "text": dig(post, "text"), "created_at": dig(post, "createdAt"), "lang": lang}


def _jetstream(event: Record) -> Values | None:
    commit = event.get("commit")
    if dig(commit, "collection") != _BLUESKY_POST or not dig(commit, "record"):
        return None
    values = _bluesky(dig(commit, "record"), f"at://{event['did']}/{_BLUESKY_POST}/{dig(commit, 'rkey')}")
    version = str(event["time_us"]).zfill(20) if dig(commit, "operation") == "update" else None
    return values | {"created_at": values["created_at"] or event["time_us"], "version": version}


def _mastodon(status: Record) -> Values:
    boosted = status.get("reblog") if isinstance(status.get("reblog"), dict) else None
    original = boosted or status
    lines = re.sub(r"</p>\s*<p[^>]*>", "\n\n", re.sub(r"<br\s*/?>", "\n", str(original.get("content") or "")))
    # Entities stay: they are decoded later, with every other format's.
    text = "\n\n".join(filter(None, [str(original.get("spoiler_text") or ""), re.sub(r"<[^<>]*>", "", lines)]))
    return {
        "id": status.get("uri") or status.get("id"),
        "text": text,
        "created_at": status.get("created_at"),
        "lang": original.get("language"),
        "is_repost": boosted is not None,
        "version": status.get("edited_at"),
    }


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
    return [str(version) for version in history] if isinstance(history, list) else []


def _retweeted(post: Record, included: dict[str, Record]) -> Any:
    for reference in _list(post, "referenced_tweets", "referenced_posts"):
        if dig(reference, "type") in ("retweeted", "reposted"):
            return included.get(str(reference.get("id")), reference)
    return post.get("retweeted_status") or post.get("retweetedTweet")


def is_page(value: Record) -> bool:
    return not _PAGE_KEYS.isdisjoint(value) and value.keys() <= _PAGE_KEYS | {"matching_rules"}


class RecordMapper:
    """Adds the posts in JSON values to a builder."""

    def __init__(self, plan: FilePlan, builder: Builder) -> None:
        self._plan, self._builder = plan, builder
        wishes = plan.options.columns.model_dump(exclude_none=True) | {KEPT + name: name for name in plan.keep}
        self._wishes = {field: wish for field, wish in wishes.items() if isinstance(wish, str)}
        self._usual = functools.lru_cache(1024)(self._choose)

    def _choose(self, keys: tuple[str, ...]) -> dict[str, str]:
        chosen = choose(keys, self._plan.options.columns, self._plan.keep)
        # A record without a label must not borrow another column, such as `score`.
        if self._plan.columns.get("label") in self._plan.names:
            chosen.pop("label", None)
            if label := find(keys, self._plan.columns["label"]):
                chosen["label"] = label
        return chosen

    def add(self, position: int, value: Any) -> None:
        for record, page, included in self.records(value):
            if not isinstance(record, dict):
                self._builder.reject(position, "not_an_object", record)
            elif (values := self.values(record, page, included)) is None:
                self._builder.filtered["not_a_post"] += 1
            else:
                self._builder.add(position, values, record)

    def records(self, value: Any) -> Iterator[tuple[Any, Record, dict[str, Record]]]:
        """Each record in a value, with the page that it stands on and the posts which that page includes."""
        if isinstance(value, list):
            for item in value:
                yield from self.records(item) if isinstance(item, dict) else [(item, {}, {})]
        elif not isinstance(value, dict):
            yield value, {}, {}
        elif isinstance(value.get("tweet"), dict) and "text" not in self._wishes:
            yield value | {"tweet": None} | value["tweet"], {}, {}
        elif isinstance(value.get("post"), dict) and layout_of(value["post"]) == "Bluesky":
            yield value | value["post"], {}, {}
        elif (listed := self._listed(value)) is None:
            yield value, {}, {}
        else:
            if "tollspark" in value:
                require_readable(dig(value, "tollspark", "format_version"), PAGE_VERSION, self._plan.name)
            originals = _list(value.get("includes"), "tweets", "posts")
            included = {str(post.get("id")): post for post in originals if isinstance(post, dict)}
            self._builder.empty_pages += not listed
            for item in listed:
                is_feed_item = isinstance(item, dict) and isinstance(item.get("post"), dict)
                yield item | item["post"] if is_feed_item else item, value, included

    def _listed(self, value: Record) -> list[Any] | None:
        """The records that a value wraps; None if it is a record itself."""
        text_key = self._usual(tuple(value)).get("text")
        if isinstance(text := value.get(text_key or ""), str) or (text_key and not isinstance(text, dict | list)):
            return None
        if isinstance(value.get("columns"), list) and all(isinstance(row, list) for row in _list(value, "data")):
            return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in _list(value, "data")]
        if isinstance(text, dict) and text and all(map(str.isdigit, text)):  # As pandas writes by default.
            return [{name: dig(column, row) for name, column in value.items()} for row in text]
        if is_page(value) and not isinstance(value.get("data"), list):
            return [value["data"]] if value.get("data") else []
        listed = next((value[key] for key in _LISTS if isinstance(value.get(key), list)), None)
        if listed is None and len(value) == 1 and isinstance(only := next(iter(value.values())), list):
            return only
        return listed

    def values(self, record: Record, page: Record, included: dict[str, Record]) -> Values | None:
        """A record's fields; None if it is about something other than a post."""
        values = {field: record[key] for field, key in self._usual(tuple(record)).items()}
        layout = layout_of(record)
        if layout:
            known = _platform_values(layout, record)
            if known is None:
                return None
            values |= known
        elif len(record) == 1 and record.keys() <= _NOTICES:
            return None
        else:
            self._complete(values, record, included)
        if ours := page.get("tollspark"):
            values["collection"] = dig(ours, "collection")
            labels = (dig(ours, "labels", version) for version in [str(record.get("id")), *_history(record)])
            values["label"] = next((label for label in labels if label is not None), values.get("label"))
        for field, wish in self._wishes.items():
            if not wish:
                values.pop(field, None)
            elif "." in wish and (found := dig(record, *wish.split("."))) is not None:
                values[field] = found
        if isinstance(values.get("text"), dict | list):
            values["text"] = None
        return values

    def _complete(self, values: Values, post: Record, included: dict[str, Record]) -> None:
        """Put in an X post's last version and full text."""
        history = _history(post)
        if len(history) > 1:
            if history[-1] != str(values.get("id")) and history[-1] in included:
                post = included[history[-1]]
                values |= {"source_id": values.get("id"), "id": history[-1], "text": _own_text(post)}
            if str(values.get("id")) != history[0]:
                values |= {"first_id": history[0], "version": str(values.get("id")).zfill(20)}
        if not _X_EXTRAS.isdisjoint(post):
            original = _retweeted(post, included)
            values["is_repost"] = values.get("is_repost") or bool(original)
            if self._wishes.get("text", "text") in ("text", "full_text") or self._wishes["text"] not in post:
                values["text"] = _own_text(original) or _own_text(post)
        if self._plan.long_texts:
            values["text"] = _long_text(self._plan.long_texts, values)


def _platform_values(layout: str, record: Record) -> Values | None:
    if layout == "Bluesky":
        reposted = str(dig(record, "reason", "$type")).endswith("reasonRepost")
        return _bluesky(record.get("record") or record["value"], record["uri"]) | {"is_repost": reposted}
    return _jetstream(record) if layout == "Jetstream" else _mastodon(record)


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
