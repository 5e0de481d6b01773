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
    """The columns or keys, spelled exactly, that every record has."""
    fields: ClassVar[dict[str, str]] = {}
    """The column or dotted path of each field that the usual names get wrong; "" where the tool has none."""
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

    def matches(self, record: Record, context: Context) -> bool:
        """Say whether a record that has the signature is this tool's. A table is asked once, with None for values."""
        return True

    def columns(self, names: Sequence[str], plan: "FilePlan") -> dict[str, str]:
        """Give each field's column or path: the user's choice, else the one in `fields`, else a usual name."""
        mapping = plan.options.columns
        if self.fixed:
            return choose(names, mapping, plan.keep) | self.fields
        settled = {field for field, wish in mapping if wish == "" or (wish and find(names, wish))}
        own = {field: name for field, name in self.fields.items() if field not in settled}
        paths = {field: path for field, path in own.items() if "." in path and path.split(".")[0] in names}
        return choose(names, mapping.model_copy(update=own), plan.keep) | paths

    def posts(self, record: Record, values: Values, context: Context) -> Iterable[Values | str]:
        """Give a record's posts, starting from the `values` in its columns. A string is a reason to filter one."""
        return (values,)

    def records(self, value: Record, plan: "FilePlan") -> list[Any] | None:
        """Give the records in a JSON value that has one of the `wrappers`, or None if it is not this tool's."""
        return list_at(value, *self.wrappers) or None


def dig(record: Any, *path: str) -> Any:
    """Follow keys into nested objects, and give None where one is missing."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def list_at(record: Any, *keys: str) -> list[Any]:
    """Give the first list that one of the keys holds, or an empty one."""
    return next((value for key in keys if isinstance(value := dig(record, key), list)), [])
