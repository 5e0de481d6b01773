"""What the driver learns from a file's head, and the executors need to read all of it.

Its `Layout` is the seam between file formats, which give records, and the tools that keep posts in them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import pyarrow as pa

from tollspark.core.counts import IdKind
from tollspark.fs.base import FileInfo
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.columns import FORMER, KEPT, choose, find, fold, name_words
from tollspark.inputs.fields import as_strings
from tollspark.inputs.settings import Label, ReadOptions

JSON, SHEETS, TYPED = ("json", "jsonl"), ("csv", "xlsx"), ("parquet", "dataframe")

Record = dict[str, Any]
"""A JSON object, or a table's row by column name."""
Values = dict[str, Any]
"""One post by field: `text`, `id`, `created_at` and so on."""

_TEXT_PARTS = ("title", "second_text", "fallback", "last_resort", "other_text", "original_text")

_ORIGINS = {
    "link": "permalink tweet_url twitter_url post_url review_url comment_url tweet_link post_link review_link url link",
    "author_name": (
        "user.screen_name user.username author.username author.userName author.handle account.acct author_name "
        "author_display_name username screen_name handle reviewer_name reviewer influencer author user from author_id"
    ),
}
_STARS = ("star", "stars", "rating", "overall", "score")
_PICTURES = ("attachments", "media", "mediatype", "photo", "sticker", "imagetext", "reaction", "reactions", "emoji")

Format = Literal["parquet", "csv", "xlsx", "json", "jsonl", "dataframe"]


@dataclass(eq=False)
class Context:
    """Where a record stands: its file, and the JSON value that wraps it, which is empty if none does."""

    plan: "FilePlan"
    page: Record


class Layout:
    """How a tool arranges posts. This class is the generic layout, which goes by the usual column names.

    Most subclasses set only `name`, `signature` and `fields`, and then serve every file format.
    """

    name: ClassVar[str | None] = None
    """What `--dry-run` and the manifest call it."""
    signature: ClassVar[tuple[str, ...]] = ()
    """The columns or keys that every record has, with "|" between alternatives. Spelled exactly if `fixed`."""
    fields: ClassVar[dict[str, str]] = {}
    """The column or dotted path of each field that the usual names get wrong, with "|" between alternatives.

    An empty alternative means that the tool has no such column. Beside the fields of `input.columns`, there are
    `title`, which goes before the text; `fallback` and `last_resort`, which replace an empty text; `time_of_day` and
    `offset`, which complete the time; and `author` and `url`, which tell posts without an id apart.
    """
    engagement: ClassVar[str] = "reach|impressions|views|view_count|like_count|likes|likes_count|favorite_count"
    """Where the tool keeps a post's audience or engagement, as in `fields`. `--dry-run` names it."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The columns of a table that `posts` needs in its record. Others are left out, since rows can be wide."""
    formats: ClassVar[tuple[str, ...]] = JSON + SHEETS + TYPED
    """The file formats in which the tool is looked for."""
    wrappers: ClassVar[tuple[str, ...]] = ()
    """A JSON value with any of these keys is offered to `records`."""
    fixed: ClassVar[bool] = False
    """A platform sets `fields` and the spelling of times, so `input.columns` neither replaces them nor has to fit."""
    cleaned: ClassVar[bool] = False
    """Texts and ids are final, and are not repaired again."""
    textless: ClassVar[bool] = False
    """Sound records may lack a text, as a picture does. They are filtered, and not rejected."""
    html: ClassVar[bool | None] = None
    """Whether the tool sends texts as HTML. With None, only markup that nobody would type is removed."""
    day_first: ClassVar[bool | None] = None
    """How the tool writes dates, for a file whose own dates do not tell."""

    def matches(self, record: Record, context: Context) -> bool:
        """Say whether a record that has the signature is this tool's. A table is asked once, with None for values."""
        return True

    def own_columns(self, names: Iterable[str], plan: "FilePlan") -> dict[str, str]:
        """Give those of `fields` that a record with these names has."""
        return _present(self.fields, list(names), plan)

    def columns(self, names: Sequence[str], plan: "FilePlan") -> dict[str, str]:
        """Give each field's column or path: the user's choice, else the layout's, else a guess or a usual name."""
        usual = choose(names, plan.options.columns, plan.keep)
        settled = plan.settled(names)
        usual = {field: name for field, name in _origins(names, plan) if name and field not in settled} | usual
        if self.fixed:
            return usual | self.fields
        settled |= set(_TEXT_PARTS if "text" in settled else ())
        own = _present(plan.guessed, names, plan) | self.own_columns(names, plan)
        chosen = usual | {field: name for field, name in own.items() if field not in settled}
        return {field: name for field, name in chosen.items() if name}

    def posts(self, record: Record, values: Values, context: Context) -> Iterable[Values | str]:
        """Give a record's posts, starting from the `values` in its columns. A string is a reason to filter one."""
        return (values,)

    def records(self, value: Record, plan: "FilePlan") -> list[Any] | None:
        """Give the records in a JSON value that has one of the `wrappers`, or None if it is not this tool's."""
        return list_at(value, *self.wrappers) or None


def _present(fields: dict[str, str], names: Sequence[str], plan: "FilePlan") -> dict[str, str]:
    """Each field's first alternative among the names. Any record may lack a path, so all of those are kept."""
    found = {}
    for role, choices in fields.items():
        options = choices.split("|")
        key = choices if choices in names else next((name for one in options if (name := find(names, one))), None)
        paths = [one for one in options if plan.is_json and "." in one and one.split(".")[0] in names]
        if key or paths or not options[-1]:
            found[role] = key or "|".join(paths)
    return found


def _origins(names: Sequence[str], plan: "FilePlan") -> Iterator[tuple[str, str]]:
    """In JSON, `user` may be a name or an object, so each record tries all the keys and paths that could fit."""
    for role, choices in _ORIGINS.items():
        is_path = {one: plan.is_json and "." in one and one.split(".")[0] in names for one in choices.split()}
        found = [name for one in is_path if (name := one if is_path[one] else find(names, one))]
        yield role, "|".join(found if any(is_path.values()) else found[:1])


def is_addressed(plan: "FilePlan") -> bool:
    """Say whether the user has given a path to the text, for which a record must stay as it is."""
    return "." in str(plan.options.columns.text)


def dig(record: Any, *path: str) -> Any:
    """Follow keys into nested objects, and give None where one is missing."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def list_at(record: Any, *keys: str) -> list[Any]:
    """Give the first list that one of the keys holds, or an empty one."""
    return next((value for key in keys if isinstance(value := dig(record, key), list)), [])


@dataclass(frozen=True)
class Dialect:
    """How a delimited file separates and quotes its fields."""

    delimiter: str
    quotes: bool = True
    padded: bool = False
    """Spaces follow each delimiter."""
    backslashes: bool = False
    """A quote inside a field is written \\", as Spark does."""
    last_only: bool = False
    """Only a line's last delimiter separates fields."""
    inner_returns: bool = False
    """Lines end with a line feed, so a bare carriage return belongs to its field."""


@dataclass
class FilePlan:
    """How to read one file, or one member of a zip. `sniff` and `plan_files` fill in a blank one."""

    file: FileInfo
    options: ReadOptions
    keep: tuple[str, ...] = ()
    format: Format = "csv"
    layout: Layout = field(default_factory=Layout)
    compression: str | None = None
    member: str | None = None
    """The file inside a zip."""
    encoding: str | None = None
    dialect: Dialect | None = None
    sheet: str | None = None
    header_line: int = 0
    """Where a table's header stands; 0 if it has none."""
    names: tuple[str, ...] = ()
    """All the file's columns."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column of each field that has one."""
    guessed: dict[str, str] = field(default_factory=dict)
    """Where the content corrects or completes the usual names."""
    doubts: dict[str, str] = field(default_factory=dict)
    """By field, what the user should be told about the choice of its column."""
    former: dict[str, str] = field(default_factory=dict)
    """The id, text and time column by the usual names alone, where that is another one; "" for none."""
    id_kind: IdKind | None = None
    line_labels: str | None = None
    """The content of a second file, whose lines label this one's."""
    constants: dict[str, str | None] = field(default_factory=dict)
    """Fields that partition folders give."""
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """The types of typed columns, by name."""
    row_groups: tuple[int, ...] = ()
    """The size of each of a Parquet file's row groups."""
    spark_can_read: bool = True
    long_texts: dict[int, list[str]] = field(default_factory=dict)
    """An account archive's long posts, by the second they were written."""
    is_supplement: bool = False
    """The file holds no posts, only `long_texts` for the input's other files."""
    input_name: str | None = None
    default_collection: str = ""
    day_first: bool | None = None
    scale: tuple[Label, ...] | None = None
    """`input.scale`, which tells what labels the user expects."""

    @property
    def name(self) -> str:
        """The path by which messages and rejects name the file."""
        return f"{self.file.path}/{self.member}" if self.member else self.file.path

    @property
    def table(self) -> str:
        """Equal for the parts that Spark wrote in one folder, which are one table however many they are."""
        return re.sub(r"/part-[^/]*$", "", self.name)

    @property
    def collection(self) -> str:
        """The collection of records that name none."""
        return self.input_name or self.constants.get("collection") or self.default_collection

    @property
    def splits_at_lines(self) -> bool:
        """Whether a reader can start at any byte, so that several tasks can share the file."""
        return self.format == "jsonl" and self.encoding == "utf-8" and not self.compression

    @property
    def is_json(self) -> bool:
        """Whether records are JSON objects, whose keys may differ from those in the file's head."""
        return self.format in JSON

    @property
    def wishes(self) -> dict[str, str]:
        """The names and paths that the settings ask for, by field, kept columns included."""
        return self.options.columns.by_name() | {KEPT + name: name for name in self.keep}

    @property
    def textless(self) -> bool:
        """Whether sound records may lack a text, as pictures do, and reviews that only give stars."""
        signs = (fold(name) in _PICTURES or not name_words(name).isdisjoint(_STARS) for name in self.names)
        return self.layout.textless or any(signs)

    @property
    def engagement(self) -> str | None:
        """The column or path that its layout knows as the posts' engagement, if the file has it."""
        return _present({"reach": self.layout.engagement}, self.names, self).get("reach", "").split("|")[0] or None

    @property
    def wanted(self) -> dict[str, str]:
        """The column of everything that a reader must give."""
        return self.columns | {FORMER + field: name for field, name in self.former.items() if name}

    def settled(self, names: Sequence[str]) -> set[str]:
        """Give the fields that the user has turned off, or mapped to one of these columns."""
        return {field for field, wish in self.options.columns if wish == "" or (wish and find(names, wish))}

    def strings(self, batch: RawBatch, name: str) -> pa.Array:
        """Give a field of a batch's records as strings. One that they lack is its partition's value, or null."""
        if name in batch.fields:
            return as_strings(batch.fields[name], batch.repairs)
        return pa.repeat(pa.scalar(self.constants.get(name), pa.string()), len(batch.positions))
