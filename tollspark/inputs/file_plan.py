"""What the driver learns from a file's head, and the executors need to read all of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from tollspark.core.counts import IdKind
from tollspark.fs.base import FileInfo
from tollspark.inputs.arrays import as_strings
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.columns import FORMER, KEPT, find, fold, name_words
from tollspark.inputs.layouts.base import JSON, Layout
from tollspark.inputs.settings import Label, ReadOptions

_STARS = ("star", "stars", "rating", "overall", "score")
_PICTURES = ("attachments", "media", "mediatype", "photo", "sticker", "imagetext")

Format = Literal["parquet", "csv", "xlsx", "json", "jsonl", "dataframe"]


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
