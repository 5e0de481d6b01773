"""A language model's answers, which an output folder keeps so that none is paid for twice.

Each reply is a file of its own at once, so a kill loses none. Once a run is done with a target, they become one.
"""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tollspark.core.errors import InputError, require_readable
from tollspark.core.schemas import COUNT, TEXT, Row
from tollspark.fs.files import walk
from tollspark.store.cache import fingerprint
from tollspark.store.labels import SCHEMA, text_of
from tollspark.store.output import Output
from tollspark.store.run import parquet_bytes

ANSWERS_VERSION = 1
FOLDER = "stored_answers"
MAX_LOADED = 100_000
"""A run reads no more of a target's answers than the latest so many."""
_OWN = dict.fromkeys(("teacher", "model", "prompt", "draw"), TEXT) | dict.fromkeys(("draw_size", "pool_size"), COUNT)
_SCHEMA = pa.schema([*SCHEMA, *_OWN.items()])


class StoredAnswers:
    """Each row is as a stored label's, whose `label` is None for no answer.

    It also has the `model` and the `prompt` that gave it, and in `teacher` a hash of those. A random one belongs to a
    `draw` of `draw_size` texts out of `pool_size`.
    """

    def __init__(self, output: Output) -> None:
        self._files, self.folder, self._numbers = output.files, output.path(FOLDER), itertools.count()
        self._paths = sorted(file.path for file in walk(self._files, self.folder) if file.name.endswith(".parquet"))

    def add(self, run_id: str, rows: Sequence[Row]) -> None:
        """Store some answers about one target."""
        if rows:
            self._paths.append(f"{self._start(run_id, rows[0]['collection'])}-{next(self._numbers):07}.parquet")
            self._write(self._paths[-1], [row | {"format_version": ANSWERS_VERSION, "run_id": run_id} for row in rows])

    def compact(self, run_id: str, collection: str) -> None:
        """Join a run's files about a target. An interruption leaves rows twice, which `newest` gives once."""
        first, *others = [path for path in self._paths if path.startswith(self._start(run_id, collection))] or [""]
        if others:
            self._write(first, [row for path in (first, *others) for row in self._read(path)])
            self._delete(others)

    def newest(self, collection: str | None = None) -> Iterator[Row]:
        """Yield the answers about a target, or about all, from the latest run's to the earliest."""
        own = (path for path in self._paths if collection is None or f"/{fingerprint(collection)}-" in path)
        for _, paths in itertools.groupby(sorted(own, reverse=True), lambda path: path.rpartition("-")[0]):
            rows = (row for path in paths for row in self._read(path))
            yield from {(row["text_key"], row["random"]): row for row in rows}.values()

    def drop(self, chosen: Callable[[Row], bool], run_id: str | None = None) -> int:
        """Remove a model's answers about each text with a `chosen` one, in one run or all. Give the number of texts."""
        paths = [path for path in self._paths if run_id is None or f"/{run_id}/" in path]
        texts = {(*text_of(row), row["model"]) for path in paths for row in self._read(path) if chosen(row)}
        for path in paths:
            rows = self._read(path)
            if not (rest := [row for row in rows if (*text_of(row), row["model"]) not in texts]):
                self._delete([path])
            elif len(rest) < len(rows):
                self._write(path, rest)
        return len(texts)

    def note_working(self, destination: str) -> None:
        """Remember that this endpoint and model have answered."""
        self._files.write(f"{self.folder}/_working/{fingerprint(destination)}", b"")

    def has_worked(self, destination: str) -> bool:
        """Whether they ever have, for this folder."""
        return self._files.info(f"{self.folder}/_working/{fingerprint(destination)}") is not None

    def _start(self, run_id: str, collection: str) -> str:
        return f"{self.folder}/{run_id}/{fingerprint(collection)}"

    def _delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            self._files.delete(path)
        self._paths = sorted(set(self._paths).difference(paths))

    def _read(self, path: str) -> list[Row]:
        try:
            rows = pq.ParquetFile(io.BytesIO(self._files.read(path))).read(use_threads=False).to_pylist()
        except FileNotFoundError:  # Another run has joined its files.
            return []
        except (ValueError, OSError):
            raise InputError(f"{path} is damaged. Restore it, or delete it to have its posts asked again.") from None
        for row in rows[:1]:
            require_readable(row.get("format_version"), ANSWERS_VERSION, path)
        return rows

    def _write(self, path: str, rows: Sequence[Row]) -> None:
        self._files.write(path, parquet_bytes(pa.Table.from_pylist(rows, _SCHEMA)))
