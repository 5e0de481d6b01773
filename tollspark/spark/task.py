"""What a task does with posts. Sources, targets, `ingest` and `score` all take this route, on every file system."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from tollspark.analysis.mentions import SOURCE_COLUMNS
from tollspark.analysis.sums import SAMPLE_SCHEMA, SUMS_SCHEMA, merge_sums, sums_of
from tollspark.fs.base import FileSystem
from tollspark.inputs.cleaning import MARKERS, POSTS, REJECT_SCHEMA, REJECTS, Cleaner, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.ids import families_to_count
from tollspark.inputs.reading import Piece
from tollspark.model.batch import Batch
from tollspark.spark.parts import Encoding, Part
from tollspark.spark.readers import Records
from tollspark.spark.relay import Steps
from tollspark.spark.scorer import WORK, PostsPart, Scorer, batch_of
from tollspark.spark.tables import partition_id
from tollspark.store.cache import fingerprint
from tollspark.text.features import text_keys

FAMILIES = "families"
"""The kind of part that holds hashes of ids. Its note has the counts, and the collections of the posts beside it."""
SUMS, SAMPLE = f"{WORK}/sums", f"{WORK}/sample"
# A task holds a part in memory, and where Spark carries it, the JVM holds a few copies.
_PART_BYTES = 32 << 20
# A word is summed once per batch, so larger batches than the readers' do less work.
_BATCH_POSTS = 30_000
_FEW_VALUES = ["file", "unit", "collection", "label", "lang"]


def process(parts: Iterable[PostsPart], scorer: Scorer | None) -> Steps:
    """Go through some parts of the posts. With a scorer, write their scores, and a summary of those."""
    summary = scorer and Summary(scorer)
    with threadpool_limits(1):
        for part in parts:
            if scorer and summary:
                rows = scorer.write(part) if (reused := scorer.reuse(part)) is None else reused
                scorer.write_mentions(scorer.part_for(part), rows.to_batches())
                summary.add(scorer.part_for(part), rows)
            yield
    if summary:
        summary.save()


@dataclass(frozen=True)
class Parser:
    """Cleans records, and caches them in the folder of their piece."""

    plans: Sequence[FilePlan]
    file_keys: Sequence[int]
    rules: Rules
    files: FileSystem
    folders: Mapping[Piece, str]
    compression: str
    tokenises: bool
    """Whether the posts are scored at once. Their tokens then serve for the text keys too."""

    def parts(self, records: Records) -> Iterator[PostsPart]:
        """Writes what the records give, and yields each part that has posts."""
        numbers = itertools.count()
        for folder, pieces in itertools.groupby(records, lambda one: self.folders[one[0]]):
            for rows, counts in self._cleaned(pieces):
                # A task that is run again must write the same names. The folder's last word is random.
                name = fingerprint(folder.split("-")[-2], partition_id(), next(numbers))
                if part := self._write(folder, name, rows, counts):
                    yield part

    def _cleaned(self, pieces: Records) -> Iterator[tuple[dict[str, list[pa.RecordBatch]], list[list]]]:
        """A part's worth of rows by kind, with the counts of the pieces that ended among them."""
        held, counts, size = defaultdict[str, list[pa.RecordBatch]](list), list[list](), 0
        for piece, batches in pieces:
            cleaner = Cleaner(self.plans[piece.file], key := self.file_keys[piece.file], self.rules)
            for kind, rows in cleaner.clean(batches):
                if size >= _PART_BYTES:
                    yield held, counts
                    held, counts, size = defaultdict(list), [], 0
                held[kind].append(rows)
                size += rows.nbytes
            counts += [[key, *what, count] for what, count in cleaner.counter.items() if count]
        yield held, counts

    def _write(self, folder: str, name: str, rows: dict[str, list[pa.RecordBatch]], counts: list) -> PostsPart | None:
        def write(kind: str, tables: Iterable[pa.Table], schema: pa.Schema, note: object = None) -> Part:
            part = Part(self.files, f"{folder}/{kind}-{name}.parquet")
            part.write(tables, schema, Encoding(_FEW_VALUES, ["collection"], self.compression), note)
            return part

        parsed = [self._keyed(posts) for posts in merged(rows[POSTS])]
        collections = sorted({one for posts in rows[POSTS] for one in posts["collection"].unique().to_pylist()})
        hashes = [np.zeros(0, np.int64), *map(families_to_count, rows[POSTS] + rows[MARKERS])]
        families = pa.table({FAMILIES: np.concatenate(hashes)})
        write(FAMILIES, [families], families.schema, {"counts": counts, "collections": collections})
        for kind, schema in (MARKERS, self.rules.schema), (REJECTS, REJECT_SCHEMA):
            if rows[kind]:
                write(kind, [pa.Table.from_batches(rows[kind])], schema)
        if not parsed:
            return None
        stored = write(POSTS, (posts for posts, _ in parsed), self.rules.schema)
        return PostsPart(stored, collections, parsed=[(posts, batch) for posts, batch in parsed if batch])

    def _keyed(self, posts: pa.Table) -> tuple[pa.Table, Batch | None]:
        if self.rules.has_subjects:  # The cleaner has made those keys.
            return posts, None
        batch = batch_of(posts, self.rules) if self.tokenises else None
        keys = pa.array(batch.keys if batch else text_keys(posts["text"]), pa.int64())
        return posts.set_column(posts.schema.get_field_index("text_key"), "text_key", keys), batch


def merged(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins consecutive batches into tables that are large enough to score efficiently."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        held.append(batch)
        if sum(map(len, held)) >= _BATCH_POSTS or sum(part.nbytes for part in held) >= _PART_BYTES / 2:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)


class Summary:
    """The sums of some parts of the scores, and those of their posts that the run's samples may want.

    It is saved with the parts' names, so that the driver need not read the scores again.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._names = scorer, list[str]()
        self._sums, self._sample = list[pa.Table](), SAMPLE_SCHEMA.empty_table()

    def add(self, part: Part, rows: pa.Table) -> None:
        """Take in a part, whose rows are as `Scorer.summarised` gives them."""
        sampling = self._scorer.sampling
        self._names.append(part.name)
        if len(rows):
            sums = (sums_of(batch, sampling.zone) for batch in rows.to_batches() if len(batch))
            self._sums = [merge_sums(pa.concat_tables([*self._sums, *sums]))]
            # More posts only lower the limits, so this holds all that the whole run's limits will let through.
            drawn = sampling.limits(self._sums[0]).draw([*self._sample.to_batches(), *rows.to_batches()])
            self._sample = pa.Table.from_batches(drawn, SAMPLE_SCHEMA).combine_chunks()
        if sum(table.nbytes for table in (self._sample, *self._sums)) >= _PART_BYTES:
            self.save()

    def save(self) -> None:
        """Write what it has taken in, and start empty again."""
        files, folder, name = self._scorer.files, self._scorer.folder, f"{fingerprint(self._names)}.parquet"
        if self._names:
            Part(files, f"{folder}/{SAMPLE}/{name}").write([self._sample], SAMPLE_SCHEMA)
            Part(files, f"{folder}/{SUMS}/{name}").write(
                (one.cast(SUMS_SCHEMA) for one in self._sums), SUMS_SCHEMA, note=self._names
            )
        self._names, self._sums, self._sample = [], [], SAMPLE_SCHEMA.empty_table()


def summarise(parts: Iterable[Part], scorer: Scorer) -> Steps:
    """Write the summary of scores that no task wrote."""
    summary = Summary(scorer)
    for part in parts:
        for batch in part.batches(scorer.summary_columns):
            summary.add(part, scorer.summarised(pa.table(batch)))
        scorer.write_mentions(part, part.batches(SOURCE_COLUMNS))
        yield
    summary.save()
