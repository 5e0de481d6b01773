"""Ingested posts, kept in the cache by the fingerprint of their files' content."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.core.counts import Ingested
from tollspark.core.errors import InputError
from tollspark.core.schemas import SUBJECT_COLUMNS, has_own
from tollspark.core.stored import stored
from tollspark.core.subjects import Subjects
from tollspark.fs.base import TABLE_PREFIX, FileInfo
from tollspark.fs.files import file_system, file_systems, walk
from tollspark.inputs.paths import ResolvedInput
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.spark.direct_write import LastIngest, Shortcuts, identity
from tollspark.spark.early_scores import EarlyScoring
from tollspark.spark.ingest import Role, ingest, ingest_frame
from tollspark.spark.scans import Table, select
from tollspark.spark.tables import read_table
from tollspark.store.cache import Cache, Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.store.manifest import InputRecord
from tollspark.store.purges import Purged

_DIGEST_THREADS = 8


@stored("storedtable")
@dataclass(frozen=True)
class StoredTable:
    """The marker of a finished ingest. Its folder is unique, so two runs never write in one."""

    folder: str
    digests: dict[str, str]
    ingested: str


@dataclass
class Posts:
    """One role's ingested tables in the cache, with their fingerprint as `key` and what the ingest counted."""

    spark: SparkSession
    key: str
    folder: str
    ingested: Ingested
    subjects: Subjects
    digests: dict[str, str] = field(default_factory=dict)

    @cached_property
    def table(self) -> Table:
        """The kept posts, with the columns of the `posts` table."""
        return Table(self.spark, f"{self.folder}/posts")

    @property
    def frame(self) -> DataFrame:
        """The same, for Spark to query."""
        return self.table.frame

    @property
    def kept_columns(self) -> list[str]:
        """The input columns that the posts carry along."""
        return self.table.schema.names[self.table.schema.names.index("text_key") + 1 :]

    @property
    def has_subjects(self) -> bool:
        """Whether the posts have a `subject` column that says what their labels are about."""
        return has_own(self.table.schema.names, "subject")

    @cached_property
    def essentials(self) -> DataFrame:
        """The posts without the kept columns, and always with those of subjects, which may be null."""
        return self._with_subjects(self.frame.drop(*self.kept_columns))

    def essentials_where(self, choose: Callable[[pa.RecordBatch], np.ndarray]) -> DataFrame:
        """What learning reads of those posts that a function marks in each batch."""
        columns = ["collection", "text_key", "text", "lang", "label_rank", *SUBJECT_COLUMNS * self.has_subjects]
        return self._with_subjects(select(self.table, columns, choose))

    def _with_subjects(self, frame: DataFrame) -> DataFrame:
        absent = F.lit(None).cast("string")
        return frame if self.has_subjects else frame.withColumns(dict.fromkeys(SUBJECT_COLUMNS, absent))

    @property
    def rejects(self) -> DataFrame:
        """The unusable records, each with its file, position and reason."""
        return read_table(self.spark, f"{self.folder}/rejects")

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
        found = self.ingested
        return InputRecord(fingerprint=self.key, files=found.files, digests=self.digests, collections=found.collections)


def _digests(root: str, paths: Sequence[str]) -> list[str]:
    files = file_system(root)
    with ThreadPoolExecutor(_DIGEST_THREADS) as threads:
        return list(threads.map(files.digest, paths))


def digests_of(one: ResolvedInput, stamps: Mapping[str, object] | None = None) -> dict[str, str]:
    """A hash of each file's content, by path. Sizes and times are not trusted: a label can change without them."""
    paths = [file.path for file in one.files]
    if stamps and one.spec.path.startswith(TABLE_PREFIX):  # A table's stamp is its digest, and takes a pass over it.
        return {path: str(stamps[path]) for path in paths}
    try:
        return dict(zip(paths, _digests(one.spec.path, paths), strict=True))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


def _stamps(inputs: Sequence[ResolvedInput]) -> dict[str, object]:
    systems = file_systems(file.path for one in inputs for file in one.files)
    return {path: files.stamp(path) for path, files in systems.items()}


def _require_unchanged(inputs: Sequence[ResolvedInput], stamps: dict[str, object]) -> None:
    """Posts are cached under their files' digests, so they must come from the very content that was hashed."""
    now, systems = _stamps(inputs), file_systems(stamps)
    for file in (file for one in inputs for file in one.files):
        info = systems[file.path].info(file.path)
        if now[file.path] != stamps[file.path] or info is None or info.size != file.size:
            raise InputError(
                f"{file.path} changed while it was being read. Start the job again once its writer has finished."
            )


def _oldest_first(one: ResolvedInput) -> list[str]:
    """The newest file has the last word on an edited post."""
    return [file.path for file in sorted(one.files, key=lambda file: (file.modified, file.path))]


def _table_digests(cache: Cache, name: str, last: StoredTable | None = None) -> dict[str, str]:
    """By path below the table's folder. Parts that are links to those of the `last` table are not read again."""

    def listed(table: str) -> dict[str, FileInfo]:
        folder = f"{cache.folder}/{table}"
        return {file.path.removeprefix(folder): file for file in walk(cache.files, folder)}

    def mark(file: FileInfo) -> tuple[str, int, float]:
        # A link keeps the time of its original, and a part that is written again does not.
        return identity(file.name) or file.name, file.size, file.modified

    own, earlier = listed(name), listed(last.folder) if last else {}
    known = {mark(file): last.digests[path] for path, file in earlier.items() if last and path in last.digests}
    new = [file.path for file in own.values() if mark(file) not in known]
    digests = dict(zip(new, _digests(cache.folder, new), strict=True))
    return {path: digests.get(file.path) or known[mark(file)] for path, file in own.items()}


def _cached(cache: Cache, key: str) -> StoredTable | None:
    """The finished ingest with this key, if all its files are as they were written."""
    try:
        table = cache.load(ref) if cache.has(ref := Ref(StoredTable, key)) else None
        return table if table and _table_digests(cache, table.folder) == table.digests else None
    except OSError:  # Hadoop reports a bad checksum this way.
        return None


def _stored(
    spark: SparkSession,
    cache: Cache,
    role: Role,
    key: str,
    settings: InputSettings,
    write: Callable[[str, StoredTable | None], Ingested],
    last_key: str | None = None,
) -> Posts:
    """`write` gets a new folder, and the table whose key is `last_key` if that is still whole."""
    if (table := _cached(cache, key)) is None:
        name, last = f"{role}-{key}-{secrets.token_hex(4)}", _cached(cache, last_key) if last_key else None
        try:
            ingested = write(f"{cache.folder}/{name}", last)
        except InputError:
            cache.files.delete(f"{cache.folder}/{name}")
            raise
        table = StoredTable(name, _table_digests(cache, name, last), ingested.model_dump_json())
        cache.write(Ref(StoredTable, key), pack(table))
    cache.used.add(table.folder)
    ingested = Ingested.model_validate_json(table.ingested)
    return Posts(spark, key, f"{cache.folder}/{table.folder}", ingested, settings.named_subjects)


def load_posts(
    spark: SparkSession,
    cache: Cache,
    inputs: "Sequence[ResolvedInput] | DataFrame",
    role: Role,
    settings: InputSettings,
    collections: Sequence[str] = (),
    excluded: Sequence[str] = (),
    optional: Sequence[str] = (),
    purged: Purged | None = None,
    last_key: str | None = None,
    early: EarlyScoring | None = None,
) -> Posts:
    """The inputs' posts, from the cache if it has these files' content under these settings, and else ingested.

    Unchanged large files are taken from the cached posts whose key is `last_key`, and the others are scored `early`.
    """
    if isinstance(inputs, DataFrame):
        frame, spec = inputs, InputSpec(path=role)
        return _stored(
            spark,
            cache,
            role,
            secrets.token_hex(12),
            settings,
            lambda folder, _: ingest_frame(
                frame, spec, role, settings, folder, collections, excluded, optional, purged
            ),
        )
    stamps = _stamps(inputs)
    digests = {path: digest for one in inputs for path, digest in digests_of(one, stamps).items()}
    described = [(one.spec, one.collection, one.applied_label_maps, _oldest_first(one)) for one in inputs]
    chosen = list(collections), sorted(excluded), optional, purged and purged.parts
    key = fingerprint(role, described, digests, settings, chosen, code_version())

    def write(folder: str, table: StoredTable | None) -> Ingested:
        last = LastIngest(digests, fingerprint(settings, chosen[:2], chosen[3], code_version()))
        if table:
            last = replace(last, folder=f"{cache.folder}/{table.folder}", names=list(table.digests))
        try:
            return ingest(
                spark, inputs, role, settings, folder, collections, excluded, optional, purged, Shortcuts(last, early)
            )
        finally:  # A change also explains any failure to read.
            _require_unchanged(inputs, stamps)

    posts = _stored(spark, cache, role, key, settings, write, last_key)
    posts.digests = digests
    return posts
