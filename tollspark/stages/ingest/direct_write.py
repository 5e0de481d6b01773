"""Large target files go round the JVM, which would take longer to write their posts than Python to clean them.

Executors write parts of the final table for each piece of input, and a part is written again only if it holds repeated
ids. Where the models are known, the same pass writes the scores.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.folders import STAGING
from tollspark.execution.executor import Executor
from tollspark.execution.parts import COMPRESSION, Encoding, Parts
from tollspark.execution.relay import RELAYED_PART_BYTES, Relay
from tollspark.inputs.cleaning import POST, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.inputs.settings import POST_COLUMNS
from tollspark.model.batch import Batch
from tollspark.stages.ingest.saved_pieces import MAX_REST_BYTES, PIECES, LastIngest, SavedPieces, part_name
from tollspark.stages.score.early import EarlyScoring
from tollspark.store.cache import fingerprint
from tollspark.text.features import text_keys

# Smaller pieces would make a table of many tiny files.
MIN_BYTES = 2 << 20
# One task scores a part, so a file that cannot be read in pieces must still become many.
_PART_BYTES = 64 << 20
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
