"""One role's posts: its cached pieces, less the rows that settling dropped, and with those that it chose."""

import functools
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.core.counts import Ingested
from tollspark.core.errors import InputError
from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.core.subjects import Subjects
from tollspark.fs.base import TABLE_PREFIX, FileInfo
from tollspark.fs.catalog import arrow_type, first_cells
from tollspark.fs.files import file_systems
from tollspark.inputs.cleaning import POSTS, REJECTS, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.parquet import describe_schema
from tollspark.inputs.ids import kind_of_ids
from tollspark.inputs.paths import ResolvedInput
from tollspark.inputs.planning import check, plan_files
from tollspark.inputs.settings import POST_COLUMNS, InputSettings, InputSpec
from tollspark.inputs.stats import IngestStats
from tollspark.spark.executor import Executor
from tollspark.spark.parts import Part
from tollspark.spark.pieces import Inputs, Pieces, cached_pieces, stored_parts
from tollspark.spark.scans import select
from tollspark.spark.scorer import PostsPart, Scorer
from tollspark.spark.settle import DROPPED, settle_pieces, tables_of
from tollspark.spark.tables import Table, looked_up
from tollspark.store.cache import Cache, fingerprint
from tollspark.store.posts import THREADS, StoredPosts, new_folder
from tollspark.store.purges import Purged
from tollspark.store.run import InputRecord

Role = Literal["sources", "targets"]


@dataclass(frozen=True)
class Choice:
    """Which of the inputs' posts are wanted."""

    collections: Sequence[str] = ()
    """Globs, or none for all."""
    excluded: Sequence[str] = ()
    optional: Sequence[str] = ()
    """Fields whose named column no file needs to have."""
    purged: Purged | None = None


@dataclass
class Posts:
    """One role's posts and rejects in the cache, with their fingerprint as `key`, and what was counted."""

    key: str
    table: Table
    rejects: Table
    collections: Mapping[str, Sequence[str]]
    """Those in each part, by its name."""
    rules: Rules
    ingested: Ingested
    spellings: Mapping[str, str]
    """Pieces hold canonical labels, since no task knows how the others spell them."""
    digests: Mapping[str, str]

    @property
    def spark(self) -> SparkSession:
        """The session that reads them."""
        return self.table.spark

    @property
    def subjects(self) -> Subjects:
        """The subjects that the settings name."""
        return self.rules.settings.named_subjects

    @property
    def parts(self) -> list[PostsPart]:
        """As a task takes them."""
        return [PostsPart(part, self.collections[part.name]) for part in self.table.parts]

    @functools.cached_property
    def frame(self) -> DataFrame:
        """POST_COLUMNS and SUBJECT_COLUMNS, for Spark to query."""
        return self._labelled(self.table.frame).select(*POST_COLUMNS, *SUBJECT_COLUMNS)

    def where(self, choose: Callable[[pa.RecordBatch], np.ndarray]) -> DataFrame:
        """What learning reads of those posts that a function marks in each batch."""
        columns = ["collection", "text_key", "text", "lang", "label", *SUBJECT_COLUMNS]
        return self._labelled(select(self.table, columns, choose))

    @property
    def ranks(self) -> dict[str, int]:
        """The rank of each label on the sources' scale. Targets have none."""
        return {str(value): rank for rank, value in enumerate(self.ingested.scale or ())}

    def _labelled(self, rows: DataFrame) -> DataFrame:
        rows = rows.withColumn("label", looked_up("label", self.spellings, F.col("label")))
        return rows.withColumn("label_rank", looked_up("label", self.ranks, F.lit(None)).cast("int"))

    def note_sampling(self, also_targets: dict[str, int], n_conflicts: int) -> None:
        """Count what the sampling stage found, so that the counts still add up."""
        counts = self.ingested.counts
        if left_out := sum(also_targets.values()):
            counts.kept, counts.filtered = counts.kept - left_out, counts.filtered + left_out
            counts.reasons.setdefault("filtered", {})["also_a_target"] = left_out
        if n_conflicts:
            counts.repairs["conflicting_copies"] = n_conflicts

    def record(self) -> InputRecord:
        """What the manifest says about this role's input."""
        found, digests = self.ingested, dict(self.digests)
        return InputRecord(fingerprint=self.key, files=found.files, digests=digests, collections=found.collections)


def load_posts(
    spark: SparkSession,
    cache: Cache,
    given: "Sequence[ResolvedInput] | DataFrame",
    role: Role,
    settings: InputSettings,
    choice: Choice,
    guess: Callable[[Rules], Scorer | None] = lambda _: None,
) -> Posts:
    """The posts of some files or of a DataFrame. Raises InputError if they are unusable.

    What the cache lacks is parsed, and scored at once if a scorer can be `guess`ed.
    """
    if isinstance(given, DataFrame):
        plans, digests, frame, files = [_frame_plan(given, role, settings, choice)], {}, given, Watched([])
    else:
        files = Watched(given)
        digests, frame = files.digests(), None
        try:
            plans = plan_files(given, role, settings, choice.optional)
        except InputError:
            files.require_unchanged()
            raise
    rules = Rules.of(plans, role, settings, choice.collections, choice.excluded)
    # Nothing tells whether a DataFrame has the rows of an earlier one.
    inputs = Inputs(plans, digests or {role: secrets.token_hex(12)}, rules, choice.purged, frame)
    pieces = cached_pieces(Executor(spark), cache, inputs, files.require_unchanged, guess)
    stats = IngestStats(plans, rules, pieces.counts)
    settled = _settled(spark, cache, inputs, pieces, stats)
    stats.add_settled(json.loads(settled.counts))
    ingested, own = stats.summary(), stored_parts(cache, settled)

    def below(folder: str) -> list[Part]:
        return [part for part in own if part.path.startswith(f"{cache.folder}/{settled.folder}/{folder}")]

    dropped = defaultdict(list)
    for part in below(DROPPED):
        dropped[part.path.split("/")[-2].removeprefix("part=")].append(part)
    # Posts with subjects all pass through settling.
    parts = [replace(one, dropped=tuple(dropped[one.name])) for one in pieces.of_kind(POSTS) if not rules.has_subjects]
    collections = {part.name: list(ingested.collections) for part in below(POSTS)} | pieces.collections
    posts, rejects = Table(spark, parts + below(POSTS)), Table(spark, pieces.of_kind(REJECTS) + below(REJECTS))
    return Posts(settled.key, posts, rejects, collections, rules, ingested, stats.respellings, digests)


def _frame_plan(frame: DataFrame, role: Role, settings: InputSettings, choice: Choice) -> FilePlan:
    """The role names the DataFrame in messages, and is its default collection."""
    options = settings.options_for(spec := InputSpec(path=role))
    plan = FilePlan(FileInfo(role, 0, 0), options, settings.keep_columns, "dataframe", default_collection=role)
    plan.day_first, plan.scale = options.day_first, settings.scale
    describe_schema(plan, pa.schema(arrow_type(frame.schema)))
    if "id" in plan.columns and "post_key" not in plan.columns:
        plan.id_kind = kind_of_ids(first_cells(frame, plan.columns["id"]), 0)
    check([(spec, [plan])], role, settings, choice.optional)
    return plan


def _settled(spark: SparkSession, cache: Cache, inputs: Inputs, pieces: Pieces, stats: IngestStats) -> StoredPosts:
    versions = [folder.split("-")[1] for folder in pieces.folders]
    key = fingerprint(versions, inputs.file_keys, tables_of(inputs.plans, stats))
    if (found := StoredPosts.find(cache, key)) and found.pieces == pieces.folders:
        return found
    folder = new_folder(inputs.rules.role, key)
    counts = settle_pieces(spark, inputs, pieces, stats, f"{cache.folder}/{folder}")
    found = replace(StoredPosts.of(cache, key, (), folder), counts=json.dumps(counts), pieces=pieces.folders)
    found.save(cache)
    return found


class Watched:
    """Posts are cached under their files' digests, so they must come from the very content that was hashed."""

    def __init__(self, inputs: Sequence[ResolvedInput]) -> None:
        self._files = {file.path: file for one in inputs for file in one.files}
        self._systems = file_systems(self._files)
        self._stamps = {path: files.stamp(path) for path, files in self._systems.items()}

    def digests(self) -> dict[str, str]:
        """A hash of each file's content, by path. Sizes and times are not trusted: a label can change without them."""

        def digest(path: str) -> str:
            # A table's stamp is its digest, and takes a pass over it.
            return str(self._stamps[path]) if path.startswith(TABLE_PREFIX) else self._systems[path].digest(path)

        try:
            with ThreadPoolExecutor(THREADS) as threads:
                return dict(zip(self._files, threads.map(digest, self._files), strict=True))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None

    def require_unchanged(self) -> None:
        """Raises InputError if a file has been written since this was made."""
        for path, files in self._systems.items():
            info = files.info(path)
            if files.stamp(path) != self._stamps[path] or info is None or info.size != self._files[path].size:
                raise InputError(
                    f"{path} changed while it was being read. Start the job again once its writer has finished."
                )
