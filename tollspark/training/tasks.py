"""Tasks: pure functions from stored artifacts to one new artifact, run on the driver or on the executors."""

import functools
import logging
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from tollspark.store.cache import Cache, Ref, code_version, fingerprint
from tollspark.store.codec import pack, unpack

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    """A call whose `Ref` and `Call` arguments, also inside lists and dicts, are replaced by their values."""

    step: str
    """Tells it from other functions of the same arguments, whatever they are called."""
    function: Callable[..., Any]
    arguments: tuple


@dataclass(frozen=True)
class Task(Call):
    """A call whose result is cached. Its function's return annotation says of which class."""

    cost: float = 1.0
    """Relative running time, for sharing tasks out evenly."""

    @cached_property
    def result(self) -> Ref:
        """Where its result is stored, by a fingerprint of the call."""
        described = _resolve(self, lambda ref: ref, lambda call, arguments: [call.step, arguments])
        return Ref(typing.get_type_hints(self.function)["return"], fingerprint(described, code_version()))

    @cached_property
    def inputs(self) -> list[Ref]:
        """The artifacts that it reads."""
        found: list[Ref] = []
        _resolve(self, found.append, lambda *_: None)
        return found

    def attempt(self, load: Callable[[Ref], Any]) -> bytes | str:
        """The packed result, or why there is none. Storage failures are not the task's, and so are raised."""
        loaded = {ref: load(ref) for ref in self.inputs}
        try:
            return pack(_resolve(self, loaded.__getitem__, lambda call, arguments: call.function(*arguments)))
        except Exception as error:
            log.debug("%s failed", self.function.__name__, exc_info=True)
            return f"{type(error).__name__} in {self.function.__name__}: {error}"


def _resolve(value: Any, on_ref: Callable[[Ref], Any], on_call: Callable[[Call, list], Any]) -> Any:
    if isinstance(value, Ref):
        return on_ref(value)
    if isinstance(value, Call):
        return on_call(value, _resolve(value.arguments, on_ref, on_call))
    if isinstance(value, dict):
        return {name: _resolve(item, on_ref, on_call) for name, item in value.items()}
    return [_resolve(item, on_ref, on_call) for item in value] if isinstance(value, list | tuple) else value


def loader(read: Callable[[Ref], bytes]) -> Callable[[Ref], Any]:
    """Unpacks artifacts. Tasks share the small ones and the pooled classifier, so those are kept."""

    def load(ref: Ref) -> Any:
        return unpack(read(ref), ref.kind, ref.file_name, ref.subclass)

    keep = {"profile": functools.cache(load), "pooled": functools.lru_cache(4)(load)}
    recent = functools.lru_cache(16)(load)
    return lambda ref: keep.get(ref.kind_name, recent)(ref)


class Runner(Protocol):
    """Where tasks run: `Executor.run`, or `OnDriver`."""

    def __call__(self, tasks: Sequence[Task], cache: Cache) -> Iterable[tuple[Ref, str]]:
        """Run the tasks and store their results. Yields those that failed, with the cause."""


class OnDriver:
    """Runs several tasks at once in threads, each with one BLAS thread."""

    def __init__(self, n_threads: int = 0) -> None:
        self.n_threads = n_threads or min(os.cpu_count() or 1, 8)

    def __call__(self, tasks: Sequence[Task], cache: Cache) -> Iterator[tuple[Ref, str]]:
        load = loader(cache.read)

        def run(task: Task) -> str | None:
            outcome = task.attempt(load)
            if isinstance(outcome, str):
                return outcome
            cache.write(task.result, outcome)
            return None

        tasks = sorted(tasks, key=lambda task: -task.cost)
        with threadpool_limits(1), ThreadPoolExecutor(self.n_threads) as threads:
            for task, cause in zip(tasks, threads.map(run, tasks), strict=True):
                if cause:
                    yield task.result, cause


class TaskScheduler:
    """Computes the artifacts that the cache lacks. A task whose input failed fails for the same cause."""

    def __init__(self, cache: Cache, executors: Runner, adapter: Runner) -> None:
        """`adapter` runs TOLL and MSIDA for the targets, and `executors` all else."""
        self.cache, self.executors, self.adapter = cache, executors, adapter
        self.failures: dict[Ref, str] = {}
        self.computed: dict[str, int] = {}
        """How many artifacts of each kind were not in the cache."""

    def build(self, tasks: Iterable[Task], runner: Runner | None = None) -> None:
        """Computes the results that the cache lacks, by default on the executors. Failures go to `failures`."""
        missing = []
        for result, task in {task.result: task for task in tasks}.items():
            if cause := next((self.failures[ref] for ref in task.inputs if ref in self.failures), None):
                self.failures[result] = cause
            elif not self.cache.has(result):
                missing.append(task)
                self.computed[result.kind_name] = self.computed.get(result.kind_name, 0) + 1
        if missing:
            self.failures.update((runner or self.executors)(missing, self.cache))
            # Executors store results through their own copy of the cache.
            self.cache.used.update(task.result.file_name for task in missing if task.result not in self.failures)

    def require(self, ref: Ref) -> Any:
        """Load an artifact that the run cannot do without."""
        if ref in self.failures:
            raise RuntimeError(self.failures[ref])
        return self.cache.load(ref)
