"""The ids to purge: a list, a table with an id column, or the result of an X compliance job."""

import csv
import json
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tollspark.collect.id_list import read_list_file, separator_of
from tollspark.core.errors import InputError
from tollspark.inputs.columns import choose
from tollspark.inputs.fields import clean_ids
from tollspark.inputs.settings import Columns

MAX_BYTES = 200 << 20


def read_ids(paths: Sequence[str], typed: Sequence[str] = ()) -> set[str]:
    """Gather the ids in these files and those `typed` as options. One that a spreadsheet rounded is an error."""
    return _clean_ids(list(typed), "--id").union(*(_clean_ids(list(_listed(path)), path) for path in paths))


def _clean_ids(ids: list[str], origin: str) -> set[str]:
    cleaned, ruined = clean_ids(pa.array(ids, pa.string()))
    if ruined.any():
        raise InputError(
            f"{origin} has the id {ids[int(ruined.argmax())]}, which a spreadsheet has rounded. Give the ids as text."
        )
    return set(cleaned.drop_null().to_pylist())


def _listed(path: str) -> Iterator[str]:
    text = read_list_file(path, "the path given to --ids", MAX_BYTES)
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if lines and lines[0][1].lstrip().startswith(("{", "[")):
        yield from (_compliance_id(line, f"{path}, line {number},") for number, line in lines)
    elif lines:
        separator = separator_of(lines[0][1], "\t;,")
        try:
            yield from _column(list(csv.reader((line for _, line in lines), delimiter=separator, strict=True)), path)
        except csv.Error as error:
            raise InputError(f"{path} is not valid CSV: {error}. List one id a line.") from None


def _compliance_id(line: str, place: str) -> str:
    try:
        post_id = json.loads(line)["id"]
    except (ValueError, KeyError, TypeError):
        post_id = None
    if type(post_id) not in (str, int):
        raise InputError(f"{place} is not a JSON object with an `id`. Download the compliance result again.")
    return str(post_id)


def _column(rows: list[list[str]], path: str) -> Iterator[str]:
    name = choose(rows[0], Columns()).get("id")
    place = rows[0].index(name) if name else 0
    for row in rows[bool(name) :]:
        if len(row) <= place or (not name and (len(row) > 1 or len(row[0].split()) > 1)):
            raise InputError(
                f"{path} has a line that gives no single id: {','.join(row)[:60]!r}. List one id a line, or add a "
                "header that names the `id` column."
            )
        yield row[place]
