"""Tasks that read and write whole files, on any file system.

Where Python cannot open one, Spark carries the files. Its reader of binary files brings them in. It has no such writer,
but its text writer copies a string as it is, and ends it with a separator: here, a Parquet file's last four bytes.
Letting Spark decode and encode the rows instead takes twice as long.
"""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tollspark.fs.base import FileInfo
from tollspark.fs.files import file_system, literal_uri, walk
from tollspark.fs.hadoop import CarriedFiles
from tollspark.spark.executor import Executor, balanced, freeze_imports
from tollspark.spark.parts import Part

SCHEMA = "address string, content string"
_MAGIC = "PAR1"
_MOVE_THREADS = 8
# Opening the models takes a task as long as scoring 100,000 posts. What Spark carries, it may hold all at once.
TASK_BYTES, _CARRIED_BYTES = 512 << 20, 128 << 20

Item = TypeVar("Item")
Steps = Iterator[None]
"""A task's work. It pauses whenever it has finished some files."""


class Relay:
    """Lets tasks write Parquet files below some folders, each of which is given with a scratch folder beside it.

    Those that Python cannot open must lie on one file system.
    """

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._closed = [folder for folder in folders if not file_system(folder).open_to_workers]
        self._scratch = folders[self._closed[0]] if self._closed else None

    def sent(self, steps: Steps) -> Iterator[pa.RecordBatch]:
        """In a task: takes the steps, and gives the files that Spark must carry out as rows of SCHEMA."""
        freeze_imports()
        CarriedFiles.written.clear()
        for _ in itertools.chain(steps, [None]):
            while CarriedFiles.written:
                path, content = CarriedFiles.written.popitem()
                place, folder = next(one for one in enumerate(self._closed) if path.startswith(f"{one[1]}/"))
                ends = pa.py_buffer(np.array([0, len(content) - len(_MAGIC)], np.int32))
                address = f"{len(content)}/{place}{path.removeprefix(folder)}".replace("/", "~")
                text = pa.StringArray.from_buffers(1, ends, pa.py_buffer(content))
                yield pa.record_batch({"address": [address], "content": text})

    def deliver(self, rows: DataFrame) -> None:
        """Run the tasks that give these rows of SCHEMA, and put their files in place."""
        if self._scratch is None:
            rows.collect()
            return
        files = file_system(self._scratch)

        def destination(file: FileInfo) -> str:
            size, place, *names = file.path.split("/")[-2].removeprefix("address=").split("~")
            if file.size != int(size):
                raise RuntimeError(f"Spark's text writer was given {size} bytes for {file.path}, not {file.size}.")
            return "/".join([self._closed[int(place)], *names])

        try:
            writer = rows.write.mode("overwrite").partitionBy("address")
            writer.text(files.uri(self._scratch), compression="none", lineSep=_MAGIC)
            moves = {file.path: destination(file) for file in walk(files, self._scratch)}
            with ThreadPoolExecutor(_MOVE_THREADS) as threads:
                # A file moves only into a folder that exists.
                folders = {path.rpartition("/")[0] for path in moves.values()}
                list(threads.map(lambda folder: files.write(f"{folder}/_SUCCESS", b""), folders))
                list(threads.map(files.replace, moves, moves.values()))
        finally:
            files.delete(self._scratch)

    def run(
        self, executor: Executor, function: Callable[[Iterator[Item]], Steps], inputs: Mapping[Item, Sequence[Part]]
    ) -> None:
        """Share items out among tasks that each call the function once. An item's parts can be read until the next."""
        items, needed = (
            list(inputs),
            [[one for part in own for one in (part, *part.dropped)] for own in inputs.values()],
        )
        carried = {
            _tail(part.path): (place, part)
            for place, own in enumerate(needed)
            for part in own
            if not part.files.open_to_workers
        }
        costs = [1 + sum(part.size for part in own) for own in needed]
        tasks = balanced(range(len(items)), costs, executor.n_cores, _CARRIED_BYTES if carried else TASK_BYTES)
        paths = {tail: part.path for tail, (_, part) in carried.items()}

        def received(batches: Iterable[pa.RecordBatch]) -> Iterator[Item]:
            rows = (row for batch in batches for row in batch.to_pylist())
            for place, own in itertools.groupby(rows, lambda row: row["place"]):
                CarriedFiles.received = {paths[row["tail"]]: row["content"] for row in own if row.get("tail")}
                yield items[place]
            CarriedFiles.received = {}

        if not tasks:
            return
        places = F.explode(_literal(tasks, "array<array<int>>")[F.col("id").cast("int")]).alias("place")
        rows = executor.spark.range(len(tasks), numPartitions=len(tasks)).select(places)
        if carried:
            rows = _with_files(rows, carried, tasks)
        self.deliver(rows.mapInArrow(lambda batches: self.sent(function(received(batches))), SCHEMA))


def _with_files(places: DataFrame, carried: Mapping[str, tuple[int, Part]], tasks: list[list[int]]) -> DataFrame:
    """Adds a row for each file, in the task of its item."""
    # Spark places a number by this hash, so these keys give each task a partition of its own.
    from sklearn.utils import murmurhash3_32

    partitions = murmurhash3_32(np.arange(50 * len(tasks), dtype=np.int32), 42) % len(tasks)
    keys = {place: int(np.argmax(partitions == number)) for number, task in enumerate(tasks) for place in task}
    uris = [literal_uri(part.files, part.path) for _, part in carried.values()]
    files = places.sparkSession.read.format("binaryFile").load(uris)
    files = files.select(F.substring_index("path", "/", -2).alias("tail"), "content")
    owners = _literal({tail: place for tail, (place, _) in carried.items()}, "map<string,int>")
    rows = files.withColumn("place", owners[F.col("tail")]).unionByName(places, allowMissingColumns=True)
    key = _literal([keys[place] for place in sorted(keys)], "array<int>")[F.col("place")]
    return rows.repartition(len(tasks), key).sortWithinPartitions("place")


def _tail(path: str) -> str:
    """Enough of a path to tell parts apart. Spark spells the rest in its own way."""
    return "/".join(path.split("/")[-2:])


def _literal(value: Any, kind: str) -> Column:
    """In one call to the JVM, however large the value is."""
    return F.from_json(F.lit(json.dumps(value)), kind)
