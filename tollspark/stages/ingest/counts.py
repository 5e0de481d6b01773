"""Bringing an ingest's counts to the driver. They are summed first, so their number does not follow the posts'."""

import functools
import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.execution.scans import Table, reduce
from tollspark.inputs.cleaning import COUNTS, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.stats import IngestStats
from tollspark.stages.ingest.deduplicate import CONFLICT, KEPT, PURGED

# Each file has a few counts of its own, and a few for each collection in it.
_COUNTS_PER_FILE, _MAX_COUNTS = 100, 2_000_000
_COUNT = pa.schema({"file": pa.int32(), **dict.fromkeys(("what", "collection", "name"), pa.string()), "n": pa.int64()})

Count = tuple[int, str, str, str, int]
"""The file's number, what was counted, the collection, a name such as the reason, and how many."""


class RefusedAfterReading(InputError):
    """Input that was read and found unusable. Its counts can tell which files are to blame, without another pass."""

    def __init__(self, message: str, plans: Sequence[FilePlan] = (), counts: Sequence[Count] = ()) -> None:
        super().__init__(message)
        self.plans, self.counts = plans, counts


def summed_counts(staged: Table | DataFrame, plans: Sequence[FilePlan]) -> list[Count]:
    """The counts among the staged rows, added up over the pieces of each file, and sorted."""
    if not (isinstance(staged, Table) and staged.is_small):  # Spark then passes over the posts unread.
        staged = (staged.frame if isinstance(staged, Table) else staged).where(F.col("kind") == COUNTS)
    limit = _most_counts(plans)
    sums = reduce(staged, ["kind", "file", "raw"], _counts_in, functools.partial(_added_up, limit=limit))
    return _within_limit(list(zip(*sums.to_pydict().values(), strict=True)) if sums else [], plans)


def _counts_in(rows: pa.RecordBatch) -> pa.Table:
    own = rows.filter(pc.equal(rows["kind"], COUNTS)).to_pylist()
    counts = [
        dict(zip(_COUNT.names, [row["file"], *one], strict=True)) for row in own for one in json.loads(row["raw"])
    ]
    return pa.Table.from_pylist(counts, _COUNT)


def _added_up(counts: pa.Table, limit: int) -> pa.Table:
    """Beyond the limit, only that there are too many matters."""
    sums = counts.group_by(_COUNT.names[:-1], use_threads=False).aggregate([("n", "sum")])
    return sums.select([*_COUNT.names[:-1], "n_sum"]).rename_columns(_COUNT.names)[: limit + 1]


def judge(staged: Table, plans: Sequence[FilePlan], rules: Rules) -> IngestStats:
    """The account of the staged rows. Raises RefusedAfterReading if they are unusable."""
    counts = summed_counts(staged, plans)
    try:
        return IngestStats(plans, rules, counts)
    except InputError as error:
        raise RefusedAfterReading(str(error), plans, counts) from None


def count_settled(settled: DataFrame, plans: Sequence[FilePlan], stats: IngestStats) -> None:
    """Add to the account what became of the posts whose id repeats, and check it again."""
    repairs = (F.count_if(name) for name in ("shared", "disputed"))
    notable = settled.where((F.col("outcome") != KEPT) | F.col("shared") | F.col("disputed"))
    sums = notable.groupBy("file", "collection", "outcome", F.col("extra").eqNullSafe(True)).agg(F.count("*"), *repairs)
    for file, collection, outcome, extra, count, n_shared, n_disputed in _within_limit(
        sums.limit(_most_counts(plans) + 1).collect(), plans
    ):
        if extra:
            stats.drop_extra(file, collection, count * (outcome != KEPT))
            continue
        if outcome != KEPT:
            stats.move(
                file, collection, {CONFLICT: "rejected", PURGED: "filtered"}.get(outcome, "merged"), outcome, count
            )
        stats.note_repair(file, "shared_id", n_shared)
        stats.note_repair(file, "label_conflict", n_disputed)
    stats.check()


def _most_counts(plans: Sequence[FilePlan]) -> int:
    return _MAX_COUNTS + _COUNTS_PER_FILE * len(plans)


def _within_limit(rows: Sequence[tuple], plans: Sequence[FilePlan]) -> list:
    if len(rows) > (limit := _most_counts(plans)):
        raise InputError(
            f"{plans[rows[0][0]].name} and the other inputs hold too many collections: counting them file by file "
            f"takes over {limit:,} counts. Check that input.columns.collection names the right column, or keep each "
            "collection in few files."
        )
    return sorted(map(tuple, rows))
