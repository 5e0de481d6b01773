"""The parts of docs/reference.md that are written from the code."""

import json
import typing
from collections.abc import Iterable, Iterator

import click
from pydantic import BaseModel

from tollspark.analysis.tables import schemas
from tollspark.cli import COMMANDS, tollspark
from tollspark.config import Config
from tollspark.inputs.columns import USUAL_NAMES
from tollspark.inputs.layouts import LAYOUTS
from tollspark.report.wording import REFIT_REASONS, WARNINGS

ROWS = {
    "scores": "A row for each post. `lang` is stated or detected, and `input_label` is the post's own rating. The "
    "columns of `input.keep_columns` follow",
    "mentions": "A row for each post and keyword theme that it mentions",
    "rejects": "A row for each unusable record",
    "shares": "A row for each class",
    "trends": "A row for each day and class",
    "summary": "One row. `status` is `ok`, `stale` or `failed`, and `scored_in` is the run that a stale target's rows "
    "are from. `corrected_share` is the share of given labels and answers that the model had wrong",
    "subject_shares": "A row for each subject and class",
    "group_shares": "A row for each class and each value of a kept column that has five posts",
    "comparisons": "A row for each class, and one with a null `label` for the net sentiment",
    "themes": "A row for each theme. `part_of_negative` is its part of all the negative posts",
    "theme_shares": "A row for each theme and class, with the words that are typical of both",
    "theme_trends": "A row for each keyword theme, day and class",
    "ratings": "A row for each rating that the posts came with",
    "events": "A row for each unusual day of the history. `size` is in standard deviations",
    "history/shares": "A row for each class, over all runs",
    "history/trends": "A row for each day and class, over all runs",
    "history/themes": "A row for each day and theme, over all runs",
}
_INTERNAL = ("diagnostics/", "history/days", "history/baseline")


def sections() -> dict[str, Iterable[str]]:
    """The lines of each list, by the heading that it stands under."""
    layouts = (one for one in LAYOUTS if one.name)
    return {
        "Commands": _commands({name: tollspark.get_command(None, name) for name in COMMANDS}, set()),
        "Settings": _settings(Config),
        "Tables": _tables(),
        "Warnings": (f"- `{code}`: {one.first_sentence}" for code, one in WARNINGS.items()),
        "Reasons for a new model": (f"- `{code}`: {reason}" for code, reason in REFIT_REASONS.items()),
        "Usual column names": (f"- `{field}`: {names.replace(' ', ', ')}" for field, names in USUAL_NAMES.items()),
        "Layouts": [f"- {', '.join(one.name for one in layouts)}"],
    }


def _commands(commands: dict[str, click.Command], explained: set[tuple], prefix: str = "") -> Iterator[str]:
    """An option that several commands share is explained at the first."""
    for name, command in commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command.commands, explained, f"{name} ")
            continue
        options = {(one.opts[0], one.help): one for one in command.params if isinstance(one, click.Option)}
        arguments = "".join(
            f" {one.metavar or one.name.upper()}" for one in command.params if one not in options.values()
        )
        shared = ", ".join(f"`{flag}`" for flag, meaning in options if (flag, meaning) in explained)
        summary = " ".join(command.help.partition("\n\n")[0].split())
        yield f"- **`{prefix}{name}{arguments}`**: {summary}" + (f" It takes {shared}." if shared else "")
        yield from (f"  - `{flag}`: {meaning}" for flag, meaning in options if (flag, meaning) not in explained)
        explained.update(options)


def _section(kind: object) -> type[BaseModel] | None:
    kinds = (kind, *typing.get_args(kind))
    return next((one for one in kinds if isinstance(one, type) and issubclass(one, BaseModel)), None)


def _settings(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        key, section = prefix + name, _section(field.annotation)
        if section and name not in ("sources", "targets"):
            yield from _settings(section, f"{key}.")
        else:
            unset = field.is_required() or field.get_default(call_default_factory=True) in (None, (), {}, "")
            choices = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
            meaning = " ".join(field.description.split())
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            yield f"- `{key}`{'' if unset else f' (`{json.dumps(field.default)}`)'}: {meaning}"


def _tables() -> Iterator[str]:
    for name, schema in schemas().items():
        if not name.startswith(_INTERNAL):
            yield f"- **`{name}/`**: {ROWS[name]}. Columns: {', '.join(f'`{one}`' for one in schema.names[2:])}."
