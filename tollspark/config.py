"""The typed configuration: defaults, then a TOML file, then `--set key=value`."""

import copy
import difflib
import tomllib
import typing
import zoneinfo
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, ValidationError, field_validator, model_validator

from tollspark.collect.settings import CollectSettings
from tollspark.core.errors import InputError
from tollspark.core.settings import (
    LexiconSettings,
    LlmSettings,
    Method,
    RefitSettings,
    RelevanceSettings,
    Settings,
    ThemeSettings,
)
from tollspark.fs.files import file_system
from tollspark.inputs.settings import InputSettings, InputSpec


class OutputSettings(Settings):
    """`[output]`: what a run's tables and report hold."""

    text: bool = True
    """Whether `scores/` holds the posts' texts. Without them the report shows none either."""
    copies_in_shares: bool = True
    """Whether retweets and other copies of a text each count in the shares, or only one of them."""
    wanted_width: float = Field(default=0.2, ge=0.01, le=1)
    """How wide a share's interval should be at most. `summary/` says how many more labels would reach that."""
    report: bool = True
    """Whether each run has a `report.html`."""
    report_texts: bool = True
    """Whether the report quotes posts."""
    database: str | None = Field(default=None, pattern=r"^\w+(\.\w+)?$")
    """A database of Spark's catalog, in which views such as `tollspark_scores` show the latest run."""
    events: bool = True
    """Whether unusual days are looked for, and explained."""
    period_days: int = Field(default=7, ge=1, le=366)
    """How many of the latest whole days are compared with as many before them."""
    shares_by: tuple[str, ...] | None = None
    """The columns of `input.keep_columns` by whose values shares are broken down. Unset: all of them."""
    time_zone: str = "UTC"
    """Where days begin and end in trends, events and the report, such as `America/New_York`."""

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and ("/" not in name or name not in zoneinfo.available_timezones()):
            raise ValueError(f"{name!r} is no time zone. Give UTC, or a region such as America/New_York")
        return name


class RunSettings(Settings):
    """`[run]`: a job's label files, its cache, and where it adapts."""

    labels: tuple[str, ...] = ()
    """Files of labels for some target posts, in addition to those of `--labels`."""
    cache: str | None = None
    """The folder for reusable work. Unset: `cache/` in the output folder."""
    adapt_on: Literal["driver", "executors"] = "driver"
    """Where TOLL and MSIDA run. The results are the same; `executors` suits hundreds of targets."""
    driver_threads: int = Field(default=0, ge=0)
    """How many targets the driver adapts at once. 0: one per core, at most 8."""


class GateSettings(Settings):
    """`[gates]`: the checks that keep a finished run from being published."""

    max_reject_share: float | None = Field(default=None, ge=0, le=1)
    """Hold a run back when a larger share of either role's records is rejected."""
    max_share_change: float | None = Field(default=None, ge=0, le=1)
    """Hold a run back when any class share moves by more than this since the latest run."""
    require_new_posts: bool = False
    """Hold a run back when some target has no post that the latest run lacks."""
    require_same_layout: bool = False
    """Hold a run back when an input has a format, encoding or set of columns that the latest run did not see."""


class AlertRule(Settings):
    """A further reason for a message."""

    negative_posts: int = Field(ge=0)
    """A message is sent when one of the latest days has more negative posts than this."""
    theme: str | None = None
    """Count only the posts that are negative about this theme."""
    target: str | None = None
    """Unset: each target."""


class AlertSettings(Settings):
    """`[alerts]`: what is sent to the URLs in `TOLLSPARK_ALERT_URLS`, beside bad turns, stopped feeds and failures."""

    rules: tuple[AlertRule, ...] = Field(default=(), max_length=500)
    """Such as `[{ theme = "baggage", negative_posts = 50 }]`."""
    when_calm: bool = False
    """Send a short message on calm nights too, so that silence means trouble."""
    quotes: bool = False
    """Whether a message quotes a post."""


class RetentionSettings(Settings):
    """`[retention]`: which runs pruning keeps."""

    keep_runs: int = Field(default=30, ge=1)
    """`tollspark runs prune` keeps this many of the newest published runs."""
    keep_days: float = Field(default=0, ge=0)
    """It also keeps every run younger than this."""


class Config(Method):
    """Every setting: the method's, and those that no model depends on."""

    sources: tuple[InputSpec, ...] = ()
    """Labelled inputs, in addition to those of `--sources`."""
    targets: tuple[InputSpec, ...] = ()
    """Inputs to score, in addition to those of `--targets`."""
    known_shares: dict[str, tuple[NonNegativeFloat, ...]] = Field(default_factory=dict)
    """Class shares that you know for some targets, lowest class first, such as `{ new_phone = [0.2, 0.5, 0.3] }`."""
    llm: LlmSettings = LlmSettings()
    input: InputSettings = InputSettings()
    output: OutputSettings = OutputSettings()
    themes: ThemeSettings = ThemeSettings()
    lexicon: LexiconSettings = LexiconSettings()
    relevance: RelevanceSettings = RelevanceSettings()
    run: RunSettings = RunSettings()
    refit: RefitSettings = RefitSettings()
    gates: GateSettings = GateSettings()
    alerts: AlertSettings = AlertSettings()
    retention: RetentionSettings = RetentionSettings()
    collect: CollectSettings = CollectSettings()

    @model_validator(mode="after")
    def _grouped_columns_are_kept(self) -> "Config":
        for name in set(self.output.shares_by or ()).difference(self.input.keep_columns):
            raise ValueError(f"`output.shares_by` names {name!r}. Add that column to `input.keep_columns` too")
        return self


def load_config(path: str | None = None, overrides: Sequence[str] = (), start: dict[str, Any] | None = None) -> Config:
    """Read a TOML file, or without one take `start`, and apply `key=value` overrides."""
    values = _read_toml(path) if path else copy.deepcopy(start or {})
    for override in overrides:
        _apply(values, override)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        origin = " or ".join(filter(None, [path, "--set" if overrides else None]))
        problems = " ".join(dict.fromkeys(map(_explain, error.errors())))
        raise InputError(f"Bad configuration in {origin}. {problems}") from None


def _read_toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(file_system(path).read(path).decode("utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read the configuration {path}: {error.strerror or 'no such file'}. Check the path."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that place, and save the file as UTF-8.") from None


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"--set {override} has no value. Write it as key=value, such as --set seed=7.")
    *sections, name = key.strip().split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {key}: {section} is not a section. Set it as a whole, or in a --config file.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    # A folder may be called 2026.
    takes_only_text = known_keys().get(key.strip()) in (str, str | None)
    values[name] = text.strip() if takes_only_text and not isinstance(value, str) else value


def known_keys(model: type[BaseModel] = Config, prefix: str = "") -> dict[str, Any]:
    """The type of every section and key, by its dotted name."""
    keys = {}
    for name, field in model.model_fields.items():
        keys[prefix + name] = field.annotation
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys |= known_keys(kind, f"{prefix}{name}.")
    return keys


def _nearest_key(typed: str) -> str:
    def likeness(key: str) -> float:
        whole = difflib.SequenceMatcher(None, typed, key).ratio()
        # A right name in the wrong section is as common as a misspelling.
        return whole / 3 + difflib.SequenceMatcher(None, typed.split(".")[-1], key.split(".")[-1]).ratio()

    return max(known_keys(), key=likeness)


def _explain(problem: Any) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        value = problem["input"]
        while isinstance(value, dict) and len(value) == 1:
            ((name, value),) = value.items()
            key += f".{name}"
        return f"There is no key `{key}`; the nearest is `{_nearest_key(key)}`."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"`{key}`: {message}." if key else f"{message}."
