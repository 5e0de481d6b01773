"""The labels that an output folder keeps, so that they are given only once.

Each run that is given new labels adds one file and changes no other, so two runs need no lock. For a text that several
files label, the newest counts.
"""

import io
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.errors import InputError, require_readable
from tollspark.core.scale import IRRELEVANT, IRRELEVANT_RANK, Scale
from tollspark.core.schemas import SUBJECT_COLUMNS, TIME, Row
from tollspark.store.output import RUN_ID, Output, start_of
from tollspark.store.run import RunFolder, parquet_bytes

LABELS_VERSION = 3
"""Version 1 had no scale. Until version 3, a text may have been read less well than it is now."""
FOLDER = "stored_labels"
POST_COLUMNS = (
    *("collection", "id", "source_id", "former_id", "post_key"),
    *(*SUBJECT_COLUMNS, "text", "text_key", "created_at"),
)
SCHEMA = pa.schema(
    {"format_version": pa.int32(), "run_id": pa.string()}
    | dict.fromkeys(POST_COLUMNS, pa.string())
    | {"text_key": pa.int64(), "created_at": TIME}
    | {"label": pa.string(), "random": pa.bool_(), "scale": pa.list_(pa.string())}
)

LabelledText = tuple[str, int]
"""A collection, and a `text_key` in it."""


def text_of(row: Row) -> LabelledText:
    """Give what a label applies to: every copy of a text in one collection."""
    return row["collection"], row["text_key"]


def by_text(rows: Iterable[Row]) -> dict[LabelledText, list[Row]]:
    """Group labels by what they apply to."""
    groups = defaultdict(list)
    for row in rows:
        groups[text_of(row)].append(row)
    return dict(groups)


class StoredLabels:
    """An output folder's labels. Each is a row with the `POST_COLUMNS`, its `label` on a `scale`, and `random`."""

    def __init__(self, output: Output) -> None:
        self._output, self._files, self.folder = output, output.files, output.path(FOLDER)

    def current(self) -> list[Row]:
        """Give the labels that count, without those that a later run replaced."""
        newest: dict[LabelledText, list[Row]] = {}
        for run_id in self._run_ids():
            newest |= by_text(self._read(run_id))
        return list(itertools.chain.from_iterable(newest.values()))

    def add(self, run_id: str, rows: Sequence[Row]) -> None:
        """Store the labels that a run was given, in place of earlier ones for the same texts."""
        if rows:
            self._write(run_id, [row | {"format_version": LABELS_VERSION, "run_id": run_id} for row in rows])

    def upgrade(self) -> None:
        """Write the scale into files of version 1, while a run that knows it is still there."""
        for run_id in self._run_ids():
            if (rows := self._read(run_id)) and rows[0]["format_version"] == 1:
                self._write(run_id, [row | {"format_version": 2} for row in rows])

    def drop(self, chosen: Callable[[Row], bool], run_id: str | None = None) -> int:
        """Remove all labels of each text that has a `chosen` one, and give the number of texts.

        With a `run_id`, only that run's labels go, and those that they replaced count again.
        """
        files = {one: self._read(one) for one in self._run_ids() if run_id in (None, one)}
        texts = {text_of(row) for rows in files.values() for row in rows if chosen(row)}
        for one, rows in files.items():  # The oldest first, so that an interruption brings no replaced label back.
            if not (rest := [row for row in rows if text_of(row) not in texts]):
                self._files.delete(self._path(one))
            elif len(rest) < len(rows):
                self._write(one, rest)
        return len(texts)

    def _run_ids(self) -> list[str]:
        names = (child.name.removesuffix(".parquet") for child in self._files.children(self.folder))
        return sorted(filter(RUN_ID.fullmatch, names), key=start_of)

    def _path(self, run_id: str) -> str:
        return f"{self.folder}/{run_id}.parquet"

    def _read(self, run_id: str) -> list[Row]:
        content = self._files.read(path := self._path(run_id))
        try:
            rows = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False).to_pylist()
        except (ValueError, OSError):
            raise InputError(f"{path} is damaged. Restore it, or delete it and give its labels again.") from None
        for row in rows[:1]:
            require_readable(row.get("format_version"), LABELS_VERSION, path)
            if not row.get("scale"):
                rows = [row | {"scale": scale} for scale in [self._scale_of(run_id)] for row in rows]
        return [dict.fromkeys(POST_COLUMNS) | row for row in rows]

    def _scale_of(self, run_id: str) -> list[str] | None:
        """That of the run, or if it was pruned, of the one that started nearest to it."""
        runs = sorted(self._output.run_ids(), key=lambda one: abs(start_of(one) - start_of(run_id)))
        run = next(filter(RunFolder.is_whole, map(self._output.run, runs)), None)
        return list(map(str, run.manifest.scale)) if run else None

    def _write(self, run_id: str, rows: Sequence[Row]) -> None:
        self._files.write(self._path(run_id), parquet_bytes(pa.Table.from_pylist(rows, SCHEMA)))


def on_scale(row: Row, scale: Scale) -> Row:
    """The label as this scale spells its class, or None. A number means nothing without the scale that it was on."""
    if scale.verdict_of(row["label"]) == IRRELEVANT_RANK and row["label"] == IRRELEVANT:
        return row
    then, rank = Scale.of(row["scale"]) if row["scale"] else scale, scale.rank_of(row["label"])
    ends = {(one.values[0], one.values[-1]) for one in (then, scale)}
    if scale.has_classes_of(then):
        rank = then.rank_of(row["label"])
    elif len(ends) > 1 and not isinstance(then.values[0], str):
        rank = None
    return row | {"label": None if rank is None else str(scale.values[rank])}


def keeping_the_draw(given: Sequence[Row], stored: Sequence[Row]) -> list[Row]:
    """A post that was drawn at random stays so, whoever labels it again."""
    drawn = {text_of(row) for row in stored if row["random"]}
    return [row | {"random": row["random"] or text_of(row) in drawn} for row in given]


def corrections(given: Sequence[Row], stored: Sequence[Row]) -> list[str]:
    """Describe each stored label that the `given` ones change."""
    before = {text: {row["label"] for row in rows} - {None} for text, rows in by_text(stored).items()}
    return [
        f"{rows[0]['id']} of {text[0]} from {min(before[text])} to {rows[0]['label']}"
        for text, rows in by_text(given).items()
        if before.get(text) and before[text] != {row["label"] for row in rows}
    ]


def changed(given: Sequence[Row], stored: Sequence[Row]) -> list[Row]:
    """Give those of the `given` labels that say something new about their text, or bring the text itself."""

    def facts(rows: Iterable[Row]) -> list[tuple[str, bool]]:
        return sorted((row["label"] or "", row["random"]) for row in rows)

    def is_new(rows: list[Row], before: list[Row]) -> bool:
        return facts(rows) != facts(before) or (rows[0]["text"] is not None and before[0]["text"] is None)

    known = by_text(stored)
    return [row for text, rows in by_text(given).items() if is_new(rows, known.get(text, [])) for row in rows]
