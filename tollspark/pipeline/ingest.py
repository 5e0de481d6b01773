"""`tollspark ingest`: clean posts as tables of their own, in a folder that is replaced only when they are whole."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from tollspark.core import __version__
from tollspark.core.counts import Ingested
from tollspark.core.errors import InputError
from tollspark.core.schemas import DETAILS, PURGES, STAGING, SUBJECT_COLUMNS
from tollspark.fs.files import file_system
from tollspark.fs.lease import MAINTENANCE, maintenance_lock
from tollspark.inputs.cleaning import POSTS, REJECT_SCHEMA, REJECTS, Rules
from tollspark.inputs.fields import by_value
from tollspark.inputs.paths import (
    MANIFEST,
    MANIFEST_KIND,
    MANIFEST_VERSION,
    ResolvedInput,
    read_manifest,
    refuse_overlap,
)
from tollspark.inputs.settings import POST_COLUMNS, InputSettings
from tollspark.spark.executor import Executor
from tollspark.spark.parts import Encoding, Part
from tollspark.spark.posts import Choice, Role, load_posts
from tollspark.spark.relay import Relay, Steps
from tollspark.spark.tables import write_table
from tollspark.store.cache import Cache, fingerprint
from tollspark.store.purges import Purged

_TABLES, _FEW_VALUES = (POSTS, REJECTS), ["collection", "label", "lang"]
# Stays until the manifest is written, so that what a killed ingest left is known to be ours.
_UNFINISHED = "_unfinished_ingest"


class Destination:
    """A context in which to write the tables to `workplace`. Without `publish`, the folder stays as it was."""

    def __init__(self, folder: str, inputs: Sequence[ResolvedInput]) -> None:
        if not folder.strip():
            raise InputError("--output is empty. Name a folder.")
        self._files, self._inputs = file_system(folder), inputs
        self._folder = self._files.absolute(folder).rstrip("/") or "/"
        self._unfinished = f"{self._folder}/{_UNFINISHED}"
        # Object stores cannot rename. There the tables are written in place, once every check has passed.
        self.workplace = self._unfinished if self._files.atomic_rename else self._folder

    def __enter__(self) -> "Destination":
        try:
            refuse_overlap(self._folder, self._inputs)
            self._existing = self._files.info(self._folder)
            self._refuse_foreign_data()
            self._resumed = self._files.info(self._unfinished) is not None
            self._files.write(f"{self._unfinished}/_started", b"")
        except OSError as error:
            raise InputError(f"Cannot write to {self._folder}: {error.strerror}. Choose another --output.") from None
        try:
            maintenance_lock(self._files, self._folder).wait(0)  # A purge that starts later sees the mark.
        except InputError:
            self.__exit__(InputError)
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and self._existing is None:
            self._files.delete(self._folder)
        elif kind is None or not self._resumed:
            self._files.delete(self._unfinished)

    def publish(self, ingested: Ingested, settings: InputSettings) -> None:
        """Put the written tables in place of any earlier ones, and write the manifest last."""
        for table in _TABLES if self.workplace != self._folder else ():
            if self._files.info(f"{self._folder}/{table}"):
                self._files.delete(f"{self.workplace}/old_{table}")
                self._files.replace(f"{self._folder}/{table}", f"{self.workplace}/old_{table}")
            self._files.replace(f"{self.workplace}/{table}", f"{self._folder}/{table}")
        maps = [applied for one in self._inputs for applied in one.applied_label_maps]
        manifest = {
            "kind": MANIFEST_KIND,
            "format_version": MANIFEST_VERSION,
            "tollspark_version": __version__,
            "label_maps": maps + ([settings.label_map] if settings.label_map else []),
            **ingested.model_dump(mode="json", exclude={"scale"}),
        }
        self._files.write(f"{self._folder}/{MANIFEST}", json.dumps(manifest, indent=2).encode())

    def _refuse_foreign_data(self) -> None:
        if self._existing and not self._existing.is_folder:
            raise InputError(f"The output {self._folder} is a file. Choose a new or empty folder.")
        names = {child.name for child in self._files.children(self._folder) if not child.name.startswith(".")}
        if read_manifest(self._files, self._folder) or _UNFINISHED in names:
            names -= {*_TABLES, MANIFEST, _UNFINISHED, MAINTENANCE, PURGES, STAGING}
            for table in _TABLES:
                parts = self._files.children(f"{self._folder}/{table}")
                names |= {f"{table}/{part.name}" for part in parts if not part.name.startswith((".", "_", "part-"))}
        if names:
            raise InputError(
                f"The output {self._folder} holds {min(names)}, which `tollspark ingest` did not write. Choose a new "
                "or empty folder."
            )


def ingest(
    spark: SparkSession,
    given: "Sequence[ResolvedInput] | DataFrame",
    role: Role,
    settings: InputSettings,
    folder: str,
    purged: Purged | None = None,
) -> Ingested:
    """Write the tables `folder/posts` and `folder/rejects`. Bad input raises InputError before either is touched."""
    files = file_system(folder)
    folder = files.absolute(folder)
    files.delete(scratch := f"{folder}/{STAGING}")  # A killed ingest may have left it.
    try:
        posts = load_posts(spark, Cache(scratch), given, role, settings, Choice(purged=purged))
        for table in _TABLES:
            files.delete(f"{folder}/{table}")
        kept = list(map(str.lower, posts.rules.kept_types))
        details = [
            name for name in DETAILS if name not in kept and any(name in one.columns for one in posts.ingested.files)
        ]
        export = functools.partial(_export, Part(files, folder), posts.rules, details, posts.spellings, posts.ranks)
        Relay({folder: f"{scratch}/relayed"}).run(Executor(spark), export, {one: [one] for one in posts.table.parts})
        if posts.rejects.parts:
            write_table(posts.rejects.frame, f"{folder}/{REJECTS}")
        else:
            Part(files, f"{folder}/{REJECTS}/part-00000.parquet").write([], REJECT_SCHEMA)
        return posts.ingested
    finally:
        files.delete(scratch)


def _export(
    folder: Part,
    rules: Rules,
    details: Sequence[str],
    spellings: Mapping[str, str],
    ranks: Mapping[str, int],
    parts: Iterator[Part],
) -> Steps:
    own = [*POST_COLUMNS[:-1], *SUBJECT_COLUMNS * rules.has_subjects, *details, POST_COLUMNS[-1]]
    types = dict(zip(rules.schema.names, rules.schema.types, strict=True)) | {"label_rank": pa.int32()}
    schema = pa.schema([*((name, types[name]) for name in own), *rules.kept_types.items()])

    def labelled(rows: pa.RecordBatch) -> pa.Table:
        labels = by_value(rows["label"], lambda label: spellings.get(label, label), pa.string())
        columns = [*rows.columns[: (place := own.index("label"))], labels, by_value(labels, ranks.get, pa.int32())]
        return pa.table(columns + rows.columns[place + 1 :], schema=schema)

    for part in parts:
        batches = part.batches([*(name for name in own if name != "label_rank"), *rules.kept_columns.values()])
        written = replace(folder, path=f"{folder.path}/{POSTS}/part-{fingerprint(part.name)}.parquet")
        written.write(map(labelled, batches), schema, Encoding(_FEW_VALUES, _FEW_VALUES))
        yield
