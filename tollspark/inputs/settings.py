"""How inputs are named and read: `[input]`, `[[sources]]` and `[[targets]]`."""

import codecs
import glob
import os
import re
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale, canonical
from tollspark.core.settings import Settings

if TYPE_CHECKING:
    from tollspark.core.subjects import Subjects

POST_COLUMNS = (
    "collection", "id", "source_id", "text", "label", "label_rank", "created_at", "lang", "is_repost",
    "former_id", "post_key", "text_key",
)  # fmt: skip
FURTHER_TEXTS = ("second_text", "third_text", "fourth_text")
_SCORE_COLUMNS = (
    "run_id",
    "score",
    "probabilities",
    "confidence",
    "status",
    "model_id",
    "scored_by",
    "other_subjects",
    "theme_labels",
)
_IGNORED = (
    "irrelevant", "not relevant", "unrelated", "off topic", "n/a", "none", "unknown", "unsure", "skip",
    "can't tell", "I can't tell", "not rated",
)  # fmt: skip


def _as_list(value: Any) -> Any:
    """On a command line, `en,de` is easier to type than `["en", "de"]`."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]").split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Label = int | float | str
Labels = Annotated[tuple[Label, ...], BeforeValidator(_as_list)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Column = str | Annotated[int, Field(ge=1)] | None


class Columns(Settings):
    """Each is a name, a dotted path into JSON, a position counted from 1, or "" for none. Unset: the usual names."""

    text: Column = None
    """The post's text. A list of up to four columns joins them, and fills the next three."""
    second_text: Column = None
    """What follows the text, such as a review's cons."""
    third_text: Column = None
    """What follows that."""
    fourth_text: Column = None
    """What comes last."""
    id: Column = None
    """The post's id."""
    label: Column = None
    """The post's label."""
    collection: Column = None
    """The post's collection."""
    created_at: Column = None
    """When the post was written."""
    lang: Column = None
    """The post's language code."""
    is_repost: Column = None
    """True, or an id, where the post is a retweet."""
    subject: Column = None
    """What the post's label is about, such as a brand. It has no usual names."""
    reach: Column = None
    """The post's audience or engagement, such as its views, for weighted shares. It has no usual names."""
    link: Column = None
    """The post's address, for a list to act on."""
    author_name: Column = None
    """Who wrote the post, for the same."""

    @model_validator(mode="before")
    @classmethod
    def _spread_texts(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(texts := values.get("text"), list | tuple)):
            return values
        if not 1 <= len(texts) <= 1 + len(FURTHER_TEXTS):
            raise ValueError("`text` takes one to four columns")
        return values | dict(zip(("text", *FURTHER_TEXTS), texts, strict=False))

    def by_name(self) -> dict[str, str]:
        """Give the fields that are set to a name, a path or "", and leave out positions."""
        return {field: wish for field, wish in self if isinstance(wish, str)}


class ReadOptions(Settings):
    """What `[input]` sets for all inputs, and each input may set for itself."""

    columns: Columns = Columns()
    """Which column holds what."""
    label_map: dict[str, Label] | None = None
    """Replaces labels, such as `{ 1 = "negative", 5 = "positive" }`. Others stay as they are."""
    time_zone: str | None = None
    """The zone of times that name none, such as "Europe/Paris". Unset: UTC."""
    day_first: bool | None = None
    """Whether 01/02/2026 is in February. Unset: the input's other dates decide."""
    encoding: str | None = None
    """Such as utf-8 or cp1250. Unset: by the content of the first megabyte."""
    delimiter: str | None = None
    """The character between fields, or "tab". Unset: by content."""
    quotes: bool | None = None
    """Whether double quotes enclose fields, or are plain characters. Unset: by content."""
    header: bool | None = None
    """Whether a table has a row of column names. Unset: by content."""
    sheet: str | Annotated[int, Field(ge=1)] | None = None
    """A workbook's sheet, by name or position. Unset: the only one that holds posts."""

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        try:
            return zone if zone is None else ZoneInfo(zone).key
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone; use a name such as UTC or America/New_York") from None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; use a name such as utf-8 or cp1251") from None
        return codecs.lookup(encoding).name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError('give one character other than a quote or a line end, or "tab"')
        return delimiter


class InputSpec(ReadOptions):
    """One input."""

    path: str = Field(min_length=1)
    """A file, folder, glob, URI, or `table://NAME` for a table of Spark's catalog."""
    name: str | None = Field(default=None, pattern=r"\S", coerce_numbers_to_str=True)
    """The collection of all its posts. Unset: the collection column, else the last part of the path."""

    @classmethod
    def parse(cls, argument: str) -> "InputSpec":
        """Read `[NAME=]PATH`. An `=` after a slash, or in a path that exists, belongs to the path."""
        name, equals, path = argument.partition("=")
        whole = not equals or re.search(r"[/\\]", name) or os.path.lexists(argument) or any(glob.iglob(argument))
        if not argument.strip() or not (whole or (name.strip() and path)):
            raise InputError(f"{argument!r} is not an input. Write PATH or NAME=PATH, such as acme=data/acme.csv.")
        return cls(path=argument, name=None) if whole else cls(path=path, name=name.strip())


class InputSettings(ReadOptions):
    """What counts as a usable post, and defaults for every input."""

    scale: Labels | None = None
    """The labels, lowest first. Unset: inferred from numbers or the usual words."""
    ignore_labels: Labels = _IGNORED
    """Source posts with these labels are filtered, unless the label is on `scale`. Yours are added to these."""
    max_reject_share: float = Field(default=0.1, ge=0, le=1)
    """The run fails when a larger share of the sources' or of the targets' records is unusable."""
    languages: Names = ()
    """Filter posts that their file marks with any other language code. Empty: keep all."""
    since: datetime | None = None
    """Filter target posts written before this date or time (UTC unless it names a zone)."""
    until: datetime | None = None
    """Filter target posts written at or after this date or time."""
    keep_columns: Names = ()
    """Input columns to carry into the scores."""
    subjects: dict[str, Names] = Field(default={})
    """Subjects with their aliases, such as `{ Acme = ["@acmehelp"] }`. A target post gets a row for each it names."""
    max_text_length: int = Field(default=1_000_000, ge=1)
    """Longer texts are cut to this many characters, and counted."""

    @field_validator("scale")
    @classmethod
    def _usable_scale(cls, values: tuple[Label, ...] | None) -> tuple[Label, ...] | None:
        return values if values is None else Scale.of(values).values

    @field_validator("since", "until", mode="before")
    @classmethod
    def _moment(cls, value: Any) -> datetime | None:
        if value is None:
            return None
        try:
            moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
        except ValueError:
            raise ValueError(f"{value!r} is not a time; write it as 2026-03-01 or 2026-03-01T18:00:00Z") from None
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

    @field_validator("subjects", mode="before")
    @classmethod
    def _with_no_aliases(cls, subjects: Any) -> Any:
        names = _as_list(subjects)
        return dict.fromkeys(names, ()) if isinstance(names, list | tuple) else subjects

    @field_validator("subjects")
    @classmethod
    def _distinct_aliases(cls, subjects: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        owners: dict[str, str] = {}
        for name, alias in [(own, one) for own, aliases in subjects.items() for one in (own, *aliases)]:
            letters = re.sub(r"[\W_]+", "", alias.casefold())
            if not letters or "|" in alias:
                raise ValueError(f"{alias!r} cannot name a subject; give a name with a letter or digit, and no |")
            if owners.setdefault(letters, name) != name:
                raise ValueError(f"{alias!r} names both {owners[letters]} and {name}; leave it out of one")
        return subjects

    @field_validator("keep_columns")
    @classmethod
    def _free_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        # Spark does not tell names apart by case.
        taken = {*POST_COLUMNS, *_SCORE_COLUMNS}
        for name in names:
            if name.lower() in taken or not name.strip():
                raise ValueError(f"the output already has a column {name!r}; leave it out, or rename it in the input")
            taken.add(name.lower())
        return names

    @model_validator(mode="after")
    def _ordered_times(self) -> "InputSettings":
        if self.since and self.until and self.since >= self.until:
            raise ValueError("`since` must be earlier than `until`")
        return self

    @property
    def ignored(self) -> set[str | None]:
        """The labels to ignore, in canonical form: the user's and the usual ones, unless the list was emptied."""
        return set(map(canonical, (*self.ignore_labels, *_IGNORED) if self.ignore_labels else ()))

    @property
    def named_subjects(self) -> "Subjects":
        """`subjects`, ready to be looked up and searched for."""
        from tollspark.core.subjects import Subjects

        return Subjects(self.subjects)

    def options_for(self, spec: InputSpec) -> ReadOptions:
        """The input's own options, and these defaults where it sets none."""
        own = {name: value for name in ReadOptions.model_fields if (value := getattr(spec, name)) is not None}
        own["columns"] = self.columns.model_copy(update=spec.columns.model_dump(exclude_none=True))
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields} | own)
