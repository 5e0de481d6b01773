"""Running Python on Spark's executors, wherever the files are.

Python workers open some file systems themselves, which is fastest. On the others, only the JVM can read and only the
JVM or the driver can write. Each method here chooses its route, so a stage never has to.
"""

import functools
import gc
import heapq
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pyarrow as pa
from pyspark import StorageLevel, cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from tollspark.encoder.checkpoint import Checkpoint, archive_uri
from tollspark.fs.files import file_systems, literal_uri
from tollspark.session import is_connect, master
from tollspark.store.cache import Cache, Ref
from tollspark.training.tasks import Task, loader

if TYPE_CHECKING:
    from pyspark import RDD

Item = TypeVar("Item")

_n_frozen_modules = 0

# About a minute of work: more per batch would save little, and lose more when an executor dies.
_BATCH_COST = 1_000_000
Result = TypeVar("Result")
Batches = Iterator[pa.RecordBatch]


def balanced(items: Sequence[Item], costs: Sequence[float], n_cores: int, batch_cost: int) -> list[list[Item]]:
    """Share work out into batches of about equal cost, a whole number per core: each Spark task has a fixed cost."""
    rounds = -(-int(sum(costs)) // (batch_cost * n_cores))
    batches: list[list[Item]] = [[] for _ in range(min(len(items), n_cores * max(rounds, 1)))]
    loads = [(0.0, number) for number in range(len(batches))]
    for item, cost in sorted(zip(items, costs, strict=True), key=lambda pair: -pair[1]):
        load, number = heapq.heappop(loads)
        batches[number].append(item)
        heapq.heappush(loads, (load + cost, number))
    return batches


def freeze_imports() -> None:
    """If modules were loaded since the last call, keep all that is alive now out of later collections.

    A worker collects in full after every task, and so does the driver as it exits. Each pass over the objects of numba
    and pydantic would take a tenth of a second or more.
    """
    global _n_frozen_modules
    if len(sys.modules) > _n_frozen_modules:
        _n_frozen_modules = len(sys.modules)
        gc.collect()
        gc.freeze()


class Artifact(NamedTuple):
    """What a task gives back: packed `content` for the cache, if it has any, and a small `note` for the driver."""

    ref: Ref
    content: bytes | None
    note: Any = None


class Executor:
    """The executors of a Spark session. Making one costs nothing."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark

    @functools.cached_property
    def n_cores(self) -> int:
        """How many tasks can run at once."""
        if is_connect(self.spark):  # A range is split by the server's default parallelism.
            return self.spark.range(1 << 16).select(F.spark_partition_id()).distinct().count()
        return self.spark.sparkContext.defaultParallelism

    @property
    def is_cluster(self) -> bool:
        """False in local mode, where tasks have the driver's Python and disks."""
        return master(self.spark).partition("[")[0] != "local"

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Calls the function on each item in a task of its own, and gives the results in order."""
        if is_connect(self.spark):
            return _map_in_arrow(self.spark, function, items)
        return self.spark.sparkContext.parallelize(items, max(len(items), 1)).map(function).collect()

    def share(self, value: Item) -> Callable[[], Item]:
        """Sends a large value to each executor once. A task calls the result to get it."""
        if is_connect(self.spark):  # It travels with the function, which the server sends to each executor once.
            return lambda: value
        sent = self.spark.sparkContext.broadcast(value)
        return lambda: sent.value

    def share_files(self, paths: Mapping[str, str]) -> Callable[[str], bytes]:
        """Gives tasks a function from a key of `paths` to that file's content. The driver holds one file at a time."""
        systems, readers = file_systems(paths.values()), dict[str, Callable[[], bytes]]()
        for key, path in paths.items():
            read = functools.partial(systems[path].read, path)
            readers[key] = read if systems[path].open_to_workers else self.share(read())
        return lambda key: readers[key]()

    def share_checkpoints(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Sends pretrained models to the executors. Raises InputError, before any work, if the driver lacks one."""
        for checkpoint in set(checkpoints):
            checkpoint.folder()
            if self.is_cluster and is_connect(self.spark):
                self.spark.addArtifacts(archive_uri(checkpoint), archive=True)
            elif self.is_cluster:
                context = self.spark.sparkContext
                if not any(sent.endswith(checkpoint.archive_name) for sent in context.listArchives):
                    context.addArchive(archive_uri(checkpoint))

    def run(self, tasks: Sequence[Task], cache: Cache) -> list[tuple[Ref, str]]:
        """Runs tasks on cached inputs, and caches their results. Gives those that failed, with the cause."""
        # Each task then carries its fingerprint with it, and executors need not work it out.
        tasks = [task for task in tasks if task.result]
        batches = balanced(tasks, [task.cost for task in tasks], self.n_cores, _BATCH_COST)
        if cache.files.open_to_workers:
            done = self.map(lambda batch: list(_stored(_attempts(batch, cache.read), cache)), batches)
            artifacts = [artifact for batch in done for artifact in batch]
        else:
            artifacts = list(_stored(_streamed(self._run_on_shuffled_inputs(batches, cache)), cache))
        return [(artifact.ref, artifact.note) for artifact in artifacts if artifact.note]

    def store(self, rows: DataFrame, function: Callable[[Batches], Iterator[Artifact]], cache: Cache) -> list[Artifact]:
        """Calls the function on each partition, and caches the artifacts. Gives them back without their content."""
        reachable = cache if cache.files.open_to_workers else None

        def pickled(batches: Iterable[pa.RecordBatch]) -> Batches:
            artifacts = function(iter(batches))
            for artifact in _stored(artifacts, reachable) if reachable else artifacts:
                yield pa.RecordBatch.from_pydict({"artifact": [pickle.dumps(artifact)]})

        results = rows.mapInArrow(pickled, "artifact binary")
        found = results.collect() if reachable else _streamed(results)
        artifacts = list(_stored((pickle.loads(row.artifact) for row in found), cache))
        cache.used.update(artifact.ref.file_name for artifact in artifacts)
        return artifacts

    def _run_on_shuffled_inputs(self, batches: list[list[Task]], cache: Cache) -> "RDD[Artifact]":
        """Spark reads the cached inputs and shuffles them to the batches, so they never pass through the driver."""
        needed_by: dict[str, set[int]] = {}
        for number, batch in enumerate(batches):
            for ref in {ref for task in batch for ref in task.inputs}:
                needed_by.setdefault(ref.file_name, set()).add(number)

        def address(row: tuple[str, bytes]) -> list[tuple[int, tuple[str, bytes]]]:
            name = row[0].rsplit("/", 1)[1]
            return [(number, (name, bytes(row[1]))) for number in needed_by[name]]

        def run_batch(number: int, files: Iterator[tuple[int, tuple[str, bytes]]]) -> Iterator[Artifact]:
            contents = dict(file for _, file in files)
            return _attempts(batches[number], lambda ref: contents[ref.file_name])

        folder = literal_uri(cache.files, cache.folder)
        files = self.spark.read.format("binaryFile").load([f"{folder}/{name}" for name in needed_by])
        addressed = files.select("path", "content").rdd.flatMap(address)  # type: ignore[arg-type]
        return addressed.partitionBy(len(batches), int).mapPartitionsWithIndex(run_batch)  # type: ignore[arg-type]


def _map_in_arrow(spark: SparkSession, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`Executor.map` without an RDD. The task names nothing of tollspark, so the preflight can run where that lacks."""

    def call(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in [number for batch in batches for number in batch.column(0).to_pylist()]:
            yield pa.record_batch({"number": [number], "result": [cloudpickle.dumps(function(items[number]))]})

    numbers = spark.range(len(items), numPartitions=max(len(items), 1))
    rows = numbers.mapInArrow(call, "number long, result binary").collect()
    return [pickle.loads(row.result) for row in sorted(rows, key=lambda row: row.number)]


def _attempts(batch: Sequence[Task], read: Callable[[Ref], bytes]) -> Iterator[Artifact]:
    load = loader(read)
    with threadpool_limits(1):
        for task in batch:
            outcome = task.attempt(load)
            yield Artifact(task.result, None, outcome) if isinstance(outcome, str) else Artifact(task.result, outcome)


def _stored(artifacts: Iterable[Artifact], cache: Cache) -> Iterator[Artifact]:
    for artifact in artifacts:
        if artifact.content is not None and not cache.has(artifact.ref):
            cache.write(artifact.ref, artifact.content)
        yield artifact._replace(content=None)


def _streamed(results: "DataFrame | RDD") -> Iterator[Any]:
    """Brings large results to the driver one partition at a time."""
    results.persist(StorageLevel.DISK_ONLY)
    try:
        results.count()  # Computes all partitions at once; the iterator would take them in turn.
        yield from results.toLocalIterator()
    finally:
        results.unpersist()
