"""What a job is asked to do, checked as far as is possible before Spark starts."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from tollspark.config import Config
from tollspark.core.errors import InputError
from tollspark.core.scale import starter_scale
from tollspark.fs.files import file_system
from tollspark.inputs.paths import ResolvedInput, refuse_overlap
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.llm.teacher import LanguageModel, require_working
from tollspark.store.answers import StoredAnswers
from tollspark.store.output import Output

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Request:
    """A job's configuration, inputs and output folder, as the command or the API gave them."""

    config: Config
    output: str
    targets: "list[ResolvedInput] | DataFrame"
    sources: "list[ResolvedInput] | DataFrame" = field(default_factory=list)
    labels: "list[ResolvedInput] | DataFrame" = field(default_factory=list)
    source_collections: tuple[str, ...] = ()
    target_collections: tuple[str, ...] = ()
    refit: bool = False
    as_of: date | None = None

    @property
    def cache_folder(self) -> str:
        """`run.cache`, or by default a folder in the output."""
        return self.config.run.cache or f"{self.output}/cache"

    @property
    def target_settings(self) -> InputSettings:
        """A backfill does not see posts written after its day."""
        settings = self.config.input
        if self.as_of is None:
            return settings
        end = datetime.combine(self.as_of + timedelta(days=1), time.min, ZoneInfo(self.config.output.time_zone))
        end = end.astimezone(UTC)
        return settings.model_copy(update={"until": min(end, settings.until or end)})

    @property
    def source_settings(self) -> InputSettings:
        """Without what only concerns targets, so that a moving time window leaves the sources cached."""
        return self.config.input.model_copy(update={"since": None, "until": None, "keep_columns": ()})

    @property
    def files(self) -> list[ResolvedInput]:
        """The inputs that are not DataFrames."""
        return [one for role in (self.sources, self.targets, self.labels) if isinstance(role, list) for one in role]

    @property
    def target_specs(self) -> list[InputSpec]:
        """How each target input is named and read."""
        return (
            [one.spec for one in self.targets]
            if isinstance(self.targets, list)
            else [InputSpec(path="targets", name=None)]
        )

    @property
    def n_bytes(self) -> int:
        """The size of all input files together."""
        return sum(file.size for one in self.files for file in one.files)

    @property
    def has_sources(self) -> bool:
        """False for a run that learns from the starter set alone."""
        return not isinstance(self.sources, list) or bool(self.sources)

    def check_sources(self) -> None:
        """Refuse a run without sources where they were most likely forgotten, since it would replace better models."""
        if self.has_sources:
            return
        advice = "Give --sources PATH, or [[sources]] in a --config file."
        if self.source_collections:
            raise InputError(f"--source-collections chooses among sources, and there are none. {advice}")
        starter_scale(self.config.input.scale)
        output = Output(self.output)
        if (latest := output.latest()) and output.run(latest).manifest.fallback.starter != "alone":
            raise InputError(
                f"There are no sources, but the models in {self.output} were learned from some. {advice} To learn from "
                "the starter set alone, choose another --output."
            )

    def check_llm(self) -> None:
        """Refuse a language model that is set up wrongly. An endpoint that has answered before is not tried."""
        if (llm := self.config.llm).name:
            LanguageModel(llm)
        if llm.url and llm.posts and not StoredAnswers(Output(self.output)).has_worked(llm.destination):
            require_working(llm)

    def check_folders(self) -> None:
        """Refuse to write among the inputs, where results would be read as posts or replace them."""
        for folder in (self.output, self.cache_folder):
            files = file_system(folder)
            if (info := files.info(folder)) and not info.is_folder:
                raise InputError(f"{folder} is a file, so results cannot be written in it. Name a folder.")
            refuse_overlap(files.absolute(folder), self.files)
