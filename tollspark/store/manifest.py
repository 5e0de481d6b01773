"""`manifest.json`: what a run read, how it was configured, and what came of it."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tollspark.core.counts import Counts, FileSummary

RUN_VERSION = 3
Command = Literal["run", "score"]


class ModelEntry(BaseModel):
    """Which model a target has, and what that model was built from."""

    model_config = ConfigDict(protected_namespaces=())  # pydantic 2.7 warns of any field named `model_*`.

    model_id: str
    pooled_id: str
    since: str
    """The run that built it."""
    basis: dict[str, str] = {}
    """Fingerprints of the sources, settings and labels that it was built from."""
    n_posts: int = 0
    """The size of the sample that it was adapted on."""
    left_out: int = 0
    """Source posts that it did not train on, because this target holds them too."""
    feature_version: int = 1
    method_version: int = 1
    """These two repeat what the model says of itself."""
    starter: Literal["alone", "joined"] | None = None
    """Whether it learned from the bundled starter set alone, or from that beside the user's sources."""
    unreliable_sources: dict[str, str] = {}
    """The sources that it did not learn from, because their labels look `random` or `inverted`."""
    tuned_id: str | None = None
    """Its encoder's tuned weights, which the models of one set of sources share."""
    revisions: dict[str, str] = {}
    """The hub's commit of each pretrained model that it runs."""

    @property
    def file_ids(self) -> list[str]:
        """All that it needs from the run's `models/`."""
        return [self.model_id, self.pooled_id, *filter(None, [self.tuned_id])]


class InputRecord(BaseModel):
    """What was read for one role: each file with its digest, and the kept posts of each collection."""

    fingerprint: str
    files: list[FileSummary]
    digests: dict[str, str]
    collections: dict[str, int]


class EventAlert(BaseModel):
    """An unusual day that no earlier run found. `events/` has the detail."""

    collection: str
    day: date
    kind: str
    size: float
    partial: bool
    words: list[str]


class Alerts(BaseModel):
    """The figures that monitoring needs."""

    n_posts: int = 0
    n_targets: int = 0
    failed_targets: dict[str, str] = {}
    empty_targets: list[str] = []
    reject_share: float = 0
    max_share_change: float | None = None
    newest_post: datetime | None = None
    models_replaced: int = 0
    targets_with_warnings: int = 0
    gates_failed: list[str] = []
    events: list[EventAlert] = []


class Manifest(BaseModel):
    """The record of one run. It is written last, so its presence marks the run as whole."""

    format_version: int = RUN_VERSION
    feature_version: int
    """The newest that any of its models has."""
    tollspark_version: str
    spark_version: str
    run_id: str
    command: Command
    started_at: datetime
    as_of: date | None = None
    previous_run: str | None = None
    earlier_runs: list[str] = []
    """The published runs that its `history/` covers."""
    scale: list[int] | list[float] | list[str]
    config: dict[str, Any]
    inputs: dict[str, InputRecord]
    stale_files: list[FileSummary] = []
    """How the targets that failed were last read."""
    counts: dict[str, Counts]
    models: dict[str, ModelEntry]
    fallback: ModelEntry
    """The pooled model, for collections without one of their own."""
    themes: dict[str, str] = {}
    """The file in `models/` that holds each target's themes."""
    warnings: list[str] = []
    alerts: Alerts = Alerts()
    timings: dict[str, float] = {}
    computed: dict[str, int] = {}
    """How many artifacts of each kind the cache lacked."""
    cache: str | None = None
    """The cache's folder, as an absolute path, if `run.cache` moved it."""
    cache_entries: list[str] = []

    @property
    def time_zone(self) -> str:
        """Where the run's days begin and end."""
        return self.config["output"].get("time_zone", "UTC")

    def lasting_settings(self) -> dict[str, Any]:
        """The configuration without what belonged to this run alone: its inputs, time window, cache and gates."""
        lasting = {
            name: value for name, value in self.config.items() if name not in ("sources", "targets", "run", "gates")
        }
        return lasting | {"input": self.config["input"] | {"since": None, "until": None}}
