"""JSON as lines, as an array or as a script, read in constant memory."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TextIO

from pydantic_core import from_json

from tollspark.core.errors import InputError
from tollspark.inputs.batches import MAX_RAW, MAX_RECORD, Builder, RawBatch
from tollspark.inputs.columns import KEPT, choose
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.platforms import RecordMapper, dig, is_page, layout_of
from tollspark.inputs.streams import mend_bytes

_SCRIPT = re.compile(r"\s*window\.[\w.]+\s*=")
_OPENING = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_BETWEEN = re.compile(r"[\s,;\[\]\ufeff]*")
_FIRST_KEY = re.compile(r'\{\s*("[^"]{1,100}")')
_CHUNK = 1 << 18
_SAMPLE = 200
# Not strict, since people's files hold tabs and line ends inside strings.
_DECODER = json.JSONDecoder(strict=False)
_PLATFORM_COLUMNS = {
    "Jetstream": {"text": "commit.record.text", "id": "commit.rkey", "created_at": "commit.record.createdAt"},
    "Bluesky": {"text": "record.text", "id": "uri", "created_at": "record.createdAt"},
    "Mastodon": {"text": "content", "id": "uri", "created_at": "created_at"},
}


class Broken(NamedTuple):
    raw: str


def _parse_line(line: str | bytes, builder: Builder) -> list[Any]:
    try:
        return [from_json(line, cache_strings="keys")]
    except (ValueError, TypeError):
        pass
    # The quick parser refuses what can be mended: bad bytes, lone surrogates, joined lines.
    text = line.decode("utf-8", "surrogateescape") if isinstance(line, bytes) else line
    values: list[Any] = []
    mended, place = mend_bytes(text), 0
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
            raise InputError(
                f"{self._name} holds a single JSON value of over {MAX_RECORD >> 20} MB. Save its posts as a plain "
                "array, or one to a line."
            )
        chunk = self._text.read(max(_CHUNK, waiting))
        mended = mend_bytes(chunk)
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


def json_format(head: str) -> str | None:
    """ "json", "jsonl", or None for a text that is neither."""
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
            raise InputError(
                f"{plan.name} has a line of over {MAX_RECORD >> 20} MB. Save its posts as a plain array, or one "
                "to a line."
            )
        builder.characters += len(line)
        for value in _parse_line(line, builder):
            yield position, value


def _batches(values: Iterable[tuple[int, Any]], plan: FilePlan, builder: Builder) -> Iterator[RawBatch]:
    mapper = RecordMapper(plan, builder)
    for position, value in values:
        if isinstance(value, Broken):
            builder.reject(position, "invalid_json", value.raw)
        else:
            mapper.add(position, value)
        if builder.full:
            yield builder.take()
    yield builder.take()


def read_json(text: TextIO, plan: FilePlan) -> Iterator[RawBatch]:
    builder = Builder("line" if plan.format == "jsonl" else "record")
    return _batches(_values(text, plan, builder), plan, builder)


def read_json_lines(lines: Iterable[tuple[int, bytes]], plan: FilePlan, unit: str) -> Iterator[RawBatch]:
    """Read some of a file's lines, each with its position."""
    builder = Builder(unit)
    return _batches(_line_values(lines, plan, builder), plan, builder)


def archived_long_texts(text: TextIO, plan: FilePlan) -> Iterator[tuple[Any, Any]]:
    """The time and text of each long post in an archive's `note-tweet.js`."""
    for value in _Document(text, plan.name, Builder("record")):
        yield dig(value, "noteTweet", "createdAt"), dig(value, "noteTweet", "core", "text")


def describe_json(plan: FilePlan, text: TextIO) -> None:
    """Fill in the layout's flavour and columns from the first records."""
    builder = Builder("record")
    mapper = RecordMapper(plan, builder)
    values = (value for _, value in _values(text, plan, builder) if not isinstance(value, Broken))
    found = (one for value in itertools.islice(values, _SAMPLE) for one in mapper.records(value))
    sample = [(record, page) for record, page, _ in itertools.islice(found, _SAMPLE) if isinstance(record, dict)]
    wishes = {field: wish for field, wish in plan.options.columns if isinstance(wish, str)}
    wishes |= {KEPT + name: name for name in plan.keep}
    paths = [path for path in wishes.values() if any(dig(record, *path.split(".")) is not None for record, _ in sample)]
    plan.names = tuple(dict.fromkeys([*(key for record, _ in sample for key in record), *paths]))
    plan.columns = choose(plan.names, plan.options.columns, plan.keep)
    layouts = [layout for record, page in sample if (layout := _layout(record, page))]
    plan.layout = layouts[0] if layouts else "X API v2 pages" if builder.empty_pages and not sample else None
    plan.columns |= _PLATFORM_COLUMNS.get(plan.layout or "", {})
    plan.columns |= {field: wish for field, wish in wishes.items() if wish in paths and "." in wish}
    for field, key in (("collection", "collection"), ("label", "labels")):
        if any(dig(page, "tollspark", key) for _, page in sample):
            plan.columns[field] = f"tollspark.{key}"


def _layout(record: dict[str, Any], page: dict[str, Any]) -> str | None:
    if platform := layout_of(record):
        return platform
    if "id_str" in record:
        return "X archive" if "tweet" in record else "X API v1.1"
    if str(record.get("_type")).startswith("snscrape"):
        return "snscrape"
    if "id" in record and "text" in record:
        if is_page(page) and (len(page) > 1 or "edit_history_tweet_ids" in record):
            return "X API v2 pages"
        if "conversation_id" in record or "edit_history_tweet_ids" in record or "__twarc" in record:
            return "X API v2"
    return None
