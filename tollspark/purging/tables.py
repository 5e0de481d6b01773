"""Finding posts in Parquet files of any size, and writing the files again without them."""

import mmap
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tollspark.core.errors import InputError
from tollspark.core.schemas import EXAMPLE_IDS, LONG_ID, Row, has_own
from tollspark.fs.base import FileInfo, FileSystem
from tollspark.inputs.arrays import as_mask
from tollspark.inputs.purged import PurgedPosts, plain_ids
from tollspark.store.purges import Purge

_BATCH_ROWS, _BUFFER_BYTES = 65_536, 1 << 20
_ID_COLUMNS = ("id", "source_id", "former_id", "post_key")
_POST_COLUMNS = ("collection", *_ID_COLUMNS, "is_repost", "text_key", "text")
# Nobody writes so long a text twice by chance.
_DISTINCT_TEXT = 50


def _post_columns(names: list[str]) -> list[str]:
    """What a table has of the columns that tell posts apart. None, if its rows are no posts."""
    late = {"text", "text_key"}.intersection(names)
    return [name for name in _POST_COLUMNS if name in late or has_own(names, name)] if "text_key" in names else []


def rows_named(files: FileSystem, path: str, ids: Collection[str]) -> Iterator[Row]:
    """Yield the posts of a Parquet file that have one of these as an id of any kind, with only their own columns."""
    wanted = pa.array(list(ids), pa.string())
    with _opened(files, path) as file:
        columns = _post_columns(file.schema_arrow.names)
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns) if columns else ():
            names = [plain_ids(batch["id"]), *(batch[name] for name in _ID_COLUMNS if name in columns)]
            yield from batch.filter(
                np.any([as_mask(pc.is_in(one.cast(pa.string()), wanted)) for one in names], axis=0)
            ).to_pylist()


@dataclass
class Matches:
    """The rows of one file that are about the posts to purge."""

    n_rows: int = 0
    posts: list[Row] = field(default_factory=list)
    reposts: list[Row] = field(default_factory=list)

    @property
    def collections(self) -> set[str]:
        """Those that hold any of the posts."""
        return {row["collection"] for row in (*self.posts, *self.reposts)}


class PostMatcher:
    """Finds and removes the rows that are about a purge's posts."""

    def __init__(self, purge: Purge) -> None:
        self._purged = PurgedPosts.of(purge.keys, purge.hashes)
        # The run that held a post may be gone, while a later one still names it as an example.
        anywhere = [one for one in (*purge.ids, *purge.former_ids) if len(one) >= LONG_ID or purge.format_version == 1]
        self._shown = {*purge.posts, *((None, one) for one in anywhere)}

    def find(self, files: FileSystem, path: str) -> Matches:
        """Search a Parquet file of posts, rejects or examples, a batch at a time."""
        found = Matches()
        with _opened(files, path) as file:
            names = file.schema_arrow.names
            posts, others = _post_columns(names), [name for name in ("id", "raw", EXAMPLE_IDS) if name in names]
            columns = posts or ([*others, *{"collection"}.intersection(names)] if others else [])
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns) if columns else ():
                if posts:
                    own, reposts = (batch.filter(mask).to_pylist() for mask in self._marks(batch, posts))
                    found = Matches(found.n_rows + len(own) + len(reposts), found.posts + own, found.reposts + reposts)
                else:
                    found.n_rows += int(self._mask(batch).sum())
        return found

    def remove(self, files: FileSystem, path: str) -> None:
        """Replace a Parquet file with one that lacks the posts. Readers see the old file or the new."""
        with tempfile.TemporaryFile() as spool:
            with _opened(files, path) as file, pq.ParquetWriter(spool, file.schema_arrow) as writer:
                for batch in file.iter_batches(_BATCH_ROWS):
                    if len(rest := self._without(batch)):
                        writer.write_batch(rest)
            spool.flush()
            with mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) as content:
                files.write(path, cast(bytes, content))

    def _marks(self, batch: pa.RecordBatch, own: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        posts = {name: batch[name] if name in own else pa.nulls(len(batch), pa.string()) for name in _POST_COLUMNS}
        # Earlier releases' scores do not say which posts are reposts.
        likely = pc.or_(
            pc.starts_with(posts["text"], "RT @"), pc.greater_equal(pc.binary_length(posts["text"]), _DISTINCT_TEXT)
        )
        return self._purged.marks(posts | {"is_repost": pc.coalesce(posts["is_repost"].cast(pa.bool_()), likely)})

    def _is_shown(self, collection: str, post_id: str) -> bool:
        return (collection, post_id) in self._shown or (None, post_id) in self._shown

    def _mask(self, batch: pa.RecordBatch) -> np.ndarray:
        names = batch.schema.names
        if own := _post_columns(names):
            return np.logical_or(*self._marks(batch, own))
        if "raw" in names:
            return np.array(list(map(self._purged.is_in, batch["raw"].to_pylist())), bool)
        lists = [[one] for one in batch["id"].to_pylist()] if "id" in names else batch[EXAMPLE_IDS].to_pylist()
        rows = zip(batch["collection"].to_pylist(), lists, strict=True)
        return np.array([any(self._is_shown(name, one) for one in ids or ()) for name, ids in rows], bool)

    def _without(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A reject loses only its content, so that the rejects still add up. A list of examples loses the posts."""
        if "id" in batch.schema.names:
            return batch.filter(~self._mask(batch))
        if (place := batch.schema.get_field_index(EXAMPLE_IDS)) >= 0:
            rows = zip(batch["collection"].to_pylist(), batch[place].to_pylist(), strict=True)
            rest = [ids and [one for one in ids if not self._is_shown(name, one)] for name, ids in rows]
            return batch.set_column(place, batch.schema.field(place), pa.array(rest, batch[place].type))
        place = batch.schema.get_field_index("raw")
        emptied = pc.if_else(self._mask(batch), pa.scalar(None, batch["raw"].type), batch["raw"])
        return batch.set_column(place, batch.schema.field(place), emptied)


@contextmanager
def _opened(files: FileSystem, path: str) -> Iterator[pq.ParquetFile]:
    with files.open(path) as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        except pa.ArrowException as error:
            raise InputError(f"{path} is damaged ({error}). Restore or delete it, and purge again.") from None


def all_files(files: FileSystem, folder: str) -> Iterator[FileInfo]:
    """Yield every file below a folder, hidden ones too."""
    for child in files.children(folder):
        yield from all_files(files, child.path) if child.is_folder else [child]
