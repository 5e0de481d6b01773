"""Taking a piece of input from the last ingest, if its file has not changed.

Beside its `posts/`, an ingest keeps in `pieces/` all else that it made of each large piece: the posts that it took out
of the parts because their ids repeat, and the rejects and counts. Hard links bring them back without any reading.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields

import pyarrow as pa

from tollspark.execution.parts import Parts
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.reading import Piece
from tollspark.store.cache import fingerprint

PIECES = "pieces"
MAX_REST_BYTES = 16 << 20
"""A piece with more than this outside its parts, as when its posts have no ids, is read again each time."""
_SAVED = re.compile(r"/(?:posts|pieces)/(?:part-\d+|rest)-([0-9a-f]{24})\b.*")


def part_name(file: int, key: str, ending: object) -> str:
    """The name of a part that holds posts of the piece with this key, from the file with this number."""
    return f"part-{file}-{key}-{ending}.parquet"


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


@dataclass(frozen=True)
class SavedPieces:
    """The pieces that the last ingest saved, and the folder `kept`, where this one saves its own."""

    file_keys: Sequence[str]
    earlier: Mapping[str, Sequence[str]]
    kept: Parts

    @classmethod
    def of(cls, last: LastIngest, plans: Sequence[FilePlan], kept_types: object, kept: Parts) -> "SavedPieces":
        """A file's key covers its plan, since other files can decide the order of its dates or supply its texts."""
        keys, earlier = [], defaultdict(list)
        for plan in plans:
            own = {one.name: getattr(plan, one.name) for one in fields(plan)}
            own |= {"file": plan.file.path, "layout": type(plan.layout).__name__}
            keys.append(fingerprint(last.digests[plan.file.path], last.rules, repr(own), repr(kept_types)))
        for found in filter(None, map(_SAVED.fullmatch, last.names)):
            earlier[found[1]].append(last.folder + found[0])
        return cls(keys, dict(earlier), kept)

    def key(self, piece: Piece) -> str:
        """Equal for pieces that give the same rows."""
        return fingerprint(self.file_keys[piece.file], piece.start, piece.end)

    def save(self, piece: Piece, rest: Iterable[pa.RecordBatch]) -> None:
        """Keep the staged rows of a piece that went into no part."""
        self.kept.write(f"rest-{self.key(piece)}.parquet", map(pa.table, rest))

    def restore(self, piece: Piece, parts: Parts) -> list[pa.RecordBatch] | None:
        """Put a saved piece's posts in `parts`, and give its other staged rows. None if it must be read."""
        rest, files = f"rest-{self.key(piece)}.parquet", parts.files
        links = {
            path: f"{parts.folder}/part-{piece.file}-{own}" if (own := identity(name)) else f"{self.kept.folder}/{rest}"
            for path in self.earlier.get(self.key(piece), ())
            for name in [path.rsplit("/", 1)[1]]
        }
        if not any(path.endswith(rest) for path in links):
            return None
        if not all(files.info(new) or files.link(old, new) for old, new in links.items()):
            for new in links.values():
                files.delete(new)
            return None
        with self.kept.reader(rest) as saved:
            rows = saved.read(use_threads=False)
        numbers = pa.repeat(pa.scalar(piece.file, pa.int32()), len(rows))
        return rows.set_column(rows.schema.get_field_index("file"), "file", numbers).to_batches()
