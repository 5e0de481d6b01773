"""The state that one job's stages share."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from tollspark.config import Config
from tollspark.core.progress import Progress
from tollspark.execution.spark import OnExecutors
from tollspark.execution.tasks import OnDriver, TaskScheduler
from tollspark.stages.request import Request
from tollspark.store.cache import Cache
from tollspark.store.output import Output
from tollspark.store.run import RunFolder


def scheduler_for(spark: SparkSession, config: Config, cache: Cache) -> TaskScheduler:
    executors = OnExecutors(spark)
    return TaskScheduler(
        cache, executors, executors if config.run.adapt_on == "executors" else OnDriver(config.run.driver_threads)
    )


@dataclass
class Job:
    spark: SparkSession
    request: Request
    output: Output
    run: RunFolder
    progress: Progress
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    failed: dict[str, str] = field(default_factory=dict)
    """Targets that will have no new results, and why."""
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.config = self.request.config
        self.cache = Cache(self.request.cache_folder)
        self.scheduler = scheduler_for(self.spark, self.config, self.cache)
        earlier = [run_id for run_id in self.output.published() if run_id < self.run.id]
        self.previous = self.output.run(earlier[-1]) if earlier else None
