"""One run's folder and its manifest, and finding a few posts or collections in it without Spark."""

import difflib
import io
import itertools
import json
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from tollspark.core.counts import Counts, FileSummary
from tollspark.core.errors import InputError, require_readable
from tollspark.core.scale import Scale
from tollspark.core.subjects import Subjects
from tollspark.fs.base import FileSystem
from tollspark.fs.files import file_system, literal_uri, walk

RUN_VERSION = 3
Command = Literal["run", "score"]

PostId = tuple[str, str]
"""A collection, and an id in it."""

_BATCH_ROWS, _BUFFER_BYTES = 16_384, 1 << 20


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

    n_answers: int = 0
    """How many answers of a language model it learned from."""
    fitted_id: str | None = None
    """The id that it was built under, if it has been given later answers since, which change no other label."""

    @property
    def fit(self) -> str:
        """Equal for models that label all unanswered posts alike."""
        return self.fitted_id or self.model_id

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


class Asked(BaseModel):
    """Which of a target's posts a language model's budget was for."""

    teacher: str
    """A hash of the model's name and of the prompt."""
    digest: int
    """A hash of the target's posts."""
    since: str | None = None
    """The run whose texts were left out as old."""
    is_done: bool = False
    """False if no reply came, so that the posts still count as new."""


class LlmUsage(BaseModel):
    """What a run `asked` of a language model. Tokens are estimated where a server does not count them."""

    asked: str
    posts: int = 0
    answers: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    targets: dict[str, Asked] = {}

    def plus(self, **counts: int) -> "LlmUsage":
        """With these added to its counts."""
        return self.model_copy(update={name: getattr(self, name) + count for name, count in counts.items()})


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
    llm: LlmUsage | None = None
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
            name: value
            for name, value in self.config.items()
            if name not in ("sources", "targets", "run", "gates", "llm")
        }
        return lasting | {"input": self.config["input"] | {"since": None, "until": None}}


def parquet_bytes(table: pa.Table) -> bytes:
    """A small table as the content of one Parquet file."""
    stream = io.BytesIO()
    pq.write_table(table, stream)
    return stream.getvalue()


class RunFolder:
    """A run is whole once it has a manifest, which is written last."""

    def __init__(self, folder: str, files: FileSystem | None = None) -> None:
        self.files = files or file_system(folder)
        self.folder = self.files.absolute(folder)
        self.id = self.folder.rsplit("/", 1)[-1]

    def path(self, name: str) -> str:
        """The absolute path of a file or table in the run."""
        return f"{self.folder}/{name}"

    def uri(self, name: str) -> str:
        """A table's path as Spark's readers take it."""
        return literal_uri(self.files, self.path(name))

    def is_whole(self) -> bool:
        """Whether the run was finished, though not necessarily published."""
        return self.files.info(self.path("manifest.json")) is not None

    @cached_property
    def manifest(self) -> Manifest:
        """The run's record. Raises InputError if it is missing, damaged or of a newer format."""
        path = self.path("manifest.json")
        try:
            document = json.loads(self.files.read(path))
            require_readable(document.get("format_version"), RUN_VERSION, path)
            return Manifest.model_validate(document)
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(
                f"{self.folder} is not a finished run: it has no manifest.json. Choose another run."
            ) from None
        except (ValueError, AttributeError):
            raise InputError(f"{path} is damaged. Restore it, or go back with `tollspark runs rollback`.") from None

    @property
    def scale(self) -> Scale:
        """The classes that the run's labels come from, lowest first."""
        return Scale(tuple(self.manifest.scale))

    @property
    def subjects(self) -> Subjects:
        """The subjects that the run's settings name, with their aliases."""
        return Subjects(self.manifest.config.get("input", {}).get("subjects"))

    def write_manifest(self, manifest: Manifest) -> None:
        """Finish the run. Call it after every other file is written."""
        self.files.flush(self.folder)  # Tasks and Spark's writers do not wait for the disk.
        self.files.write(self.path("manifest.json"), manifest.model_dump_json(indent=1).encode())
        self.manifest = manifest

    def write_table(self, name: str, rows: Sequence[dict[str, Any]], schema: pa.Schema) -> None:
        """Write a small table as one part, with this run's id in every row."""
        table = pa.Table.from_pylist([row | {"run_id": self.id} for row in rows], schema)
        self.files.write(self.path(f"{name}/part-00000.parquet"), parquet_bytes(table))

    def parts(self, name: str) -> list[str]:
        """The paths of a table's Parquet files, or none if the table is missing."""
        return [file.path for file in walk(self.files, self.path(name)) if file.name.endswith(".parquet")]

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """A table of any size, a piece at a time."""
        for part in self.parts(name):
            with self.files.open(part) as stream:
                yield from pq.ParquetFile(stream, pre_buffer=False).iter_batches(columns=columns)

    def rows(self, name: str) -> list[dict[str, Any]]:
        """One of the small tables."""
        return [row for batch in self.batches(name) for row in batch.to_pylist()]

    def model_path(self, model_id: str) -> str:
        """Where the run keeps the model, or the tuned weights, with this id.

        Without hard links, an output's runs share one copy of the weights, in the output's own `models/`.
        """
        if not model_id.startswith("tuned-"):
            return self.path(f"models/{model_id}.npz")
        output, _, _ = self.folder.rpartition("/runs/")
        own, shared = (f"{folder}/models/{model_id}.safetensors" for folder in (self.folder, output))
        if self.folder != f"{output}/runs/{self.id}" or self.files.info(own):
            return own
        return own if self.files.has_links and not self.files.info(shared) else shared

    def write_model(self, model_id: str, content: bytes, earlier: "RunFolder | None" = None) -> None:
        """Store a model's file. If an `earlier` run of the same output has it too, it takes no more space."""
        path = self.model_path(model_id)
        if self._holds(path, content):
            return
        theirs = earlier.model_path(model_id) if earlier and self.files.has_links else None
        if not (theirs and self._holds(theirs, content) and self.files.link(theirs, path)):
            self.files.write(path, content)

    def _holds(self, path: str, content: bytes) -> bool:
        return self.files.info(path) is not None and self.files.read(path) == content

    def read_model(self, model_id: str) -> bytes:
        """A model's packed bytes. Raises InputError if the file is missing."""
        try:
            return self.files.read(self.model_path(model_id))
        except FileNotFoundError:
            raise InputError(f"{self.model_path(model_id)} is missing. Restore it, or use another run.") from None


@contextmanager
def opened_part(run: RunFolder, part: str) -> Iterator[pq.ParquetFile]:
    """Buffered, so that reading holds a few pages at a time and not a whole row group."""
    with run.files.open(part) as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{part} is damaged ({error}). Restore it, or use another run.") from None


def require_collections(run: RunFolder, names: Iterable[str]) -> None:
    """Raise InputError, with the nearest names, unless the run has results for each of these."""
    for name in names:
        if name not in run.manifest.models:
            nearest = difflib.get_close_matches(name, list(run.manifest.models), 5, cutoff=0)
            raise InputError(f"{run.folder} has no results for {name}. Choose a target, such as {', '.join(nearest)}.")


def chosen_target(run: RunFolder, name: str | None) -> str | None:
    """The target of this name, or without a name the run's only one. None if there are several to choose from."""
    if name is None:
        return next(iter(run.manifest.models)) if len(run.manifest.models) == 1 else None
    require_collections(run, [name])
    return name


def score_columns(run: RunFolder) -> list[str]:
    """The columns of `scores/`, which depend on the run's settings and on the release that wrote it."""
    for part in run.parts("scores")[:1]:
        with opened_part(run, part) as file:
            return file.schema_arrow.names
    return []


def find_posts(run: RunFolder, wanted: Collection[PostId], columns: Sequence[str]) -> dict[PostId, dict[str, Any]]:
    """Those of these posts that `scores/` holds, with those of the columns that it has."""
    ids = _string_array([post_id for _, post_id in wanted])
    found: dict = {}
    for part in run.parts("scores"):
        if len(found) == len(wanted):
            break
        with opened_part(run, part) as file:
            present = [name for name in ("collection", "id", *columns) if name in file.schema_arrow.names]
            for group in range(file.num_row_groups):
                for row in _rows_with(file, group, ids, present):
                    if (post := (row["collection"], row["id"])) in wanted:
                        found[post] = row
    return found


def _string_array(texts: Sequence[str]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than the search."""
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = array("i", itertools.accumulate(map(len, encoded), initial=0))
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _rows_with(file: pq.ParquetFile, group: int, ids: pa.Array, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Texts cost far more to read than ids, so they are read only as far as the last match."""
    matches = [pc.is_in(batch["id"], ids) for batch in file.iter_batches(_BATCH_ROWS, [group], ["id"])]
    matches = pa.chunked_array(matches, pa.bool_())
    left, start = pc.sum(matches, min_count=0).as_py(), 0
    batches = file.iter_batches(_BATCH_ROWS, [group], columns)
    while left:
        batch = next(batches)
        rows = batch.filter(matches.slice(start, len(batch)).combine_chunks()).to_pylist()
        left, start = left - len(rows), start + len(batch)
        yield from rows
