"""The one Python pass of an ingest: files or a DataFrame in, staged rows out.

Executors open local files themselves, which spares sending every text from the JVM to Python. Files behind a Hadoop
URI can only be read by the JVM, so they come through Spark's Parquet, text or whole-file reader.
"""

import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.core.schemas import sql_type
from tollspark.execution.spark import balanced
from tollspark.fs.files import file_system, is_local, literal_uri
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.cleaning import Cleaner, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.json import read_json_lines
from tollspark.inputs.formats.parquet import as_batch, needed_columns
from tollspark.inputs.reading import PIECE_BYTES, Piece, pieces_of, read
from tollspark.stages.columns import numbered
from tollspark.stages.ingest.direct_write import Bypass

MAX_WHOLE_FILE = 256 << 20
# Less work than this is not worth a task of its own.
_TASK_BYTES = 8 << 20
_PATH, _PLACE = "_tollspark_path", "_tollspark_place"
_HADOOP_CODECS = {"gzip": ".gz", "bzip2": ".bz2"}

Batches = Iterable[pa.RecordBatch]
Files = dict[int, FilePlan]


def staged_schema(rules: Rules) -> str:
    return ", ".join(f"{column.name} {sql_type(column.type)}" for column in rules.schema)


def stage_files(spark: SparkSession, plans: Sequence[FilePlan], rules: Rules, bypass: Bypass | None) -> DataFrame:
    """Without the posts that the `bypass` takes."""
    routes: dict[tuple[Any, ...], Files] = {}
    seen: dict[str, int] = {}
    for file, plan in enumerate(plans):
        # Spark's readers tell rows apart by path, so a file that two inputs name needs a second reader.
        seen[plan.name] = seen.get(plan.name, 0) + 1
        route = _route(plan)
        schema = tuple(plan.types.items()) if route is _parquet else None
        routes.setdefault((route, schema, route is _local or seen[plan.name]), {})[file] = plan
    frames = [
        _local(spark, files, rules, bypass) if route is _local else route(spark, files, rules)
        for (route, *_), files in routes.items()
    ]
    return functools.reduce(DataFrame.union, frames)


def _route(plan: FilePlan) -> Callable[[SparkSession, Files, Rules], DataFrame]:
    if is_local(plan.file.path):
        return _local
    if plan.format == "parquet" and plan.spark_can_read and not plan.compression:
        return _parquet
    if plan.splits_at_lines:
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


def _share_out(pieces: list[Piece], cores: int) -> list[list[Piece]]:
    weights = [piece.weight for piece in pieces]
    return balanced(pieces, weights, max(1, min(cores, sum(weights) // _TASK_BYTES)), PIECE_BYTES)


def _local(spark: SparkSession, files: Files, rules: Rules, bypass: Bypass | None = None) -> DataFrame:
    cores = spark.sparkContext.defaultParallelism
    size = min(PIECE_BYTES, max(_TASK_BYTES, sum(plan.file.size for plan in files.values()) // cores))
    tasks = _share_out([piece for file, plan in files.items() for piece in pieces_of(plan, file, size)], cores)

    def stage(numbers: Batches) -> Iterator[pa.RecordBatch]:
        for task in [number for batch in numbers for number in batch.column(0).to_pylist()]:
            for piece in tasks[task]:
                staged = Cleaner(files[piece.file], piece.file, rules).stage(_read_piece(files[piece.file], piece))
                yield from bypass.divert(piece, staged) if bypass else staged

    return spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(stage, staged_schema(rules))


def _read_piece(plan: FilePlan, piece: Piece) -> Iterator[RawBatch]:
    try:
        with open(plan.file.path, "rb", buffering=1 << 18) as stream:
            yield from read(stream, plan, piece.start, piece.end)
    except OSError as error:
        raise InputError(
            f"An executor cannot read {plan.name}: {error.strerror or error}. On a cluster, a local path must exist "
            "on every machine; otherwise give an hdfs://, s3a:// or gs:// URI."
        ) from None


def _bare(path: str) -> str:
    return re.sub(r"^[A-Za-z][\w+.-]*:", "", path).lstrip("/")


def _load(spark: SparkSession, files: Files, source: str) -> DataFrame:
    paths = dict.fromkeys(plan.file.path for plan in files.values())
    uris = [literal_uri(file_system(path), path) for path in paths]
    return spark.read.format(source).option("recursiveFileLookup", "true").load(uris)


def _stage_by_file(
    rows: DataFrame, files: Files, rules: Rules, parse: Callable[[Iterable[pa.Table], FilePlan], Iterator[RawBatch]]
) -> DataFrame:
    """Hand each file's run of rows to `parse`."""
    at_path: dict[str, list[int]] = {}
    for file, plan in files.items():
        at_path.setdefault(_bare(plan.file.path), []).append(file)

    def stage(batches: Batches) -> Iterator[pa.RecordBatch]:
        for path, runs in itertools.groupby(_runs(batches, _PATH), lambda run: run[0]):
            found = at_path.get(_bare(unquote(path))) or at_path[_bare(path)]
            tables: Iterable[pa.Table] = (table for _, table in runs)
            tables = list(tables) if len(found) > 1 else tables  # The members of one zip.
            for file in found:
                yield from Cleaner(files[file], file, rules).stage(parse(tables, files[file]))

    return rows.mapInArrow(stage, staged_schema(rules))


def _runs(parts: Iterable[pa.RecordBatch | pa.Table], column: str) -> Iterator[tuple[Any, pa.Table]]:
    """Slices in which a column has one value."""
    for part in parts:
        table = pa.table(part)
        values = table[column].combine_chunks()
        starts = np.flatnonzero(np.diff(values.dictionary_encode().indices.to_numpy(), prepend=-1)).tolist()
        for start, end in itertools.pairwise([*starts, len(table)]):
            yield values[start].as_py(), table.slice(start, end - start)


def _typed_rows(names: Sequence[str], tables: Iterable[pa.Table], plan: FilePlan) -> Iterator[RawBatch]:
    for table in tables:
        yield as_batch(pa.table(table.columns[: len(names)], names=names), plan, table[_PLACE].to_numpy() + 1)


def _parquet(spark: SparkSession, files: Files, rules: Rules) -> DataFrame:
    frame = _load(spark, files, "parquet")
    names = list(dict.fromkeys(name for plan in files.values() for name in needed_columns(plan, frame.columns)))
    where = F.col("_metadata.file_path").alias(_PATH), F.col("_metadata.row_index").alias(_PLACE)
    return _stage_by_file(frame.select(*numbered(names), *where), files, rules, functools.partial(_typed_rows, names))


def _lines(spark: SparkSession, files: Files, rules: Rules) -> DataFrame:
    def parse(tables: Iterable[pa.Table], plan: FilePlan) -> Iterator[RawBatch]:
        for start, runs in itertools.groupby(_runs(tables, _PLACE), lambda run: run[0]):
            lines = (line for _, table in runs for line in table["line"].to_pylist())
            yield from read_json_lines(enumerate(lines, 1), plan, f"after byte {start}, line" if start else "line")

    rows = _load(spark, files, "text").select(
        F.col("value").cast("binary").alias("line"),
        F.col("_metadata.file_path").alias(_PATH),
        F.col("_metadata.file_block_start").alias(_PLACE),
    )
    return _stage_by_file(rows, files, rules, parse)


def _whole(spark: SparkSession, files: Files, rules: Rules) -> DataFrame:
    def parse(tables: Iterable[pa.Table], plan: FilePlan) -> Iterator[RawBatch]:
        for table in tables:
            yield from read(io.BytesIO(table["content"][0].as_py()), plan)

    rows = _load(spark, files, "binaryFile").select("content", F.col("_metadata.file_path").alias(_PATH))
    return _stage_by_file(rows, files, rules, parse)


def stage_frame(frame: DataFrame, plan: FilePlan, rules: Rules) -> DataFrame:
    names = needed_columns(plan, frame.columns)

    def stage(batches: Batches) -> Iterator[pa.RecordBatch]:
        return Cleaner(plan, 0, rules).stage(_typed_rows(names, map(pa.table, batches), plan))

    rows = frame.select(*numbered(names), F.monotonically_increasing_id().alias(_PLACE))
    return rows.mapInArrow(stage, staged_schema(rules))
