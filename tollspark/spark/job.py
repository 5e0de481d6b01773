"""The state that one job's stages share."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from tollspark.config import Config
from tollspark.core.counts import FileSummary
from tollspark.core.errors import InputError
from tollspark.core.progress import Progress
from tollspark.core.scale import Scale
from tollspark.core.schemas import Row
from tollspark.session import callers_session
from tollspark.spark.executor import Executor
from tollspark.spark.preflight import check_executors
from tollspark.spark.request import Request
from tollspark.store.cache import Cache
from tollspark.store.output import Output
from tollspark.store.run import LlmUsage, ModelEntry, RunFolder
from tollspark.training.refit import Assignment
from tollspark.training.tasks import OnDriver, TaskScheduler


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
    stale_files: list[FileSummary] = field(default_factory=list)
    """How their files were last read."""
    warnings: list[str] = field(default_factory=list)
    new_labels: list[Row] = field(default_factory=list)
    """The user's labels that the output folder is to keep once the run is whole."""
    draws: dict[tuple[str, str, int], float] = field(default_factory=dict)
    """The posts whose answers were drawn at random, by target, id and text key, and how many posts each stands for."""
    llm: LlmUsage | None = None
    scale: Scale = field(init=False)
    models: dict[str, Assignment] = field(default_factory=dict)
    """What scores each target that has results in this run."""
    fallback: Assignment = field(init=False)
    """The pooled model, for any other collection."""

    def __post_init__(self) -> None:
        self.config = self.request.config
        self.cache = Cache(self.request.cache_folder)
        self.executor = Executor(self.spark)
        self.scheduler = scheduler_for(self.executor, self.config, self.cache)
        self.earlier = [run_id for run_id in self.output.published() if run_id < self.run.id]
        self.previous = self.output.run(self.earlier[-1]) if self.earlier else None

    @property
    def entries(self) -> dict[str, ModelEntry]:
        """Each target's model, as the manifest lists it."""
        return {name: one.entry for name, one in self.models.items()}

    @property
    def themes(self) -> dict[str, str]:
        """The id of each target's themes, if it has any."""
        return {name: one.themes for name, one in self.models.items() if one.themes}

    def preflight(self) -> None:
        """Raises InputError if a cluster's executors cannot run this job. It costs nothing in local mode."""
        if self.config.output.database:
            require_database(self.config.output.database, self.run)
        if self.executor.is_cluster:
            folders = [self.request.output, self.request.cache_folder]
            inputs = [file.path for one in self.request.files for file in one.files[-1:]]
            self.warnings += check_executors(self.executor, folders, inputs).warnings


def require_database(database: str, run: RunFolder) -> None:
    """Refuse, before any work, a database that the catalog lacks, or whose views could not read the run."""
    if not run.files.open_to_spark:
        raise InputError(f"Spark has no connector for {run.folder}, so views cannot read it. Unset output.database.")
    if not callers_session().catalog.databaseExists(database):
        raise InputError(f"output.database names {database}, which Spark's catalog lacks. Create it, or mend the name.")
