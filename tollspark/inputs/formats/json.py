"""JSON as lines, as an array or as a script, read in constant memory. Each record finds its own layout."""

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TextIO

from pydantic_core import from_json

from tollspark.core.decoding import without_bad_bytes
from tollspark.inputs.batches import MAX_RAW, MAX_RECORD, Builder, RawBatch, as_string, too_long
from tollspark.inputs.columns import FORMER, choose, find
from tollspark.inputs.file_plan import Context, FilePlan, Format, Layout, Record, dig, list_at
from tollspark.inputs.guessing import fill_columns
from tollspark.inputs.layouts import LAYOUTS, candidates, x
from tollspark.inputs.settings import Columns

_LISTS = ("data", "statuses", "tweets", "posts", "feed", "results", "items", "records", "reviews", "rows")

_REPLIES = re.compile("(?i)(replies|answers|comments|children|responses)$")

Match = tuple[Layout, list[tuple[str, str]], list[tuple[str, list[list[str]]]]]

_SCRIPT = re.compile(r"\s*window\.[\w.]+\s*=")
_OPENING = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_BETWEEN = re.compile(r"[\s,;\[\]\ufeff]*")
_FIRST_KEY = re.compile(r'\{\s*("[^"]{1,100}")')
_CHUNK = 1 << 18
_SAMPLE = 200
_SPLIT_IT = "Save its posts as a plain array, or one to a line."
# Not strict, since people's files hold tabs and line ends inside strings.
_DECODER = json.JSONDecoder(strict=False)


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

    def _choose_wrapping(self, keys: tuple[str, ...]) -> tuple[list[Layout], str | None, list[str]]:
        """The layouts that could unwrap a value with these keys, the key of its text, and those of its replies."""
        wrapping = [layout for layout in LAYOUTS if not set(keys).isdisjoint(layout.wrappers)]
        texts = [layout.columns(keys, self._plan).get("text") for layout in candidates(keys, self._plan.format)]
        return wrapping, next((key for key in texts if key in keys), None), list(filter(_REPLIES.search, keys))

    def add(self, position: int, value: Any) -> None:
        """Add every record in a value, as posts, as a reject or as a count."""
        waiting = list(self.records(value))
        for record, context in waiting:
            if not isinstance(record, dict):
                reason, raw = ("invalid_json", record.raw) if isinstance(record, Broken) else ("not_an_object", record)
                self._builder.reject(position, reason, raw)
                continue
            layout, keys, paths = self.match(record, context)
            if layout.name is None and self._wrapping(tuple(record))[2]:
                waiting += [(one, context) for one in self._replies(record)]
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

    def _replies(self, record: Record) -> Iterator[Record]:
        """A deleted reply has no text, but its own replies may."""
        for nested in (record[key] for key in self._wrapping(tuple(record))[2]):
            for one in nested if isinstance(nested, list) else list_at(nested, "data", "comments", "items"):
                if isinstance(one, dict):
                    yield from [one] if self._wrapping(tuple(one))[1] else self._replies(one)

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
        wrapping, text_key, _ = self._wrapping(tuple(value))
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


def _parse_line(line: str | bytes, builder: Builder) -> list[Any]:
    try:
        return [from_json(line, cache_strings="keys")]
    except (ValueError, TypeError):
        pass
    # The quick parser refuses what can be mended: bad bytes, lone surrogates, joined lines.
    text = line.decode("utf-8", "surrogateescape") if isinstance(line, bytes) else line
    values: list[Any] = []
    mended, place = without_bad_bytes(text), 0
    if mended is not text:
        builder.repairs["bad_bytes"] += 1
    while (place := _skip(_BETWEEN, mended, place)) < len(mended):
        try:
            value, place = _DECODER.raw_decode(mended, place)
        except (ValueError, RecursionError):
            return [*values, Broken(mended[place:])]
        if not isinstance(value, dict):
            return [*values, Broken(mended)]
        values.append(value)
    return values


def _skip(pattern: re.Pattern[str], text: str, place: int = 0) -> int:
    found = pattern.match(text, place)
    return found.end() if found else place


class _Document:
    """The objects in a text, whether they stand in an array or simply follow each other."""

    def __init__(self, text: TextIO, name: str, builder: Builder) -> None:
        self._text, self._name, self._builder = text, name, builder
        self._buffer, self._place = "", 0

    def _read_more(self) -> bool:
        waiting = len(self._buffer) - self._place
        if waiting > MAX_RECORD:
            raise too_long(self._name, "a single JSON value", _SPLIT_IT)
        chunk = self._text.read(max(_CHUNK, waiting))
        mended = without_bad_bytes(chunk)
        if mended is not chunk:
            self._builder.repairs["bad_bytes"] += 1
        self._buffer, self._place = self._buffer[self._place :] + mended, 0
        return bool(chunk)

    def __iter__(self) -> Iterator[Any]:
        self._read_more()
        self._place = _skip(_SCRIPT, self._buffer)
        while True:
            self._place = _skip(_BETWEEN, self._buffer, self._place)
            if len(self._buffer) - self._place < 64 and self._read_more():
                continue
            if self._place == len(self._buffer):
                return
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._place)
            except (ValueError, RecursionError) as error:
                unfinished = "Unterminated" in str(error) or getattr(error, "pos", 0) > len(self._buffer) - 16
                if not (unfinished and self._read_more()):
                    yield self._skip_broken()
                continue
            self._builder.characters += end - self._place
            self._place = end
            yield value

    def _skip_broken(self) -> Broken:
        """Move on to the next object that opens as the broken one did."""
        key = _FIRST_KEY.match(self._buffer, self._place)
        following = re.compile(r"[,\n]\s*(?=\{\s*" + (re.escape(key[1]) if key else '"') + ")")
        while not (found := following.search(self._buffer, self._place)) and self._read_more():
            pass
        start, self._place = self._place, found.end() if found else len(self._buffer)
        return Broken(self._buffer[start : min(self._place, start + MAX_RAW)])


def json_format(head: str) -> Format | None:
    """Tell from a text's head whether it is "json" or "jsonl", and give None if it is neither."""
    lines = [line for line in head.split("\n", 40)[:40] if line.strip()]
    whole = sum(bool(re.fullmatch(r'\{\s*".*\}', line.rstrip())) for line in lines)
    opens = _SCRIPT.match(head) or _OPENING.match(head)
    if _SCRIPT.match(head) or (opens and head.lstrip().startswith("[")):
        return "json"
    # A first line that is cut off, or longer than the head, does not make the file a document.
    if (whole and whole >= len(lines) // 2) or (opens and len(lines) == 1):
        return "jsonl"
    return "json" if opens else None


def _values(text: TextIO, plan: FilePlan, builder: Builder) -> Iterator[tuple[int, Any]]:
    if plan.format == "json":
        return enumerate(_Document(text, plan.name, builder), 1)
    return _line_values(enumerate(iter(lambda: text.readline(MAX_RECORD + 1), ""), 1), plan, builder)


def _line_values(lines: Iterable[tuple[int, Any]], plan: FilePlan, builder: Builder) -> Iterator[tuple[int, Any]]:
    for position, line in lines:
        if len(line) > MAX_RECORD:
            raise too_long(plan.name, "a line", _SPLIT_IT)
        builder.characters += len(line)
        for value in _parse_line(line, builder):
            yield position, value


def read_json(text: TextIO, plan: FilePlan) -> Iterator[RawBatch]:
    """Give the records of a whole file, as lines or as a document."""
    builder = Builder("line" if plan.format == "jsonl" else "record")
    return builder.batches(_values(text, plan, builder), RecordMapper(plan, builder).add)


def read_json_lines(lines: Iterable[tuple[int, bytes]], plan: FilePlan, unit: str) -> Iterator[RawBatch]:
    """Give the records of some of a file's lines. Each line comes with its position, which counts `unit`."""
    builder = Builder(unit)
    return builder.batches(_line_values(lines, plan, builder), RecordMapper(plan, builder).add)


def describe_json(plan: FilePlan, text: TextIO, head: str) -> None:
    """Fill in the plan's layout and columns from the first records. `head` is how the text begins."""
    builder = Builder("record")
    mapper = RecordMapper(plan, builder)
    values = (value for _, value in _values(text, plan, builder) if not isinstance(value, Broken))
    if head.startswith(x.LONG_POSTS_OPENING):
        plan.is_supplement, plan.long_texts = True, x.long_texts_in(values)
        return
    found = (one for value in itertools.islice(values, _SAMPLE) for one in mapper.records(value))
    sample = [(record, context) for record, context in itertools.islice(found, _SAMPLE) if isinstance(record, dict)]
    records = [record for record, _ in sample]
    paths = [path for path in plan.wishes.values() if any(dig(one, *path.split(".")) is not None for one in records)]
    named = (layout for one in sample if (layout := mapper.match(*one)[0]).name)
    plan.layout = next(named, x.ApiV2Pages() if builder.empty_pages and not sample else plan.layout)
    plan.names = tuple(dict.fromkeys([*(key for record in records for key in record), *paths]))
    fill_columns(plan, lambda name: [as_string(one[name]) for one in records if one.get(name) is not None])
    plan.columns |= {field: wish for field, wish in plan.wishes.items() if wish in paths and "." in wish}
    plan.columns |= x.collected_columns([context.page for _, context in sample])
