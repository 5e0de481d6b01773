"""Large target files go round the JVM, which would take longer to write their posts than Python to clean them.

Executors write parts of the final table for each piece of input. Spark reads the parts only to look for repeated ids,
and a part is written again only if it holds some. Where the models are known, the same pass writes the scores.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from tollspark.execution.executor import Executor
from tollspark.execution.parts import Encoding, Parts
from tollspark.inputs.arrays import by_value
from tollspark.inputs.cleaning import POST, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.inputs.settings import POST_COLUMNS
from tollspark.model.batch import Batch
from tollspark.stages.ingest.saved_pieces import MAX_REST_BYTES, PIECES, LastIngest, SavedPieces, identity, part_name
from tollspark.stages.score.early import EarlyScoring
from tollspark.store.cache import fingerprint
from tollspark.text.features import text_keys

SCRATCH = "_staging"
# Smaller pieces would make a table of many tiny files.
MIN_BYTES = 2 << 20
# One task scores a part, so a file that cannot be read in pieces must still become many.
_PART_TEXT_BYTES = 48 << 20
_FEW_VALUES = ["collection", "label", "lang"]


@dataclass(frozen=True)
class Shortcuts:
    """What lets a job's ingest do less: the `last` one's work, and scoring `early`, while the text is at hand."""

    last: LastIngest
    early: EarlyScoring | None = None


@dataclass(frozen=True)
class DirectWrite:
    """The parts that tasks write during one ingest, in a scratch folder until every check has passed."""

    parts: Parts
    rules: Rules
    saved: SavedPieces | None = None
    early: EarlyScoring | None = None
    min_bytes: int = field(default_factory=lambda: MIN_BYTES)

    @classmethod
    def into(
        cls, executor: Executor, folder: str, plans: Sequence[FilePlan], rules: Rules, shortcuts: Shortcuts | None
    ) -> "DirectWrite | None":
        """For the ingest into a folder. None for sources, with subjects, and where there is no way round the JVM."""
        # A job's posts last a night, and compressing their texts would take a tenth of the pass to save a quarter.
        encoding = Encoding(_FEW_VALUES, _FEW_VALUES, "none" if shortcuts else "snappy")
        parts = executor.parts(f"{folder}/{SCRATCH}/parts", encoding)
        # Spark reads the parts back, and they are renamed.
        if not (parts and parts.files.open_to_spark and rules.role == "targets" and not rules.has_subjects):
            return None
        if shortcuts is None:
            return cls(parts, rules)
        saved = SavedPieces.of(shortcuts.last, plans, rules.kept_types, replace(parts, folder=f"{folder}/{PIECES}"))
        return cls(parts, rules, saved, shortcuts.early and shortcuts.early.keeping(list(rules.kept_types)))

    @functools.cached_property
    def _schema(self) -> pa.Schema:
        staged = {column.name: column.type for column in self.rules.schema}
        types = staged | {"label_rank": pa.int32(), "created_at": pa.timestamp("us", "UTC")}
        return pa.schema([(name, types[name]) for name in POST_COLUMNS] + list(self.rules.kept_types.items()))

    @property
    def _staged_names(self) -> list[str]:
        return [*POST_COLUMNS, *(f"kept_{place}" for place in range(len(self.rules.kept_types)))]

    def takes(self, piece: Piece) -> bool:
        """Whether a piece is large enough for parts of its own."""
        return piece.weight >= self.min_bytes

    def divert(self, piece: Piece, staged: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Write the posts that are no edits and need no id derived, new or former, and pass on all other rows.

        The staged rows come without their `text_key`, so that a text which is scored too is split into words once.
        """
        if self.saved and (restored := self.saved.restore(piece, self.parts)) is not None:
            yield from restored
            return
        rest, size = [], 0
        for rows in self._write(piece, staged):
            yield (rows := _keyed(rows, text_keys(rows["text"])))
            if (size := size + rows.nbytes) <= MAX_REST_BYTES:
                rest.append(rows)
        if self.saved and size <= MAX_REST_BYTES:
            self.saved.save(piece, rest)

    def _write(self, piece: Piece, staged: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        key = self.saved.key(piece) if self.saved else piece.start
        with ExitStack() as stack:
            number, room = 0, 0
            for rows in staged:
                edited = pc.coalesce(rows["version"], rows["first_id"], rows["former_origin"]).is_valid()
                plain = pc.and_not(pc.and_(pc.equal(rows["kind"], POST), rows["id"].is_valid()), edited)
                if plain.false_count:
                    yield rows.filter(pc.invert(plain))
                    rows = rows.filter(plain)
                if not len(rows):
                    continue
                if room <= 0:
                    stack.close()
                    name = part_name(piece.file, str(key), number)
                    writer = stack.enter_context(self.parts.writer(name, self._schema))
                    score = stack.enter_context(self.early.writer(name)) if self.early else None
                    number, room = number + 1, _PART_TEXT_BYTES
                batch = Batch(rows["text"], rows["lang"]) if score else None
                rows = _keyed(rows, batch.keys if batch else text_keys(rows["text"]))
                rows = rows.append_column("label_rank", pa.nulls(len(rows), pa.int32()))
                writer.write_batch(
                    posts := pa.record_batch(rows.select(self._staged_names).columns, schema=self._schema)
                )
                if score and batch:
                    score(pa.table(posts), batch)
                room -= rows["text"].nbytes

    def added_to(self, staged: DataFrame) -> DataFrame:
        """The diverted posts as staged rows again, with their `part`, and their row in it for `position`."""
        if not self.parts.sizes():
            return staged
        reader = staged.sparkSession.read.schema(from_arrow_schema(self._schema))
        parts = reader.parquet(self.parts.uri)
        parts = parts.select("*", "_metadata.file_name", "_metadata.row_index")
        parts = parts.toDF(*self._staged_names, "part", "position").drop("label_rank")
        file = F.split("part", "-")[1].cast("int")
        parts = parts.withColumns({"kind": F.lit(POST), "file": file, "created_at": F.unix_micros("created_at")})
        return staged.unionByName(parts, allowMissingColumns=True)

    def move_to(self, spark: SparkSession, folder: str, settled: DataFrame | None, labels: Mapping[str, str]) -> None:
        """Put the parts in the posts table, with `labels` respelled, and without the rows that Spark has `settled`."""
        if labels and self.saved:  # The parts will no longer hold what was read.
            self.parts.files.delete(self.saved.kept.folder)
        if not (names := set(self.parts.sizes())):
            return
        table = replace(self.parts, folder=folder)

        def rewrite(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for name, dropped in zip(batch["part"], batch["dropped"], strict=True):
                    self._rewrite(name.as_py(), dropped.values.to_numpy(), labels, table)
                yield batch.select(["part"])

        if labels or settled is not None:
            # A row for each part, so that one without repeated ids gets its labels too.
            changes = spark.createDataFrame([(name, None) for name in names if labels], "part string, position long")
            if settled is not None:
                changes = changes.union(settled.where(F.col("part").isNotNull()).select("part", "position"))
            by_part = changes.repartition(len(names), "part").groupBy("part")
            rewritten = by_part.agg(F.collect_list("position").alias("dropped")).mapInArrow(rewrite, "part string")
            names -= {row.part for row in rewritten.collect()}
        for name in names:
            table.files.replace(f"{self.parts.folder}/{name}", f"{folder}/{name}")

    def _rewrite(self, name: str, dropped: np.ndarray, labels: Mapping[str, str], table: Parts) -> None:
        with self.parts.reader(name) as source:
            posts = source.read(use_threads=False)
        kept = np.ones(len(posts), bool)
        kept[dropped] = False
        if self.saved and not labels:
            stem = name.rsplit("-", 1)[0]
            self.saved.kept.write(f"{stem}-{fingerprint(identity(name), kept)}.parquet", [posts.filter(~kept)])
        spelled = by_value(posts["label"].combine_chunks(), lambda old: labels.get(old, old), pa.string())
        if kept.any():
            table.write(name, [posts.set_column(POST_COLUMNS.index("label"), "label", spelled).filter(kept)])


def _keyed(rows: pa.RecordBatch, keys: np.ndarray) -> pa.RecordBatch:
    return rows.set_column(rows.schema.get_field_index("text_key"), "text_key", pa.array(keys, pa.int64()))
