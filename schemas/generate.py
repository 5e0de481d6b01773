"""Writes the schemas in this folder, and the lists of docs/reference.md: python -m schemas.generate."""

import json
import re
from pathlib import Path

from schemas.reference import sections
from tollspark.analysis.tables import schemas
from tollspark.config import Config
from tollspark.core.schemas import LABEL
from tollspark.store.run import RUN_VERSION, Manifest

ROOT = Path(__file__).parent.parent


def _json(document: object) -> str:
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _filled(page: str) -> str:
    """The page, with the list under each of these headings written again."""
    for heading, lines in sections().items():
        start, end = re.search(rf"^## {heading}\n(?s:.*?)^((?: *- .*\n)+)", page, re.MULTILINE).span(1)
        page = page[:start] + "".join(f"{line}\n" for line in lines) + page[end:]
    return page


def generated() -> dict[Path, str]:
    tables = {
        name: {field.name: "string, int64 or double" if field.type == LABEL else str(field.type) for field in schema}
        for name, schema in schemas().items()
    }
    page = ROOT / "docs/reference.md"
    return {
        ROOT / "schemas/config.json": _json(Config.model_json_schema()),
        ROOT / "schemas/manifest.json": _json(Manifest.model_json_schema()),
        ROOT / "schemas/tables.json": _json({"format_version": RUN_VERSION, "tables": tables}),
        page: _filled(page.read_text()),
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
