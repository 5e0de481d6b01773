"""The seam between file formats, which give records, and the tools that keep posts in them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tollspark.inputs.columns import choose, find

if TYPE_CHECKING:
    from tollspark.inputs.file_plan import FilePlan

JSON, SHEETS, TYPED = ("json", "jsonl"), ("csv", "xlsx"), ("parquet", "dataframe")

Record = dict[str, Any]
"""A JSON object, or a table's row by column name."""
Values = dict[str, Any]
"""One post by field: `text`, `id`, `created_at` and so on."""

_TEXT_PARTS = ("title", "fallback", "last_resort", "other_text", "original_text")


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
        if self.fixed:
            return usual | self.fields
        settled = plan.settled(names)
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
    for field, choices in fields.items():
        options = choices.split("|")
        key = choices if choices in names else next((name for one in options if (name := find(names, one))), None)
        paths = [one for one in options if plan.is_json and "." in one and one.split(".")[0] in names]
        if key or paths or not options[-1]:
            found[field] = key or "|".join(paths)
    return found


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
