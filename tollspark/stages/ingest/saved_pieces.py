"""Taking a piece of input from the last ingest, if its file has not changed.

Beside its `posts/`, an ingest keeps in `pieces/` all else that it made of each large piece: the posts that it took out
of the parts because their ids repeat, and the rejects and counts. Hard links, or a store's own copying, bring
them back without any reading.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from tollspark.execution.parts import Parts
from tollspark.inputs.file_plan import FilePlan
from tollspark.store.cache import fingerprint

PIECES = "pieces"
MAX_REST_BYTES = 16 << 20
"""A piece with more than this outside its parts, as when its posts have no ids, is read again each time."""
_SAVED = re.compile(r"/(?:posts|pieces)/(?:part-\d+|rest)-([0-9a-f]{24})\b.*")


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
