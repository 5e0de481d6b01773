"""The state that one job's stages share."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from tollspark.config import Config
from tollspark.core.progress import Progress
from tollspark.core.schemas import Row
from tollspark.core.version import __version__
from tollspark.execution.executor import Executor
from tollspark.execution.preflight import check_executors
from tollspark.execution.tasks import OnDriver, TaskScheduler
from tollspark.stages.publish.catalog import require_database
from tollspark.stages.request import Request
from tollspark.store.cache import Cache
from tollspark.store.manifest import RUN_VERSION
from tollspark.store.output import Output
from tollspark.store.run import RunFolder

if TYPE_CHECKING:
    from tollspark.stages.ingest.posts import Posts


def scheduler_for(executor: Executor, config: Config, cache: Cache) -> TaskScheduler:
    """A scheduler that trains on the executors, and adapts where `run.adapt_on` says."""
    adapter = executor.run if config.run.adapt_on == "executors" else OnDriver(config.run.driver_threads)
    return TaskScheduler(cache, executor.run, adapter)


@dataclass
class Job:
    """One run in progress: its request, folders, cache and executor, and what has gone wrong so far."""

    spark: SparkSession
    request: Request
    output: Output
    run: RunFolder
    progress: Progress
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    failed: dict[str, str] = field(default_factory=dict)
    """Targets that will have no new results, and why."""
    warnings: list[str] = field(default_factory=list)
    new_labels: list[Row] = field(default_factory=list)
    """The user's labels that the output folder is to keep once the run is whole."""

    def __post_init__(self) -> None:
        self.config = self.request.config
        self.cache = Cache(self.request.cache_folder)
        self.executor = Executor(self.spark)
        self.scheduler = scheduler_for(self.executor, self.config, self.cache)
        self.earlier = [run_id for run_id in self.output.published() if run_id < self.run.id]
        self.previous = self.output.run(self.earlier[-1]) if self.earlier else None

    def preflight(self) -> None:
        """Raises InputError if a cluster's executors cannot run this job. It costs nothing in local mode."""
        if self.config.output.database:
            require_database(self.config.output.database, self.run)
        if self.executor.is_cluster:
            folders = [self.request.output, self.request.cache_folder]
            inputs = [file.path for one in self.request.files for file in one.files[-1:]]
            self.warnings += check_executors(self.executor, folders, inputs).warnings

    def reads_all_of(self, run: RunFolder, posts: "Posts") -> bool:
        """Whether tonight's `posts` come from all of a run's target files, unchanged and read in the same way."""
        theirs, settings = run.manifest, self.config.model_dump(mode="json", include={"input", "targets"})
        files = {(file.path, file.collection) for file in posts.ingested.files}
        record = theirs.inputs["targets"]
        return (
            (theirs.format_version, theirs.tollspark_version, theirs.as_of)
            == (RUN_VERSION, __version__, self.request.as_of)
            and all(theirs.config.get(name) == value for name, value in settings.items())
            and bool(record.digests)
            and record.digests.items() <= posts.digests.items()
            and all((file.path, file.collection) in files for file in record.files)
        )
