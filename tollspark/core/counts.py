"""What an ingest found: the counts, and a line about each file."""

from typing import Literal

from pydantic import BaseModel

IdKind = Literal["row numbers", "short"]
"""Ids that cannot be trusted, or not fully, to name the same post in another file."""


class Counts(BaseModel):
    """The number of records that were read, which is the sum of those kept, rejected, merged and filtered."""

    read: int = 0
    kept: int = 0
    rejected: int = 0
    merged: int = 0
    filtered: int = 0
    reasons: dict[str, dict[str, int]] = {}
    """Under `rejected`, `merged` and `filtered`: how many records for each reason."""
    repairs: dict[str, int] = {}


class FileSummary(BaseModel):
    """How one input file was read, and what became of its records."""

    path: str
    format: str
    flavour: str | None = None
    """The tool or platform whose layout the file has."""
    compression: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    columns: dict[str, str]
    """The column found for each field."""
    id_kind: IdKind | None = None
    engagement: str | None = None
    """A column that could be given as the posts' reach."""
    collection: str | None
    """None where a column names several."""
    n_collections: int
    label_mapping: dict[str, str]
    """What became of each label as the file spells it."""
    counts: Counts


class Ingested(BaseModel):
    """What an ingest found in all the files of one role."""

    counts: Counts
    collections: dict[str, int]
    """Kept posts in each. A post that names several subjects counts once for each."""
    emptied: list[str] = []
    """Chosen collections of which no post was kept."""
    scale: list[int] | list[float] | list[str] | None
    files: list[FileSummary]
    warnings: list[str]
