"""Writes the schemas in this folder, and the docs' tables of keys and of layouts: python -m schemas.generate."""

import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from tollspark.analysis.tables import schemas
from tollspark.config import Config
from tollspark.core.schemas import LABEL
from tollspark.inputs.layouts import LAYOUTS
from tollspark.store.run import RUN_VERSION, Manifest

ROOT = Path(__file__).parent.parent
_MARKER = "## Every key\n"
_LAYOUT_TABLE = re.compile(r"^\| Layout \|.*\n(\|.*\n)*", re.MULTILINE)
_DOCUMENTED_ELSEWHERE = {"collect": "collecting.md"}


def _json(document: object) -> str:
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _section(kind: object) -> type[BaseModel] | None:
    kinds = (kind, *typing.get_args(kind))
    return next((one for one in kinds if isinstance(one, type) and issubclass(one, BaseModel)), None)


def _key_rows(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        key, section = prefix + name, _section(field.annotation)
        if key in _DOCUMENTED_ELSEWHERE:
            yield f"| `{key}` | | See [{_DOCUMENTED_ELSEWHERE[key]}]({_DOCUMENTED_ELSEWHERE[key]}). |"
        elif section and key not in ("sources", "targets"):
            yield from _key_rows(section, f"{key}.")
        else:
            unset = field.is_required() or field.get_default(call_default_factory=True) in (None, (), {})
            choices = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
            meaning = " ".join((field.description or "").split())
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            yield f"| `{key}` | {'' if unset else f'`{json.dumps(field.default)}`'} | {meaning} |"


def _layout_rows() -> Iterator[str]:
    yield from ["| Layout | Reads | Told by |", "|---|---|---|"]
    for layout in (layout for layout in LAYOUTS if layout.name):
        names = (choices.split("|")[0] for choices in layout.signature[:4] if not choices.startswith("column "))
        told_by = ", ".join(f"`{name}`" for name in names) or "Its content"
        yield f"| {layout.name} | {(layout.__doc__ or '').splitlines()[0]} | {told_by} |"


def generated() -> dict[Path, str]:
    tables = {
        name: {field.name: "string, int64 or double" if field.type == LABEL else str(field.type) for field in schema}
        for name, schema in schemas().items()
    }
    page, inputs = ROOT / "docs/configuration.md", ROOT / "docs/inputs.md"
    rows = ["| Key | Default | Meaning |", "|---|---|---|", *_key_rows(Config)]
    return {
        ROOT / "schemas/config.json": _json(Config.model_json_schema()),
        ROOT / "schemas/manifest.json": _json(Manifest.model_json_schema()),
        ROOT / "schemas/tables.json": _json({"format_version": RUN_VERSION, "tables": tables}),
        inputs: _LAYOUT_TABLE.sub(lambda _: "".join(f"{row}\n" for row in _layout_rows()), inputs.read_text()),
        page: page.read_text().partition(_MARKER)[0] + _MARKER + "\n" + "\n".join(rows) + "\n",
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
