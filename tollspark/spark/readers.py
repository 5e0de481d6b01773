"""Getting the records of input files to Python tasks.

Where tasks can open the files, they do, which spares sending every text from the JVM to Python. Other files come
through Spark: whole, or if they are large, through its Parquet or text reader.
"""

import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.fs.base import FileSystem
from tollspark.fs.catalog import Catalog
from tollspark.fs.files import file_systems, literal_uri
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.json import read_json_lines
from tollspark.inputs.formats.parquet import as_batch, needed_columns
from tollspark.inputs.reading import Piece, read
from tollspark.spark.executor import Executor, balanced
from tollspark.spark.relay import TASK_BYTES
from tollspark.spark.tables import Batches, file_metadata, numbered, runs_of

MAX_WHOLE_FILE = 256 << 20
# A whole file crosses to Python several times as fast as its rows, but only one task can take it.
_SPLIT_BYTES = 64 << 20
# Less work than this is not worth a task of its own.
_LEAST_BYTES = 8 << 20
_PATH, _PLACE = "_tollspark_path", "_tollspark_place"
_HADOOP_CODECS = {"gzip": ".gz", "bzip2": ".bz2"}

Files = dict[Piece, FilePlan]
Records = Iterator[tuple[Piece, Iterator[RawBatch]]]
"""One task's share of the records, piece by piece."""


@dataclass(frozen=True)
class _Request:
    executor: Executor
    systems: dict[str, FileSystem]
    frame: DataFrame | None
    task: Callable[[Records], Iterator[pa.RecordBatch]]
    schema: str


def read_pieces(
    executor: Executor,
    pieces: Files,
    frame: DataFrame | None,
    task: Callable[[Records], Iterator[pa.RecordBatch]],
    schema: str,
) -> DataFrame:
    """The rows, of a SQL `schema`, that tasks make of the records. A `frame` stands in for the only piece's file."""
    request = _Request(executor, file_systems(plan.file.path for plan in pieces.values()), frame, task, schema)
    routes: dict[tuple[Any, ...], Files] = {}
    seen: dict[str, int] = {}
    for piece, plan in pieces.items():
        # Spark's readers tell rows apart by path, so a file that two inputs name needs a second reader.
        seen[plan.name] = seen.get(plan.name, 0) + 1
        route = _route(plan, request.systems[plan.file.path])
        alike = piece if route is _table else tuple(plan.types.items()) if route is _parquet else None
        routes.setdefault((route, alike, route is _in_tasks or seen[plan.name]), {})[piece] = plan
    return functools.reduce(_union, [route(request, files) for (route, *_), files in routes.items()])


def require_readable_files(plans: Sequence[FilePlan]) -> None:
    """Raises the InputError that `read_pieces` would, for a file that no route can read."""
    systems = file_systems(plan.file.path for plan in plans)
    for plan in plans:
        _route(plan, systems[plan.file.path])


def _union(first: DataFrame, second: DataFrame) -> DataFrame:
    return first.union(second)


def _route(plan: FilePlan, system: FileSystem) -> Callable[[_Request, Files], DataFrame]:
    if plan.format == "dataframe":
        return _table
    if system.open_to_workers:
        return _in_tasks
    if plan.file.name.startswith(("_", ".")):
        raise InputError(f"Spark passes over {plan.name}, since its name starts with _ or a dot. Rename it.")
    if plan.file.size > _SPLIT_BYTES and plan.format == "parquet" and plan.spark_can_read and not plan.compression:
        return _parquet
    if plan.file.size > _SPLIT_BYTES and plan.splits_at_lines:
        return _lines
    if plan.file.size <= MAX_WHOLE_FILE:
        return _whole
    suffix = _HADOOP_CODECS.get(plan.compression or "")
    if plan.format == "jsonl" and plan.encoding == "utf-8" and suffix and plan.file.path.endswith(suffix):
        return _lines
    raise InputError(
        f"{plan.name} has {plan.file.size >> 20:,} MB. Behind a Hadoop URI such a file is read in one piece, of at "
        f"most {MAX_WHOLE_FILE >> 20} MB. Split it, or save it as UTF-8 JSON Lines or as Parquet with times in "
        "microseconds, which have no limit."
    )


def _table(request: _Request, files: Files) -> DataFrame:
    ((piece, plan),), task, frame = files.items(), request.task, request.frame  # The request cannot be sent to tasks.
    frame = cast(Catalog, request.systems[plan.file.path]).frame(plan.file.path) if frame is None else frame
    names = needed_columns(plan, frame.columns)
    rows = frame.select(*numbered(names), F.monotonically_increasing_id().alias(_PLACE))
    return rows.mapInArrow(
        lambda batches: task(iter([(piece, _typed_rows(names, map(pa.table, batches), plan))])), request.schema
    )


def _in_tasks(request: _Request, files: Files) -> DataFrame:
    weights, task = [piece.weight for piece in files], request.task
    systems = {piece: request.systems[plan.file.path] for piece, plan in files.items()}
    cores = max(1, min(request.executor.n_cores, sum(weights) // _LEAST_BYTES))
    tasks = balanced(list(files), weights, cores, TASK_BYTES)

    def records(numbers: Batches) -> Records:
        for piece in [piece for batch in numbers for number in batch[0].to_pylist() for piece in tasks[number]]:
            yield piece, _read_piece(systems[piece], files[piece], piece)

    numbers = request.executor.spark.range(len(tasks), numPartitions=len(tasks))
    return numbers.mapInArrow(lambda batches: task(records(batches)), request.schema)


def _read_piece(system: FileSystem, plan: FilePlan, piece: Piece) -> Iterator[RawBatch]:
    try:
        with system.open(plan.file.path) as stream:
            yield from read(stream, plan, piece.start, piece.end)
    except OSError as error:
        raise InputError(
            f"An executor cannot read {plan.name}: {error.strerror or error}. On a cluster, a local path must exist "
            "on every machine; otherwise give an hdfs://, s3a:// or gs:// URI."
        ) from None


def _bare(path: str) -> str:
    return re.sub(r"^[A-Za-z][\w+.-]*:", "", path).lstrip("/")


def _load(request: _Request, files: Files, source: str) -> DataFrame:
    paths = dict.fromkeys(plan.file.path for plan in files.values())
    uris = [literal_uri(request.systems[path], path) for path in paths]
    return request.executor.spark.read.format(source).option("recursiveFileLookup", "true").load(uris)


def _by_file(
    request: _Request,
    rows: DataFrame,
    files: Files,
    parse: Callable[[Iterable[pa.Table], FilePlan], Iterator[RawBatch]],
) -> DataFrame:
    """Hand each file's run of rows to `parse`."""
    at_path, task = dict[str, list[Piece]](), request.task
    for piece, plan in files.items():
        at_path.setdefault(_bare(plan.file.path), []).append(piece)

    def records(batches: Batches) -> Records:
        for path, runs in itertools.groupby(runs_of(batches, _PATH), lambda run: run[0]):
            found = at_path.get(_bare(unquote(path))) or at_path[_bare(path)]
            tables: Iterable[pa.Table] = (table for _, table in runs)
            tables = list(tables) if len(found) > 1 else tables  # The members of one zip.
            for piece in found:
                yield piece, parse(tables, files[piece])

    return rows.mapInArrow(lambda batches: task(records(batches)), request.schema)


def _typed_rows(names: Sequence[str], tables: Iterable[pa.Table], plan: FilePlan) -> Iterator[RawBatch]:
    for table in tables:
        yield as_batch(pa.table(table.columns[: len(names)], names=names), plan, table[_PLACE].to_numpy() + 1)


def _parquet(request: _Request, files: Files) -> DataFrame:
    frame = _load(request, files, "parquet")
    names = list(dict.fromkeys(name for plan in files.values() for name in needed_columns(plan, frame.columns)))
    where = file_metadata(frame, "file_path").alias(_PATH), file_metadata(frame, "row_index").alias(_PLACE)
    return _by_file(request, frame.select(*numbered(names), *where), files, functools.partial(_typed_rows, names))


def _lines(request: _Request, files: Files) -> DataFrame:
    def parse(tables: Iterable[pa.Table], plan: FilePlan) -> Iterator[RawBatch]:
        for start, runs in itertools.groupby(runs_of(tables, _PLACE), lambda run: run[0]):
            lines = (line for _, table in runs for line in table["line"].to_pylist())
            yield from read_json_lines(enumerate(lines, 1), plan, f"after byte {start}, line" if start else "line")

    rows = _load(request, files, "text").select(
        F.col("value").cast("binary").alias("line"),
        F.col("_metadata.file_path").alias(_PATH),
        F.col("_metadata.file_block_start").alias(_PLACE),
    )
    return _by_file(request, rows, files, parse)


def _whole(request: _Request, files: Files) -> DataFrame:
    def parse(tables: Iterable[pa.Table], plan: FilePlan) -> Iterator[RawBatch]:
        for table in tables:
            yield from read(io.BytesIO(table["content"][0].as_py()), plan)

    rows = _load(request, files, "binaryFile").select("content", F.col("_metadata.file_path").alias(_PATH))
    return _by_file(request, rows, files, parse)
