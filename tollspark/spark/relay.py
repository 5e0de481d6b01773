"""Parquet parts that tasks write to a file system which only the JVM can open.

A task builds each part in memory, and gives its bytes to Spark as one row. Spark has no writer of whole files, but its
text writer copies a string as it is, and ends it with a separator: here, the four bytes that end every Parquet file.
"""

import errno
import hashlib
import io
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.fs.base import FileInfo, FileSystem
from tollspark.fs.files import file_system, literal_uri, walk
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.reading import Piece
from tollspark.spark.executor import Executor
from tollspark.spark.parts import Encoding, Parts
from tollspark.spark.readers import Consumer, Files, read_files
from tollspark.spark.tables import partition_id, write_table

SCHEMA = "address string, content string"
RELAYED_PART_BYTES = 24 << 20
"""The JVM holds a few copies of a part for each running task, so none should be much larger."""
_MAGIC = "PAR1"
_MOVE_THREADS = 8


class MemoryFiles(FileSystem):
    """`contents` holds each file by its path. There are no folders, and a task that is sent these gets a copy."""

    atomic_rename = open_to_workers = open_to_spark = False

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}

    def absolute(self, path: str) -> str:
        """The path itself."""
        return path

    uri = absolute

    def info(self, path: str) -> FileInfo | None:
        """Describes the file, or gives None."""
        return FileInfo(path, len(self.contents[path]), 0) if path in self.contents else None

    def children(self, folder: str) -> list[FileInfo]:
        """The files directly below a path."""
        return [file for file in self.glob("*") if file.path.rpartition("/")[0] == folder]

    def glob(self, pattern: str) -> list[FileInfo]:
        """The files that match, sorted by path."""
        return list(filter(None, (self.info(path) for path in sorted(self.contents) if fnmatchcase(path, pattern))))

    def open(self, path: str) -> BinaryIO:
        """A stream of the file."""
        if path not in self.contents:
            raise FileNotFoundError(errno.ENOENT, "There is no such file", path)
        return io.BytesIO(self.contents[path])

    @contextmanager
    def create(self, path: str, overwrite: bool = True) -> Iterator[BinaryIO]:
        """A stream whose content becomes the file."""
        yield (stream := io.BytesIO())
        if not overwrite and path in self.contents:
            raise FileExistsError(errno.EEXIST, "It exists already", path)
        self.contents[path] = stream.getvalue()

    def replace(self, source: str, destination: str) -> None:
        """Gives a file another path."""
        self.contents[destination] = self.contents.pop(source)

    def delete(self, path: str) -> None:
        """Removes a file, if it exists."""
        self.contents.pop(path, None)

    def digest(self, path: str) -> str:
        """The SHA-256 of a file's content, in hex."""
        return hashlib.sha256(self.read(path)).hexdigest()


@dataclass(frozen=True)
class Relay:
    """Stands in for some folders in tasks. It passes parts through `scratch`, on the folders' own file system."""

    scratch: str
    files: MemoryFiles = field(default_factory=MemoryFiles)
    folders: list[str] = field(default_factory=list)

    def stand_in(self, parts: Parts) -> Parts:
        """What a task should write to instead. Send it together with the relay."""
        self.folders.append(parts.folder)
        return replace(parts, files=self.files)

    def written(self) -> Iterator[pa.RecordBatch]:
        """In a task: the parts that were finished since the last call, as rows of SCHEMA."""
        while self.files.contents:
            path, content = self.files.contents.popitem()
            folder, _, name = path.rpartition("/")
            ends = pa.py_buffer(np.array([0, len(content) - len(_MAGIC)], np.int32))
            text = pa.StringArray.from_buffers(1, ends, pa.py_buffer(content))
            yield pa.record_batch({"address": [f"{self.folders.index(folder)}~{len(content)}~{name}"], "content": text})

    def deliver(self, rows: DataFrame) -> None:
        """Run the tasks that give these rows of SCHEMA, and put their parts in place."""
        files = file_system(self.scratch)
        writer = rows.write.mode("overwrite").partitionBy("address")
        writer.text(files.uri(self.scratch), compression="none", lineSep=_MAGIC)

        def move(file: FileInfo) -> None:
            folder, size, name = file.path.split("/")[-2].removeprefix("address=").split("~")
            if file.size != int(size):
                raise RuntimeError(
                    f"Spark's text writer was given {size} bytes for {file.path}, and wrote {file.size}."
                )
            files.replace(file.path, f"{self.folders[int(folder)]}/{name}")

        for folder in self.folders:  # A file moves only into a folder that exists.
            files.write(f"{folder}/_SUCCESS", b"")
        with ThreadPoolExecutor(_MOVE_THREADS) as threads:
            list(threads.map(move, walk(files, self.scratch)))
        files.delete(self.scratch)


def rewrite_parts(
    changes: DataFrame,
    source: Parts,
    destinations: Iterable[Parts],
    function: Callable[[Parts, str, pa.Scalar, list[Parts]], None],
    scratch: str,
) -> None:
    """In tasks, call the function with the `source`, the `part` and the `change` of each row, and the destinations."""
    if source.files.open_to_workers:
        written = list(destinations)

        def in_place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for name, change in zip(batch["part"].to_pylist(), batch["change"], strict=True):
                    function(source, name, change, written)
            yield from ()

        changes.mapInArrow(in_place, "nothing int").collect()
        return
    if not (names := [row.part for row in changes.select("part").collect()]):
        return
    relay, received = Relay(scratch), Parts(MemoryFiles(), source.folder, source.encoding)
    written = list(map(relay.stand_in, destinations))

    def relayed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for name, content, change in zip(batch["part"].to_pylist(), batch["content"], batch["change"], strict=True):
                received.files.write(path := f"{received.folder}/{name}", content.as_py())
                function(received, name, change, written)
                received.files.delete(path)
                yield from relay.written()

    paths = [literal_uri(source.files, f"{source.folder}/{name}") for name in names]
    parts = changes.sparkSession.read.format("binaryFile").load(paths)
    parts = parts.select(F.col("_metadata.file_name").alias("part"), "content")
    relay.deliver(parts.join(changes, "part").mapInArrow(relayed, SCHEMA))


def write_in_one_pass(
    executor: Executor,
    plans: Files,
    large: Collection[int],
    plain: Consumer,
    writing: Callable[[Relay | None], Consumer],
    schema: str,
    folder: str,
) -> None:
    """Write the rows, of a SQL `schema`, that consumers make of all files, as the table in a folder.

    The consumer that `writing` makes gets the `large` files, and may get the others in place of the `plain` one. It is
    given a relay where tasks cannot write their parts in place.
    """
    table = executor.parts(folder, Encoding())
    if table.files.open_to_workers:
        write_table(read_files(executor, plans, writing(None), schema), folder)
        return
    if small := {file: plan for file, plan in plans.items() if file not in large}:
        write_table(read_files(executor, small, plain, schema), folder)
    if large:
        relay = Relay(f"{table.folder}-relayed")
        consume = _relaying(writing(relay), relay, relay.stand_in(table))
        relay.deliver(read_files(executor, {file: plans[file] for file in large}, consume, SCHEMA))


def _relaying(consume: Consumer, relay: Relay, table: Parts) -> Consumer:
    """One query has one output, so the consumer's rows travel as parts too."""
    names: list[str] = []

    def relayed(file: int, batches: Iterator[RawBatch], piece: Piece | None) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []
        for rows in itertools.chain(consume(file, batches, piece), [None]):
            held += [rows] if rows else []
            if held and (rows is None or sum(one.nbytes for one in held) >= RELAYED_PART_BYTES):
                # A task that is run again must write the same names.
                names.append(f"part-relayed-{partition_id()}-{len(names)}.parquet")
                table.write(names[-1], [pa.Table.from_batches(held)])
                held = []
            yield from relay.written()

    return relayed
