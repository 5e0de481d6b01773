"""Files or a DataFrame to the `posts` and `rejects` tables.

One Python pass parses and cleans everything into a staging table, whose last rows hold the counts. Then repeated ids
are found, Spark settles those posts, and the tables are written once every check has passed.
"""

import functools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from tollspark.core.counts import Ingested
from tollspark.core.errors import InputError
from tollspark.core.schemas import STAGING, SUBJECT_COLUMNS, sql_type
from tollspark.core.subjects import SEPARATOR
from tollspark.fs.base import FileInfo
from tollspark.fs.catalog import arrow_type, first_cells
from tollspark.fs.files import file_system
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.cleaning import COUNTS, POST, REJECT, Cleaner, Rules
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.formats.parquet import describe_schema
from tollspark.inputs.ids import kind_of_ids
from tollspark.inputs.paths import ResolvedInput
from tollspark.inputs.planning import check, plan_files
from tollspark.inputs.purged import PurgedPosts
from tollspark.inputs.reading import Piece
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.inputs.stats import IngestStats
from tollspark.session import has_sql_settings, own_session
from tollspark.spark import settle
from tollspark.spark.direct_write import DirectPosts, DirectWrite, Shortcuts
from tollspark.spark.executor import Executor
from tollspark.spark.readers import Consumer, read_files, read_frame
from tollspark.spark.relay import Relay, write_in_one_pass
from tollspark.spark.scans import Table, reduce
from tollspark.spark.settle import CONFLICT, KEPT, PURGED
from tollspark.spark.tables import read_table, write_table
from tollspark.store.purges import Purged
from tollspark.store.run import parquet_bytes

# Each file has a few counts of its own, and a few for each collection in it.
_COUNTS_PER_FILE, _MAX_COUNTS = 100, 2_000_000
_COUNT = pa.schema({"file": pa.int32(), **dict.fromkeys(("what", "collection", "name"), pa.string()), "n": pa.int64()})

Count = tuple[int, str, str, str, int]
"""The file's number, what was counted, the collection, a name such as the reason, and how many."""

Role = Literal["sources", "targets"]

REJECT_COLUMNS = ("collection", "file", "position", "reason", "raw")
_MAX_SUBJECTS = 12


def stage_files(executor: Executor, plans: Sequence[FilePlan], rules: Rules) -> DataFrame:
    """The files' posts, rejects and counts as rows of `rules.schema`."""
    return read_files(
        executor, dict(enumerate(plans)), functools.partial(_stage, plans, rules, None), sql_schema(rules)
    )


def write_staged(
    executor: Executor, plans: Sequence[FilePlan], rules: Rules, direct: DirectWrite | None, folder: str
) -> None:
    """Write those rows as the table in a folder, without the posts that `direct` writes."""

    def writing(relay: Relay | None) -> Consumer:
        return functools.partial(_stage, plans, rules, direct.through(relay) if direct and relay else direct)

    large = {file for file, plan in enumerate(plans) if direct and direct.takes(plan, None)}
    plain = functools.partial(_stage, plans, rules, None)
    write_in_one_pass(executor, dict(enumerate(plans)), large, plain, writing, sql_schema(rules), folder)


def _stage(
    plans: Sequence[FilePlan],
    rules: Rules,
    direct: DirectWrite | None,
    file: int,
    batches: Iterator[RawBatch],
    piece: Piece | None,
) -> Iterator[pa.RecordBatch]:
    if direct and direct.takes(plans[file], piece):
        return direct.divert(file, piece, Cleaner(plans[file], file, rules, keyed=False).stage(batches))
    return Cleaner(plans[file], file, rules).stage(batches)


def stage_frame(frame: DataFrame, plan: FilePlan, rules: Rules) -> DataFrame:
    """A DataFrame's posts, rejects and counts as rows of `rules.schema`."""
    return read_frame(frame, plan, lambda batches: Cleaner(plan, 0, rules).stage(batches), sql_schema(rules))


def sql_schema(rules: Rules) -> str:
    """The staged rows' columns, as Spark takes them."""
    return ", ".join(f"{column.name} {sql_type(column.type)}" for column in rules.schema)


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


def ingest(
    spark: SparkSession,
    inputs: Sequence[ResolvedInput],
    role: Role,
    settings: InputSettings,
    folder: str,
    collections: Sequence[str] = (),
    excluded: Sequence[str] = (),
    optional: Sequence[str] = (),
    purged: Purged | None = None,
    shortcuts: Shortcuts | None = None,
) -> Ingested:
    """Write `folder/posts` and `folder/rejects`. Bad input raises InputError before either is touched."""
    plans = plan_files(inputs, role, settings, optional)
    rules = Rules.of(plans, role, settings, collections, excluded, _recognised(purged))
    executor, folder = Executor(spark), file_system(folder).absolute(folder)
    direct = DirectWrite.into(executor, folder, plans, rules, shortcuts)
    return _publish(
        spark, functools.partial(write_staged, executor, plans, rules, direct), plans, rules, folder, direct
    )


def ingest_frame(
    frame: DataFrame,
    spec: InputSpec,
    role: Role,
    settings: InputSettings,
    folder: str,
    collections: Sequence[str] = (),
    excluded: Sequence[str] = (),
    optional: Sequence[str] = (),
    purged: Purged | None = None,
) -> Ingested:
    """The same for a DataFrame. The spec's `path` names it in messages, and is its default collection."""
    options = settings.options_for(spec)
    plan = FilePlan(
        FileInfo(spec.path, 0, 0), options, settings.keep_columns, "dataframe",
        input_name=spec.name, default_collection=spec.path, day_first=options.day_first, scale=settings.scale,
    )  # fmt: skip
    describe_schema(plan, pa.schema(arrow_type(frame.schema)))
    if "id" in plan.columns and "post_key" not in plan.columns:
        plan.id_kind = kind_of_ids(first_cells(frame, plan.columns["id"]), 0)
    check([(spec, [plan])], role, settings, optional)
    rules = Rules.of([plan], role, settings, collections, excluded, _recognised(purged))
    return _publish(
        frame.sparkSession,
        functools.partial(write_table, stage_frame(frame, plan, rules)),
        [plan],
        rules,
        folder,
    )


def _recognised(purged: Purged | None) -> PurgedPosts | None:
    return PurgedPosts.of(*purged.read()) if purged else None


def _publish(
    spark: SparkSession,
    stage: Callable[[str], None],
    plans: Sequence[FilePlan],
    rules: Rules,
    folder: str,
    direct: DirectWrite | None = None,
) -> Ingested:
    """`stage` writes the staged rows as a table in the folder that it is given."""
    files, scratch = file_system(folder), f"{folder}/{STAGING}"
    spark = spark if has_sql_settings(spark) else own_session(spark)

    def stored(frame: DataFrame, name: str) -> DataFrame:
        write_table(frame, f"{scratch}/{name}")
        return read_table(spark, f"{scratch}/{name}", schema=frame.schema)

    files.delete(scratch)  # A killed ingest may have left parts behind.
    try:
        stage(f"{scratch}/rows")
        rows = read_table(spark, f"{scratch}/rows", schema=sql_schema(rules))
        stats = judge(Table(spark, f"{scratch}/rows"), plans, rules)
        rows = rows.withColumn("part", F.lit(None).cast("string"))
        posts, rejects = rows.where(F.col("kind") == POST), rows.where(F.col("kind") == REJECT)
        posts = settle.with_shared_former_ids(posts) if stats.has_note("replaced_ids") else posts
        posts, rejects = _with_final_labels(posts.drop("former_text"), rejects.drop("former_text"), stats)
        written, settled = DirectPosts(spark, direct) if direct and direct.parts.sizes() else None, None
        # Learning counts each text once, so sources need no search for renumbered posts.
        numbered = rules.role == "targets" and any(
            plan.id_kind == "row numbers" or "post_key" in plan.columns for plan in plans
        )
        table = written.table if written else None
        if repeats := settle.find_repeats(posts, table, stats.n_usable, numbered, stored):
            posts, contested = repeats.split(posts)
            if written:
                theirs = _respelled(written.as_staged(posts, repeats.listed), stats)
                contested = contested.unionByName(stored(repeats.split(theirs)[1], "contested"))
            facts = _tables_of(plans, stats), stats.has_note("bare"), numbered, stats.has_edits
            settled = stored(settle.settle(contested, rules.role, *facts), "settled")
            count_settled(settled, plans, stats)
        if settled is not None:
            posts = posts.unionByName(settled.where(F.col("outcome") == settle.KEPT).select(posts.columns))
            tied = settled.where(F.col("outcome") == settle.CONFLICT)
            rejects = rejects.unionByName(_as_rejects(tied, settle.CONFLICT).select(rejects.columns))
        write_table(_posts_table(posts, stats, rules), f"{folder}/posts")
        if written:
            written.move_to(f"{folder}/posts", settled, _respellings(stats))
        if stats.has_rejects:
            write_table(_rejects_table(rejects, plans), f"{folder}/rejects")
        else:
            files.delete(f"{folder}/rejects")
            files.write(f"{folder}/rejects/part-00000.parquet", _no_rejects())
        return stats.summary()
    finally:
        files.delete(scratch)


def _tables_of(plans: Sequence[FilePlan], stats: IngestStats) -> settle.Tables:
    oldest_first = sorted(plans, key=lambda plan: (plan.file.modified, plan.name))
    numbers, sizes = {plan.table: number for number, plan in enumerate(oldest_first)}, Counter[str]()
    for plan, size in zip(plans, stats.usable_by_file, strict=True):
        sizes[plan.table] += size
    real = {plan.table for plan in plans if plan.id_kind != "row numbers"}
    return settle.Tables([numbers[plan.table] for plan in plans], [sizes[plan.table] for plan in plans], len(real))


def _looked_up(key: str, values: Mapping[str, Any], otherwise: Column) -> Column:
    result: Any = F
    for old, new in values.items():
        result = result.when(F.col(key) == old, new)
    return result.otherwise(otherwise) if values else otherwise


def _as_rejects(posts: DataFrame, reason: str) -> DataFrame:
    raw = F.to_json(F.struct(F.col("source_id").alias("id"), "text", "label"))
    return posts.withColumns({"reason": F.lit(reason), "raw": raw})


def _with_final_labels(posts: DataFrame, rejects: DataFrame, stats: IngestStats) -> tuple[DataFrame, DataFrame]:
    """Spell each label one way, and reject the source labels that the inferred scale left out."""
    spellings = stats.spellings
    if stats.scale:
        on_scale = F.col("label").isin(list(spellings))
        posts, rejects = (
            posts.where(on_scale),
            rejects.unionByName(_as_rejects(posts.where(~on_scale), "label_off_scale")),
        )
    return _respelled(posts, stats), rejects


def _respelled(posts: DataFrame, stats: IngestStats) -> DataFrame:
    return posts.withColumn("label", _looked_up("label", _respellings(stats), F.col("label")))


def _respellings(stats: IngestStats) -> dict[str, str]:
    return {key: spelling for key, spelling in stats.spellings.items() if key != spelling}


def _with_other_subjects(posts: DataFrame) -> DataFrame:
    """Name the subjects that the same text has in its collection's other rows, whose clauses count less."""
    keyed, key = posts.withColumn("exact", F.xxhash64("text")), ["collection", "exact"]
    subjects = F.slice(F.sort_array(F.collect_set("subject")), 1, _MAX_SUBJECTS).alias("subjects")
    several = keyed.groupBy(key).agg(subjects).where(F.size("subjects") > 1)
    others = F.array_join(F.expr("array_remove(subjects, subject)"), SEPARATOR)
    return keyed.join(several, key, "left").withColumn("other_subjects", others)


def _posts_table(posts: DataFrame, stats: IngestStats, rules: Rules) -> DataFrame:
    ranks = {str(value): rank for rank, value in enumerate(stats.scale.values)} if stats.scale else {}
    posts = _with_other_subjects(posts) if rules.has_subjects else posts
    return posts.select(
        "collection", "id", "source_id", "text", "label",
        _looked_up("label", ranks, F.lit(None)).cast("int").alias("label_rank"),
        F.timestamp_micros("created_at").alias("created_at"),
        "lang", "is_repost", "former_id", "post_key", *SUBJECT_COLUMNS * rules.has_subjects, "text_key",
        *(F.col(f"kept_{place}").alias(name) for place, name in enumerate(rules.kept_types)),
    )  # fmt: skip


def _rejects_table(rejects: DataFrame, plans: Sequence[FilePlan]) -> DataFrame:
    # One literal, however many files there are.
    names = F.split(F.lit("\x1f".join(plan.name for plan in plans)), "\x1f")
    located = rejects.withColumns({"file": names[F.col("file")], "position": F.concat_ws(" ", "unit", "position")})
    return located.select(*REJECT_COLUMNS)


def _no_rejects() -> bytes:
    return parquet_bytes(pa.schema([(name, pa.string()) for name in REJECT_COLUMNS]).empty_table())
