"""Parquet parts that tasks write to a file system which only the JVM can open.

A task builds each part in memory, and gives its bytes to Spark as one row. Spark has no writer of whole files, but its
text writer copies a string as it is, and ends it with a separator: here, the four bytes that end every Parquet file.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.execution.parts import Parts
from tollspark.fs.files import FileInfo, file_system, literal_uri, walk
from tollspark.fs.memory import MemoryFiles

SCHEMA = "address string, content string"
RELAYED_PART_BYTES = 24 << 20
"""The JVM holds a few copies of a part for each running task, so none should be much larger."""
_MAGIC = "PAR1"
_MOVE_THREADS = 8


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
