"""Large target files go round the JVM, which would take longer to write their posts than Python to clean them.

Executors write parts of the final table for each piece of input, and a part is written again only if it holds repeated
ids. Where the models are known, the same pass writes the scores.

Beside its `posts/`, an ingest keeps in `pieces/` all else that it made of each large piece: the posts that it took out
of the parts because their ids repeat, and the rejects and counts. Hard links, or a store's own copying, bring
them back without any reading.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.core.schemas import STAGING
from tollspark.inputs.cleaning import POST, Rules
from tollspark.inputs.fields import by_value
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.inputs.settings import POST_COLUMNS
from tollspark.model.batch import Batch
from tollspark.spark.early_scores import EarlyScoring
from tollspark.spark.executor import Executor
from tollspark.spark.parts import COMPRESSION, Encoding, Parts
from tollspark.spark.relay import RELAYED_PART_BYTES, Relay, rewrite_parts
from tollspark.spark.scans import PART, ROW, Table, among, select
from tollspark.spark.settle import families_of
from tollspark.store.cache import fingerprint
from tollspark.text.features import text_keys

PIECES = "pieces"
MAX_REST_BYTES = 16 << 20
"""A piece with more than this outside its parts, as when its posts have no ids, is read again each time."""
_SAVED = re.compile(r"/(?:posts|pieces)/(?:part-\d+|rest)-([0-9a-f]{24})\b.*")

# Smaller pieces would make a table of many tiny files.
MIN_BYTES = 2 << 20
# One task scores a part, so a file that cannot be read in pieces must still become many.
_PART_BYTES = 64 << 20
_FEW_VALUES = ["collection", "label", "lang"]


def part_name(file: int, key: str, ending: object) -> str:
    """The name of a part that holds posts of the piece with this key, from the file with this number."""
    return f"part-{file}-{key}-{ending}.parquet"


def taken_out_name(part: str, kept: np.ndarray) -> str:
    """The name for those posts of a part that are not marked as `kept` in it."""
    _, file, key, _ = part.split("-")
    return part_name(int(file), key, fingerprint(identity(part), kept))


def identity(part: str) -> str | None:
    """A part's name without its file's number, which moves when files are added. None if no piece wrote it."""
    found = re.fullmatch(r"part-\d+-([0-9a-f]{24}-\w+\.parquet)", part)
    return found and found[1]


@dataclass(frozen=True)
class LastIngest:
    """What a cached ingest needs to reuse another's work."""

    digests: Mapping[str, str]
    """Of tonight's files, by path."""
    rules: str
    """A fingerprint of the code and the settings that clean them."""
    folder: str = ""
    names: Sequence[str] = ()
    """The files of the last ingest, below its `folder`."""

    def file_keys(self, plans: Sequence[FilePlan], kept_types: object) -> list[str]:
        """A file's key covers its plan, since other files can decide the order of its dates or supply its texts."""
        keys = []
        for plan in plans:
            own = {one.name: getattr(plan, one.name) for one in fields(plan)}
            own |= {"file": plan.file.path, "layout": type(plan.layout).__name__}
            keys.append(fingerprint(self.digests[plan.file.path], self.rules, repr(own), repr(kept_types)))
        return keys


@dataclass(frozen=True)
class SavedPieces:
    """The pieces that the last ingest saved, by key, and the folder `kept`, where this one saves its own."""

    earlier: Mapping[str, Sequence[str]]
    kept: Parts

    @classmethod
    def of(cls, last: LastIngest, kept: Parts) -> "SavedPieces":
        """Finds the last ingest's pieces among its files."""
        earlier = defaultdict(list)
        for found in filter(None, map(_SAVED.fullmatch, last.names)):
            earlier[found[1]].append(last.folder + found[0])
        return cls(dict(earlier), kept)

    def save(self, key: str, rest: Iterable[pa.RecordBatch]) -> None:
        """Keep the staged rows of a piece that went into no part."""
        self.kept.write(f"rest-{key}.parquet", map(pa.table, filter(len, rest)))

    def restore(self, file: int, key: str, parts: Parts) -> list[pa.RecordBatch] | None:
        """Put a saved piece's posts in `parts`, and give its other staged rows. None if it must be read."""
        rest, files = f"rest-{key}.parquet", parts.files
        links = {
            path: f"{parts.folder}/part-{file}-{own}" if (own := identity(name)) else f"{self.kept.folder}/{rest}"
            for path in self.earlier.get(key, ())
            for name in [path.rsplit("/", 1)[1]]
        }
        if not any(path.endswith(rest) for path in links):
            return None
        if not all(files.info(new) or files.clone(old, new) for old, new in links.items()):
            for new in links.values():
                files.delete(new)
            return None
        with self.kept.reader(rest) as saved:
            rows = saved.read(use_threads=False)
        numbers = pa.repeat(pa.scalar(file, pa.int32()), len(rows))
        return rows.set_column(rows.schema.get_field_index("file"), "file", numbers).to_batches()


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
    file_keys: Sequence[str]
    """Equal for files that give the same rows, as far as that is known."""
    saved: SavedPieces | None = None
    early: EarlyScoring | None = None
    min_bytes: int = field(default_factory=lambda: MIN_BYTES)
    part_bytes: int = _PART_BYTES

    @classmethod
    def into(
        cls, executor: Executor, folder: str, plans: Sequence[FilePlan], rules: Rules, shortcuts: Shortcuts | None
    ) -> "DirectWrite | None":
        """For the ingest into a folder. None for sources, and with subjects."""
        if rules.role != "targets" or rules.has_subjects:
            return None
        # A job's posts last a night, and compressing their texts would take a tenth of the pass.
        encoding = Encoding(_FEW_VALUES, _FEW_VALUES, "none" if shortcuts else COMPRESSION)
        parts = executor.parts(f"{folder}/{STAGING}/parts", encoding)
        if shortcuts is None:
            return cls(parts, rules, [str(file) for file in range(len(plans))])
        keys, kept = shortcuts.last.file_keys(plans, rules.kept_types), replace(parts, folder=f"{folder}/{PIECES}")
        saved = SavedPieces.of(shortcuts.last, kept) if parts.files.can_clone else None
        return cls(parts, rules, keys, saved, shortcuts.early and shortcuts.early.keeping(list(rules.kept_types)))

    def through(self, relay: Relay) -> "DirectWrite":
        """The same for tasks that cannot open the folders."""
        early = self.early and self.early.through(relay)
        return replace(self, parts=relay.stand_in(self.parts), early=early, part_bytes=RELAYED_PART_BYTES)

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The parts' columns."""
        staged = {column.name: column.type for column in self.rules.schema}
        types = staged | {"label_rank": pa.int32(), "created_at": pa.timestamp("us", "UTC")}
        return pa.schema([(name, types[name]) for name in POST_COLUMNS] + list(self.rules.kept_types.items()))

    @property
    def staged_names(self) -> list[str]:
        """What the staged rows call those columns."""
        return [*POST_COLUMNS, *(f"kept_{place}" for place in range(len(self.rules.kept_types)))]

    def takes(self, plan: FilePlan, piece: Piece | None) -> bool:
        """Whether a piece is large enough for parts of its own. Where Spark reads it, the whole file counts."""
        return (piece.weight if piece else plan.file.size) >= self.min_bytes

    def divert(self, file: int, piece: Piece | None, staged: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Write the posts whose ids are final unless they repeat, and pass on all other rows.

        The staged rows come without their `text_key`, so that a text which is scored too is split into words once.
        """
        key = piece and fingerprint(self.file_keys[file], piece.start, piece.end)
        if self.saved and key and (restored := self.saved.restore(file, key, self.parts)) is not None:
            yield from restored
            return
        rest, size = [], 0
        for rows in self._write(file, key, staged):
            yield (rows := _keyed(rows, text_keys(rows["text"])))
            if (size := size + rows.nbytes) <= MAX_REST_BYTES:
                rest.append(rows)
        if self.saved and key and size <= MAX_REST_BYTES:
            self.saved.save(key, rest)

    def _write(self, file: int, key: str | None, staged: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with ExitStack() as stack:
            number, room = 0, 0
            for rows in staged:
                edited = pc.coalesce(rows["version"], rows["first_id"], rows["former_text"]).is_valid()
                unsettled = pc.or_(edited, pc.or_kleene(rows["bare"], rows["purged"]).fill_null(False))
                plain = pc.and_not(pc.equal(rows["kind"], POST), unsettled)
                if plain.false_count:
                    yield rows.filter(pc.invert(plain))
                    rows = rows.filter(plain)
                if not len(rows):
                    continue
                if room <= 0:
                    stack.close()
                    yield rows[:0]  # A relay can now pass the finished parts on.
                    # A task that is run again must write the same names.
                    key = key or fingerprint(self.file_keys[file], rows["unit"][0].as_py(), rows["position"][0].as_py())
                    name = part_name(file, key, number)
                    writer = stack.enter_context(self.parts.writer(name, self.schema))
                    score = stack.enter_context(self.early.writer(name)) if self.early else None
                    number, room = number + 1, self.part_bytes
                batch = Batch(rows["text"], rows["lang"]) if score else None
                rows = _keyed(rows, batch.keys if batch else text_keys(rows["text"]))
                rows = rows.append_column("label_rank", pa.nulls(len(rows), pa.int32()))
                writer.write_batch(posts := pa.record_batch(rows.select(self.staged_names).columns, schema=self.schema))
                if score and batch:
                    score(pa.table(posts), batch)
                room -= posts.nbytes


def _keyed(rows: pa.RecordBatch, keys: np.ndarray) -> pa.RecordBatch:
    return rows.set_column(rows.schema.get_field_index("text_key"), "text_key", pa.array(keys, pa.int64()))


class DirectPosts:
    """What a `direct` write has left in its scratch folder."""

    def __init__(self, spark: SparkSession, direct: DirectWrite) -> None:
        self._spark, self._direct = spark, direct
        self.table = Table(spark, direct.parts.folder)

    def as_staged(self, like: DataFrame, families: list[int] | None) -> DataFrame:
        """Its posts, or those of some `families`, as staged rows with their `part`, and their row for `position`."""
        wanted = None if families is None else np.array(families, np.int64)

        def choose(posts: pa.RecordBatch) -> np.ndarray:
            return (
                np.ones(len(posts), bool)
                if wanted is None
                else among(families_of(posts), wanted) | among(families_of(posts, "post_key"), wanted)
            )

        rows = select(self.table, [*self._direct.schema.names, PART, ROW], choose)
        rows = rows.toDF(*self._direct.staged_names, "part", "position").drop("label_rank")
        file = F.split("part", "-")[1].cast("int")
        rows = rows.withColumns({"kind": F.lit(POST), "file": file, "created_at": F.unix_micros("created_at")})
        return like.limit(0).unionByName(rows, allowMissingColumns=True)

    def move_to(self, folder: str, settled: DataFrame | None, labels: Mapping[str, str]) -> None:
        """Put the parts in the posts table, with `labels` respelled, and without the rows that Spark has `settled`."""
        direct, names = self._direct, set(self.table.sizes)
        parts, table, scratch = direct.parts, replace(direct.parts, folder=folder), f"{direct.parts.folder}-relayed"
        if labels and direct.saved:  # The parts will no longer hold what was read.
            parts.files.delete(direct.saved.kept.folder)
        if labels or settled is not None:
            # A row for each part, so that one without repeated ids gets its labels too.
            rows = self._spark.createDataFrame([(name, None) for name in names if labels], "part string, position long")
            if settled is not None:
                rows = rows.union(settled.where(F.col("part").isNotNull()).select("part", "position"))
            changes = (
                rows.repartition(len(names), "part").groupBy("part").agg(F.collect_list("position").alias("change"))
            )
            pieces = [direct.saved.kept] if direct.saved and not labels else []
            rewrite_parts(changes, parts, [table, *pieces], functools.partial(_rewrite_posts, labels=labels), scratch)
            if direct.early and settled is not None:
                scores = direct.early.parts
                scored = changes.where(F.size("change") > 0).where(F.col("part").isin(list(scores.sizes())))
                rewrite_parts(scored, scores, [direct.early.repaired], _rewrite_scores, scratch)
            names -= {row.part for row in rows.select("part").distinct().collect()}
        for name in names:
            table.files.replace(f"{parts.folder}/{name}", f"{folder}/{name}")


def _without(parts: Parts, name: str, dropped: pa.Scalar) -> tuple[pa.Table, np.ndarray]:
    with parts.reader(name) as source:
        rows = source.read(use_threads=False)
    kept = np.ones(len(rows), bool)
    kept[dropped.values.to_numpy()] = False
    return rows, kept


def _rewrite_posts(parts: Parts, name: str, dropped: pa.Scalar, to: list[Parts], labels: Mapping[str, str]) -> None:
    (posts, kept), (table, *saved) = _without(parts, name, dropped), to
    for pieces in saved:
        pieces.write(taken_out_name(name, kept), [posts.filter(~kept)])
    spelled = by_value(posts["label"].combine_chunks(), lambda old: labels.get(old, old), pa.string())
    if kept.any():
        table.write(name, [posts.set_column(POST_COLUMNS.index("label"), "label", spelled).filter(kept)])


def _rewrite_scores(parts: Parts, name: str, dropped: pa.Scalar, to: list[Parts]) -> None:
    scores, kept = _without(parts, name, dropped)
    if kept.any():
        to[0].write(name, [scores.filter(kept)])
