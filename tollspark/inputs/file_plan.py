"""What the driver learns from a file's head, and the executors need to read all of it."""

from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from tollspark.fs.base import FileInfo
from tollspark.inputs.settings import ReadOptions

Format = Literal["parquet", "csv", "xlsx", "json", "jsonl", "dataframe"]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool = True
    padded: bool = False
    """Spaces follow each delimiter."""
    backslashes: bool = False
    """A quote inside a field is written \\", as Spark does."""


@dataclass
class FilePlan:
    file: FileInfo
    options: ReadOptions
    keep: tuple[str, ...] = ()
    format: Format = "csv"
    layout: str | None = None
    """The tool or platform whose layout this is."""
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
    constants: dict[str, str | None] = field(default_factory=dict)
    """Fields that partition folders give."""
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """The types of typed columns, by name."""
    row_groups: tuple[int, ...] = ()
    """The size of each of a Parquet file's row groups."""
    spark_can_read: bool = True
    long_texts: dict[int, list[str]] = field(default_factory=dict)
    """An account archive's long posts, by the second they were written."""
    input_name: str | None = None
    default_collection: str = ""
    day_first: bool | None = None

    @property
    def name(self) -> str:
        return f"{self.file.path}/{self.member}" if self.member else self.file.path

    @property
    def collection(self) -> str:
        """The collection of records that name none."""
        return self.input_name or self.constants.get("collection") or self.default_collection

    @property
    def splits_at_lines(self) -> bool:
        return self.format == "jsonl" and self.encoding == "utf-8" and not self.compression


INGESTED, TWARC_CSV, SEMEVAL = "tollspark posts", "twarc-csv", "SemEval"
