"""A run's table as a CSV or xlsx file, written a batch at a time."""

import heapq
import io
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.errors import InputError
from tollspark.core.schemas import has_own
from tollspark.core.spreadsheets import XLSX_MAX_ROWS, write_csv, write_xlsx
from tollspark.fs.files import file_system, is_local, walk
from tollspark.report.selection import URGENCY, Selection, Wanted
from tollspark.store.run import RunFolder, opened_part, require_collections

Item = TypeVar("Item")

_HELD, _BLOCK = 200_000, 200

_BATCH_ROWS = 4096
_TO_ACT_ON = (
    *("collection", "created_at", "text", "link", "author_name", "subject", "label", "confidence"),
    *("theme", "theme_labels", "reach", "input_label", "id"),
)
_WIDTHS = {"collection": 18, "created_at": 20, "text": 90, "link": 40, "author_name": 20, "theme_labels": 36, "id": 24}
_PER_CLASS = {"probabilities": "probability", "shares": "share", "low": "low", "high": "high"}


def sorted_on_disk(items: Iterable[Item], key: Callable[[Item], Any], held: int = _HELD) -> Iterator[Item]:
    """A stable merge sort that holds about `held` items at once. Its temporary files have no names."""
    remaining, parts = iter(items), []
    with ExitStack() as files:
        while part := sorted(itertools.islice(remaining, held), key=key):
            file = files.enter_context(tempfile.TemporaryFile())
            for start in range(0, len(part), _BLOCK):
                pickle.dump(part[start : start + _BLOCK], file)
            parts.append(_read(file))
        yield from heapq.merge(*parts, key=key)


def _read(file: IO[bytes]) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield from pickle.load(file)


def export(run: RunFolder, table: str, path: str, collections: Sequence[str] = (), wanted: Wanted | None = None) -> int:
    """The format follows the path's ending. Returns the number of rows.

    Scores are sorted by target, the most negative first. Those that are `wanted` are sorted by urgency alone.
    """
    ending = Path(path).suffix.lower()
    if ending not in (".csv", ".xlsx"):
        raise InputError(f"Cannot tell which format {path} should have. End its name with .csv or .xlsx.")
    if table not in (tables := tables_of(run)):
        raise InputError(f"{run.folder} has no table {table}. Choose one of {', '.join(tables)}.")
    if wanted and table != "scores":
        raise InputError(f"Only posts can be chosen by label, theme, day and so on. Leave out --table {table}.")
    require_collections(run, [name for name in collections if name not in run.manifest.alerts.failed_targets])
    with opened_part(run, run.parts(table)[0]) as file:
        schema = file.schema_arrow
    selection, shown = Selection(run, wanted) if wanted else None, schema.names
    if selection:
        shown = [*(name for name in _TO_ACT_ON if name in shown), *shown[shown.index("text_key") + 1 :]]
        shown = list(dict.fromkeys(shown))

    def batches(columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if selection is None:
            return _batches(run, table, columns, collections)
        return (
            one.select([*columns, URGENCY]) for one in selection.of(_batches(run, table, schema.names, collections))
        )

    if ending == ".xlsx" and (count := sum(map(len, batches(["collection"])))) > XLSX_MAX_ROWS:
        raise InputError(
            f"{path} would have {count:,} rows, and an xlsx sheet holds at most {XLSX_MAX_ROWS:,}. "
            "Export to a .csv file, or fewer targets with --collection."
        )
    header = [name for name, _ in _columns(pa.RecordBatch.from_pylist([], schema).select(shown), run)]
    rows: Iterator[Sequence[Any]] = (
        row for batch in batches(shown) for row in zip(*(_values(one) for _, one in _columns(batch, run)), strict=True)
    )
    if selection:
        rows = (row[:-1] for row in sorted_on_disk(rows, lambda row: -row[-1]))
    elif table == "scores" and has_own(header, "polarity"):
        name, polarity = header.index("collection"), header.index("polarity")
        # A stale target's rows may be older than the column.
        rows = sorted_on_disk(rows, lambda row: (row[name], row[polarity] or 0))
    with new_file(path) as stream:
        if ending == ".xlsx":
            return write_xlsx(
                stream, header, rows, table.rsplit("/", 1)[-1][:31], widths=_WIDTHS if selection else None
            )
        with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
            return write_csv(text, header, rows)


def tables_of(run: RunFolder) -> list[str]:
    """The names of the Parquet tables in a run, sorted, as `export` takes them."""
    parts = (file.path for file in walk(run.files, run.folder) if file.name.endswith(".parquet"))
    return sorted({part.removeprefix(f"{run.folder}/").rpartition("/")[0] for part in parts} - {""})


@contextmanager
def new_file(path: str) -> Iterator[IO[bytes]]:
    """A local file, outside any run, that appears only once it is whole."""
    if not is_local(path):
        raise InputError(f"{path} is not a local file. Write to a local path, and copy the file from there.")
    final = Path(RunFolder(path).folder)
    if any(folder.parent.name == "runs" and (folder / "manifest.json").exists() for folder in final.parents):
        raise InputError(f"{path} is inside a run, which must stay as it was published. Write somewhere else.")
    if final.exists() and not final.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file.")
    try:
        with file_system(path).create(str(final)) as stream:
            yield stream
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def _batches(
    run: RunFolder, table: str, columns: Sequence[str], collections: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    for part in run.parts(table):
        with opened_part(run, part) as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
                yield batch.filter(pc.is_in(batch["collection"], pa.array(collections))) if collections else batch


def _columns(batch: pa.RecordBatch, run: RunFolder) -> Iterator[tuple[str, pa.Array]]:
    """A cell holds one value, so each class's probability or share gets a column."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name in _PER_CLASS and pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
            for rank, label in enumerate(run.manifest.scale):
                yield f"{_PER_CLASS[name]}_{label}", pc.list_element(column, rank)
        elif name in ("words", "themes", "kinds") and column.type == pa.list_(pa.string()):
            yield name, pc.binary_join(column, "; ")
        elif name == "theme_labels":
            labels, spelled = column.flatten(), pa.array(list(map(str, run.manifest.scale)))
            pairs = pc.binary_join_element_wise(labels.field("theme"), spelled.take(labels.field("label_rank")), ": ")
            starts = pc.subtract(column.offsets, column.offsets[0])
            yield name, pc.binary_join(pa.ListArray.from_arrays(starts, pairs), "; ")
        elif name == "warnings" and column.type == pa.list_(pa.string()):
            yield name, pc.binary_join(column, " ")
        else:
            yield name, column


def _values(column: pa.Array) -> list[Any]:
    if column.type == pa.float32():  # By way of text, 0.3 stays 0.3 and does not become 0.30000001192092896.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    return column.to_pylist()
