"""Cutting the inputs into pieces, and having tasks parse those that the cache lacks.

A piece's key covers its file's content and plan, the settings and the code. A cached piece never changes.
"""

import functools
import json
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace

import pyarrow as pa
from pyspark.sql import DataFrame

from tollspark.core.errors import InputError
from tollspark.fs.files import file_systems, is_local
from tollspark.inputs.cleaning import POSTS, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.purged import PurgedPosts
from tollspark.inputs.reading import Piece, pieces_of
from tollspark.spark.executor import Executor
from tollspark.spark.parts import Part
from tollspark.spark.readers import Records, read_pieces
from tollspark.spark.relay import SCHEMA, Relay
from tollspark.spark.scorer import Scorer
from tollspark.spark.task import FAMILIES, Parser, process
from tollspark.store.cache import Cache, code_version, fingerprint
from tollspark.store.posts import THREADS, StoredPosts, new_folder
from tollspark.store.purges import Purged

# Smaller files share one piece, or they would make a table of many tiny parts.
MIN_BYTES = 2 << 20
_PIECE_BYTES = 8 << 20, 64 << 20
# Each file has a few counts of its own, and a few for each collection in it.
_COUNTS_PER_FILE, _MAX_COUNTS = 100, 2_000_000

Count = tuple[int, str, str, str, int]
"""The file's number, what was counted, the collection, a name such as the reason, and how many."""


@dataclass(frozen=True)
class Inputs:
    """One role's files with their plans, and the rules that they must meet."""

    plans: Sequence[FilePlan]
    digests: Mapping[str, str]
    """A hash of each file's content, by path."""
    rules: Rules
    purged: Purged | None = None
    frame: DataFrame | None = None
    """The rows of the only plan, if the caller gave a DataFrame."""

    @functools.cached_property
    def file_keys(self) -> list[int]:
        """Cached rows name their file by this, since its number moves when files are added.

        It covers the plan, since other files can decide the order of a file's dates or supply its texts.
        """
        keys, seen = [], Counter[str]()
        for plan in self.plans:
            own = {one.name: getattr(plan, one.name) for one in fields(plan)}
            own |= {"file": plan.file.path, "layout": type(plan.layout).__name__}
            seen[key := fingerprint(self.digests[plan.file.path], repr(own))] += 1  # A file may be given twice.
            keys.append(int(fingerprint(key, seen[key])[:15], 16))
        return keys

    def pieces(self) -> dict[str, list[Piece]]:
        """By key. Spark splits what tasks cannot open, so such a file is one piece."""
        rules, systems = self.rules, file_systems(plan.file.path for plan in self.plans)
        chosen = rules.collections, sorted(rules.excluded), repr(rules.kept_types), rules.has_subjects
        basis, (least, most) = fingerprint(rules.role, rules.settings, chosen, code_version()), _PIECE_BYTES
        groups, small = list[list[Piece]](), list[Piece]()
        for file, plan in enumerate(self.plans):
            own = pieces_of(plan, file, min(max(plan.file.size // 4, least), most))
            if not systems[plan.file.path].open_to_workers:
                own = [Piece(file, sum(piece.weight for piece in own))]
            if plan.format != "dataframe" and sum(piece.weight for piece in own) < MIN_BYTES:
                small += own
            else:
                groups += [[piece] for piece in own]
        return {
            fingerprint(basis, [(self.file_keys[one.file], one.start, one.end) for one in group]): group
            for group in filter(None, [*groups, small])
        }


@dataclass(frozen=True)
class Pieces:
    """The cached pieces of some inputs: their folders, their parts, and the sum of their counts."""

    folders: list[str]
    parts: list[Part]
    collections: dict[str, list[str]]
    """Those in each part of posts, by its name."""
    counts: list[Count]

    def of_kind(self, *kinds: str) -> list[Part]:
        """The parts that hold posts, markers, rejects or families."""
        return [part for part in self.parts if part.name.partition("-")[0] in kinds]


def cached_pieces(
    executor: Executor,
    cache: Cache,
    inputs: Inputs,
    confirm: Callable[[], None] = lambda: None,
    guess: Callable[[Rules], Scorer | None] = lambda _: None,
) -> Pieces:
    """The inputs' pieces. Those that must be parsed are scored at once, if a scorer can be `guess`ed.

    `confirm` raises InputError if the files changed meanwhile. Nothing is then kept.
    """
    pieces, purges = inputs.pieces(), list(inputs.purged.parts if inputs.purged else ())
    with ThreadPoolExecutor(THREADS) as threads:
        known = threads.map(lambda key: StoredPosts.find(cache, key, purges) is not None, pieces)
        missing = [key for key, is_known in zip(pieces, list(known), strict=True) if not is_known]
    folders = {key: new_folder(inputs.rules.role, fingerprint(key, purges)) for key in missing}

    def stored(key: str) -> StoredPosts:
        return _finish(cache, key, purges, folders[key]) if key in folders else StoredPosts.load(cache, key, purges)

    try:
        if missing:
            paths = {piece: f"{cache.folder}/{folders[key]}" for key in missing for piece in pieces[key]}
            try:
                _parse(executor, cache, inputs, paths, guess)
            finally:  # A change also explains any failure to read.
                confirm()
    except InputError:
        for folder in folders.values():
            cache.files.delete(f"{cache.folder}/{folder}")
        raise
    with ThreadPoolExecutor(THREADS) as threads:
        return _joined(cache, inputs, threads.map(stored, pieces))


def _parse(
    executor: Executor,
    cache: Cache,
    inputs: Inputs,
    folders: Mapping[Piece, str],
    guess: Callable[[Rules], Scorer | None],
) -> None:
    # A post's other subjects may stand in any piece, so such posts cannot be scored yet.
    scorer = None if inputs.rules.has_subjects else guess(inputs.rules)
    rules = replace(inputs.rules, purged=PurgedPosts.of(*inputs.purged.read()) if inputs.purged else None)
    # Compressing the texts would take a tenth of the pass, which only a network repays.
    compression = "none" if is_local(cache.folder) else "zstd"
    parser = Parser(inputs.plans, inputs.file_keys, rules, cache.files, folders, compression, scorer is not None)
    written = {cache.folder: f"{cache.folder}/{new_folder(rules.role, secrets.token_hex(12))}"}
    relay = Relay(written | (scorer.relayed if scorer else {}))

    def task(records: Records) -> Iterator[pa.RecordBatch]:
        return relay.sent(process(parser.parts(records), scorer))

    plans = {piece: inputs.plans[piece.file] for piece in folders}
    relay.deliver(read_pieces(executor, plans, inputs.frame, task, SCHEMA))


def _finish(cache: Cache, key: str, purges: list[str], folder: str) -> StoredPosts:
    """Records a piece that tasks have written. One with an error is read again next time, as the cause may pass."""
    stored, counts, collections = StoredPosts.of(cache, key, purges, folder), Counter[tuple](), {}
    for name in stored.sizes:
        if name.startswith(FAMILIES):
            note = Part(cache.files, f"{cache.folder}/{folder}/{name}").note()
            collections[name.replace(FAMILIES, POSTS)] = note["collections"]
            for *what, count in note["counts"]:
                counts[tuple(what)] += count
    stored = replace(stored, counts=json.dumps([[*what, n] for what, n in counts.items()]), collections=collections)
    if any(what == "error" for _, what, *_ in counts):
        cache.files.delete(f"{cache.folder}/{folder}")
    else:
        stored.save(cache)
    return stored


def _joined(cache: Cache, inputs: Inputs, pieces: Iterable[StoredPosts]) -> Pieces:
    numbers, counts = {key: file for file, key in enumerate(inputs.file_keys)}, Counter[tuple[int, str, str, str]]()
    found = Pieces([], [], {}, [])
    for piece in pieces:
        found.folders.append(piece.folder)
        found.parts.extend(stored_parts(cache, piece))
        found.collections.update(piece.collections)
        for key, what, collection, name, count in json.loads(piece.counts):
            counts[numbers[key], what, collection, name] += count
        require_few_counts(len(counts), inputs.plans)
    found.counts.extend((*what, count) for what, count in sorted(counts.items()))
    return found


def stored_parts(cache: Cache, stored: StoredPosts) -> list[Part]:
    """The files of a cached folder."""
    return [Part(cache.files, f"{cache.folder}/{stored.folder}/{name}", size) for name, size in stored.sizes.items()]


def most_counts(plans: Sequence[FilePlan]) -> int:
    """How many counts the driver takes for these files."""
    return _MAX_COUNTS + _COUNTS_PER_FILE * len(plans)


def require_few_counts(n_counts: int, plans: Sequence[FilePlan]) -> None:
    """Refuse more than those."""
    if n_counts > most_counts(plans):
        raise InputError(
            f"{plans[0].name} and the other inputs hold too many collections: counting them file by file takes over "
            f"{most_counts(plans):,} counts. Check that input.columns.collection names the right column, or keep each "
            "collection in few files."
        )
