"""Bringing an ingest's counts to the driver. They are summed first, so their number does not follow the posts'."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.inputs.cleaning import COUNTS, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.stats import IngestStats
from tollspark.stages.ingest.deduplicate import CONFLICT, KEPT, PURGED

# Each file has a few counts of its own, and a few for each collection in it.
_COUNTS_PER_FILE, _MAX_COUNTS = 100, 2_000_000

Count = tuple[int, str, str, str, int]
"""The file's number, what was counted, the collection, a name such as the reason, and how many."""


class RefusedAfterReading(InputError):
    """Input that was read and found unusable. Its counts can tell which files are to blame, without another pass."""

    def __init__(self, message: str, plans: Sequence[FilePlan] = (), counts: Sequence[Count] = ()) -> None:
        super().__init__(message)
        self.plans, self.counts = plans, counts


def summed_counts(staged: DataFrame, plans: Sequence[FilePlan]) -> list[Count]:
    """The counts among the staged rows, added up over the pieces of each file, and sorted."""
    each = F.explode(F.from_json("raw", "array<array<string>>")).alias("one")
    counts = staged.where(F.col("kind") == COUNTS).select("file", each)
    counts = counts.selectExpr("file", "one[0] what", "one[1] collection", "one[2] name", "cast(one[3] AS long) n")
    return _fetched(counts.groupBy("file", "what", "collection", "name").sum("n"), plans)


def judge(staged: DataFrame, plans: Sequence[FilePlan], rules: Rules) -> IngestStats:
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
    for file, collection, outcome, extra, count, n_shared, n_disputed in _fetched(sums, plans):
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


def _fetched(sums: DataFrame, plans: Sequence[FilePlan]) -> list:
    limit = _MAX_COUNTS + _COUNTS_PER_FILE * len(plans)
    if len(rows := sums.limit(limit + 1).collect()) > limit:
        raise InputError(
            f"{plans[rows[0].file].name} and the other inputs hold too many collections: counting them file by file "
            f"takes over {limit:,} counts. Check that input.columns.collection names the right column, or keep each "
            "collection in few files."
        )
    return sorted(map(tuple, rows))
