"""Running tasks on Spark's executors."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from tollspark.execution.tasks import Task, loader
from tollspark.fs.files import is_local, literal_uri
from tollspark.store.cache import Cache, Ref

# About a minute of work: more per batch would save little, and lose more when an executor dies.
_BATCH_COST = 1_000_000

Item = TypeVar("Item")
Outcome = tuple[Ref, bytes | str]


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


def _run(batch: Sequence[Task], read: Callable[[Ref], bytes]) -> Iterator[Outcome]:
    load = loader(read)
    with threadpool_limits(1):
        for task in batch:
            yield task.result, task.attempt(load)


def _store(outcomes: Iterator[Outcome], cache: Cache) -> Iterator[tuple[Ref, str]]:
    for result, outcome in outcomes:
        if isinstance(outcome, str):
            yield result, outcome
        else:
            cache.write(result, outcome)


class OnExecutors:
    """Executors read their inputs from the cache, so those never pass through the driver."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark

    def __call__(self, tasks: Sequence[Task], cache: Cache) -> list[tuple[Ref, str]]:
        context = self.spark.sparkContext
        # Each task then carries its fingerprint with it, and executors need not work it out.
        batches = balanced(
            [task for task in tasks if task.result],
            [task.cost for task in tasks],
            context.defaultParallelism,
            _BATCH_COST,
        )
        if is_local(cache.folder):
            spread = context.parallelize(batches, len(batches))
            return spread.flatMap(lambda batch: _store(_run(batch, cache.read), cache)).collect()
        outcomes = self._through_spark(batches, cache).persist(StorageLevel.DISK_ONLY)
        try:
            outcomes.count()  # Computes all batches at once; the iterator would take them in turn.
            return list(_store(outcomes.toLocalIterator(), cache))
        finally:
            outcomes.unpersist()

    def _through_spark(self, batches: list[list[Task]], cache: Cache) -> "RDD[Outcome]":
        """Python workers cannot open Hadoop file systems, so Spark reads the files and shuffles them to the batches."""
        needed_by: dict[str, set[int]] = {}
        for number, batch in enumerate(batches):
            for ref in {ref for task in batch for ref in task.inputs}:
                needed_by.setdefault(ref.file_name, set()).add(number)

        def address(row: tuple[str, bytes]) -> list[tuple[int, tuple[str, bytes]]]:
            name = row[0].rsplit("/", 1)[1]
            return [(number, (name, bytes(row[1]))) for number in needed_by[name]]

        def run_batch(number: int, files: Iterator[tuple[int, tuple[str, bytes]]]) -> Iterator[Outcome]:
            contents = dict(file for _, file in files)
            return _run(batches[number], lambda ref: contents[ref.file_name])

        folder = literal_uri(cache.files, cache.folder)
        files = self.spark.read.format("binaryFile").load([f"{folder}/{name}" for name in needed_by])
        addressed = files.select("path", "content").rdd.flatMap(address)  # type: ignore[arg-type]
        return addressed.partitionBy(len(batches), int).mapPartitionsWithIndex(run_batch)  # type: ignore[arg-type]
