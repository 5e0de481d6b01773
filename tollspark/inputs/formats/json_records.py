"""From JSON values to posts. Each record finds its own layout, since one file may mix several."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tollspark.inputs.batches import Builder
from tollspark.inputs.columns import FORMER, choose, find
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.base import Context, Layout, Record, dig, list_at
from tollspark.inputs.layouts.registry import LAYOUTS, candidates
from tollspark.inputs.settings import Columns

_LISTS = ("data", "statuses", "tweets", "posts", "feed", "results", "items", "records", "reviews", "rows")

Match = tuple[Layout, list[tuple[str, str]], list[tuple[str, list[list[str]]]]]


class Broken(NamedTuple):
    """Text that stands where a JSON value should, and is none."""

    raw: str


class RecordMapper:
    """Adds the posts in JSON values to a builder."""

    def __init__(self, plan: FilePlan, builder: Builder) -> None:
        self._plan, self._builder, self._unwrapped = plan, builder, Context(plan, {})
        self._overrides = {field: wish for field, wish in plan.wishes.items() if not wish or "." in wish}
        # A file's records have few different sets of keys, so the number of layouts costs no time.
        self._candidates = functools.lru_cache(1024)(self._choose_candidates)
        self._wrapping = functools.lru_cache(1024)(self._choose_wrapping)

    def _choose_candidates(self, keys: tuple[str, ...]) -> list[Match]:
        """Each layout that these keys allow, with its fields that are keys and those that are paths."""
        plan, found = self._plan, []
        for layout in candidates(keys, plan.format):
            chosen = layout.columns(keys, plan) | {FORMER + field: name for field, name in plan.former.items()}
            # A record without a label must not borrow another column, such as `score`.
            if plan.columns.get("label") in plan.names and "label" not in layout.own_columns(keys, plan):
                chosen["label"] = find(keys, plan.columns["label"]) or ""
            nested = {field: path for field, path in chosen.items() if path and path not in keys}
            paths = [(field, [one.split(".") for one in path.split("|")]) for field, path in nested.items()]
            found.append((layout, [(field, key) for field, key in chosen.items() if key and key in keys], paths))
        return found

    def _choose_wrapping(self, keys: tuple[str, ...]) -> tuple[list[Layout], str | None]:
        """The layouts that could unwrap a value with these keys, and the key of its text."""
        wrapping = [layout for layout in LAYOUTS if not set(keys).isdisjoint(layout.wrappers)]
        texts = [layout.columns(keys, self._plan).get("text") for layout in candidates(keys, self._plan.format)]
        return wrapping, next((key for key in texts if key in keys), None)

    def add(self, position: int, value: Any) -> None:
        """Add every record in a value, as posts, as a reject or as a count."""
        for record, context in self.records(value):
            if not isinstance(record, dict):
                reason, raw = ("invalid_json", record.raw) if isinstance(record, Broken) else ("not_an_object", record)
                self._builder.reject(position, reason, raw)
                continue
            layout, keys, paths = self.match(record, context)
            values = {field: record[key] for field, key in keys}
            for field, choices in paths:
                for path in choices:
                    if (found := dig(record, *path)) is not None:
                        values[field] = found
                        break
            for post in layout.posts(record, values, context):
                if not isinstance(post, str):
                    for field, wish in self._overrides.items():
                        if not wish:
                            post.pop(field, None)
                        elif (found := dig(record, *wish.split("."))) is not None:
                            post[field] = found
                    if isinstance(post.get("text"), (dict, list)):
                        post["text"] = None
                self._builder.add(position, post, record)

    def match(self, record: Record, context: Context) -> Match:
        """Give a record's layout, the key of each field that has one, and the path of each nested field."""
        for found in self._candidates(tuple(record)):
            if found[0].matches(record, context):
                break
        return found

    def records(self, value: Any) -> Iterator[tuple[Any, Context]]:
        """Give each record in a value, with the page that it stands on."""
        if isinstance(value, list):
            for item in value:
                yield from self.records(item) if isinstance(item, dict) else [(item, self._unwrapped)]
        elif not isinstance(value, dict) or (listed := self._listed(value)) is None:
            yield value, self._unwrapped
        else:
            context = Context(self._plan, value)
            self._builder.empty_pages += not listed
            for item in listed:
                is_feed_item = isinstance(item, dict) and isinstance(item.get("post"), dict)
                yield item | item["post"] if is_feed_item else item, context

    def _listed(self, value: Record) -> list[Any] | None:
        """The records that a value wraps; None if it is a record itself."""
        wrapping, text_key = self._wrapping(tuple(value))
        for layout in wrapping:
            if (listed := layout.records(value, self._plan)) is not None:
                return listed
        if isinstance(text := value.get(text_key or ""), str) or (text_key and not isinstance(text, dict | list)):
            return None
        if isinstance(value.get("columns"), list) and all(isinstance(row, list) for row in list_at(value, "data")):
            return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in list_at(value, "data")]
        if isinstance(text, dict) and text and all(map(str.isdigit, text)):  # As pandas writes by default.
            return [{name: dig(column, row) for name, column in value.items()} for row in text]
        listed = next((value[key] for key in _LISTS if isinstance(value.get(key), list)), None)
        for threads in (list_at(value, key) for key in ("messages", "comments") if listed is None):
            if threads and isinstance(threads[0], dict) and "text" in choose(list(threads[0]), Columns()):
                return threads
        if listed is None and len(value) == 1 and isinstance(only := next(iter(value.values())), list):
            return only
        return listed
