"""Resolving what spans pieces: repeated ids, edits, a text's subjects, and labels that the scale left out.

Cached pieces never change. The rows at stake are listed as dropped, and the winners among them form one more piece.
Only those rows are ever shuffled with their text.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from tollspark.core.schemas import DETAILS, ORIGIN_COLUMNS, ROW_KEY, SHORT_ID, STAGING
from tollspark.core.subjects import SEPARATOR
from tollspark.fs.files import file_system
from tollspark.inputs.cleaning import MARKERS, POSTS, REJECT_SCHEMA, REJECTS
from tollspark.inputs.fields import as_mask
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.ids import families_of
from tollspark.inputs.stats import CONFLICT, COPY, EARLIER_VERSION, KEPT, OFF_SCALE, PURGED, IngestStats
from tollspark.spark.parts import PART, ROW, Part
from tollspark.spark.pieces import Inputs, Pieces, most_counts, require_few_counts
from tollspark.spark.scans import BloomFilter, repeated_hashes
from tollspark.spark.tables import Batches, Table, looked_up, read_table, scan, write_table
from tollspark.spark.task import FAMILIES

DROPPED = "dropped"
_KEY = ["collection", "id"]
_FEW_EDITS, _MAX_SUBJECTS = 10, 12


class Tables(NamedTuple):
    """For each file: the number of the table that it is or is a part of, oldest first, and that table's posts."""

    numbers: Sequence[int]
    sizes: Sequence[int]
    n_with_real_ids: int


def tables_of(plans: Sequence[FilePlan], stats: IngestStats) -> Tables:
    """The newest file has the last word on an edited post."""
    oldest_first = sorted(plans, key=lambda plan: (plan.file.modified, plan.name))
    numbers, sizes = {plan.table: number for number, plan in enumerate(oldest_first)}, Counter[str]()
    for plan, size in zip(plans, stats.usable_by_file, strict=True):
        sizes[plan.table] += size
    real = {plan.table for plan in plans if plan.id_kind != "row numbers"}
    return Tables([numbers[plan.table] for plan in plans], [sizes[plan.table] for plan in plans], len(real))


def settle_pieces(spark: SparkSession, inputs: Inputs, pieces: Pieces, stats: IngestStats, folder: str) -> list[tuple]:
    """Write the winners, their rejects and the dropped rows below a folder. Give the counts for `add_settled`."""
    plans, rules, files = inputs.plans, inputs.rules, file_system(folder)
    if not pieces.of_kind(POSTS):  # A quiet night's table has its columns too.
        Part(files, f"{folder}/{POSTS}/part-{folder[-8:]}.parquet").write([], rules.schema)
        return []
    repeats = repeated_hashes(Table(spark, pieces.of_kind(FAMILIES)), FAMILIES)
    if not (repeats.bitmaps or rules.has_subjects or stats.has_note("replaced_ids") or stats.has_note("off_scale")):
        return []

    def stored(rows: DataFrame, name: str) -> DataFrame:
        write_table(rows, f"{folder}/{STAGING}/{name}")
        return read_table(spark, f"{folder}/{STAGING}/{name}", schema=rows.schema)

    try:
        rows = stored(_at_stake(Table(spark, pieces.of_kind(POSTS, MARKERS)), inputs, stats, repeats), "at_stake")
        settled = stored(_with_outcomes(rows, plans, rules.role, stats, bool(repeats.bitmaps)), "settled")
        winners = settled.where(F.col("outcome") == KEPT)
        winners = _with_other_subjects(winners) if rules.has_subjects else winners
        write_table(winners.select(rules.schema.names), f"{folder}/{POSTS}")
        if not rules.has_subjects:
            dropped = settled.select(F.col(PART).alias("part"), F.col(PART).alias("name"), F.col(ROW).alias("row"))
            write_table(dropped.repartition("part"), f"{folder}/{DROPPED}", by="part")
        flags = (F.col(name).eqNullSafe(True) for name in ("extra", "purged"))
        sums = F.count("*"), F.count_if("shared"), F.count_if("disputed")
        counts = settled.groupBy("file", "collection", "outcome", *flags).agg(*sums)
        found = sorted(map(tuple, counts.limit(most_counts(plans) + 1).collect()))
        require_few_counts(len(found), plans)
        if any(count[2] in (CONFLICT, OFF_SCALE) for count in found):
            write_table(_rejects(settled, plans), f"{folder}/{REJECTS}")
        return found
    finally:
        files.delete(f"{folder}/{STAGING}")


def _at_stake(table: Table, inputs: Inputs, stats: IngestStats, repeats: BloomFilter) -> DataFrame:
    """The rows that Spark must look at, with their file's number, and whether their family `repeats`."""
    keys, everything = pa.array(inputs.file_keys, pa.int64()), inputs.rules.has_subjects
    on_scale = pa.array(list(stats.spellings), pa.string()) if stats.scale else None

    def chosen(batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows in batches:
            keyed = as_mask(rows["post_key"].is_valid())
            repeated = repeats.has(families_of(rows)) | (keyed & repeats.has(families_of(rows, "post_key")))
            off_scale = np.zeros(len(rows), bool) if on_scale is None else ~as_mask(pc.is_in(rows["label"], on_scale))
            wanted = repeated | off_scale | as_mask(rows["former_text"].is_valid()) | everything
            rows = rows.append_column("repeats", pa.array(repeated)).append_column(OFF_SCALE, pa.array(off_scale))
            rows = rows.filter(wanted)
            yield rows.set_column(rows.schema.get_field_index("file"), "file", pc.index_in(rows["file"], keys))

    schema = pa.schema([*inputs.rules.schema, (PART, pa.string()), (ROW, pa.int64())])
    return scan(table, schema.names, chosen, pa.schema([*schema, ("repeats", pa.bool_()), (OFF_SCALE, pa.bool_())]))


def _with_outcomes(
    rows: DataFrame, plans: Sequence[FilePlan], role: str, stats: IngestStats, has_repeats: bool
) -> DataFrame:
    rows = _with_shared_former_ids(rows) if stats.has_note("replaced_ids") else rows
    rows = rows.withColumn("label", looked_up("label", stats.respellings, F.col("label")))
    contested, no = F.col("repeats") & ~F.col(OFF_SCALE), F.lit(False)
    outcome = F.when(F.col(OFF_SCALE), OFF_SCALE).when(F.col("purged"), PURGED).otherwise(KEPT)
    alone = rows.where(~contested).withColumns({"outcome": outcome, "shared": no, "disputed": no})
    if not has_repeats:
        return alone
    # Learning counts each text once, so sources need no search for renumbered posts.
    numbered = role == "targets" and any(plan.id_kind == "row numbers" or "post_key" in plan.columns for plan in plans)
    facts = tables_of(plans, stats), stats.has_note("bare"), numbered, stats.has_edits
    return alone.unionByName(settle(rows.where(contested), role, *facts))


def _with_other_subjects(posts: DataFrame) -> DataFrame:
    """Name the subjects that the same text has in its collection's other rows, whose clauses count less."""
    keyed, key = posts.withColumn("exact", F.xxhash64("text")), ["collection", "exact"]
    subjects = F.slice(F.sort_array(F.collect_set("subject")), 1, _MAX_SUBJECTS).alias("subjects")
    several = keyed.groupBy(key).agg(subjects).where(F.size("subjects") > 1)
    others = F.array_join(F.expr("array_remove(subjects, subject)"), SEPARATOR)
    return keyed.join(several, key, "left").withColumn("other_subjects", others)


def _rejects(settled: DataFrame, plans: Sequence[FilePlan]) -> DataFrame:
    columns = {
        "file": _of_file([plan.name for plan in plans]),
        "position": F.concat_ws(" ", "unit", "position"),
        "reason": F.col("outcome"),
        "raw": F.when(F.col("purged").isNull(), F.to_json(F.struct(F.col("source_id").alias("id"), "text", "label"))),
    }
    return settled.where(F.col("outcome").isin(CONFLICT, OFF_SCALE)).withColumns(columns).select(REJECT_SCHEMA.names)


def _of_file(values: Sequence[object]) -> Column:
    """Each row's value among those of the files. It is one literal, however many files there are."""
    return F.split(F.lit("\x1f".join(map(str, values))), "\x1f")[F.col("file").cast("int")]


def _digest(*parts: Column) -> Column:
    texts = [F.coalesce(part.cast("string"), F.lit("")) for part in parts]
    return F.substring(F.sha2(F.concat_ws("\x1f", *texts), 256), 1, 20)


def _with_shared_former_ids(posts: DataFrame) -> DataFrame:
    """Where a column of the thread's ids once passed for the posts', each id had a hash of the text after it."""
    key, content = ["collection", "former_id"], F.xxhash64("former_text")
    groups = posts.where(F.col("former_text").isNotNull()).groupBy(key)
    shared = groups.agg((F.min(content) != F.max(content)).alias("was_shared")).where("was_shared")
    ended = F.when(F.col("was_shared"), F.concat_ws("~", "former_id", _digest(F.col("former_text"))))
    return posts.join(shared, key, "left").withColumn("former_id", F.coalesce(ended, "former_id")).drop("was_shared")


def settle(posts: DataFrame, role: str, tables: Tables, has_bare: bool, numbered: bool, has_edits: bool) -> DataFrame:
    """Give each post an `outcome`, its final id and label, and whether the id was `shared` or the label `disputed`."""
    posts = posts.withColumn("table", _of_file(tables.numbers).cast("long"))
    posts = _number_bare_posts(posts, role) if has_bare else posts
    posts = _join_renumbered_posts(posts) if numbered else posts
    posts = _mark_earlier_versions(posts) if has_edits else posts.withColumn("earlier", F.lit(False))
    # Sources are gathered from anywhere, so two of their files are no two exports of one feed.
    if role == "targets" and tables.n_with_real_ids > 1:
        posts = _mark_replaced_texts(posts, tables)
    settled = _choose_copies(_split_shared_ids(posts, numbered), role)
    outcome = F.when(F.col("purged") & F.col("outcome").isin(KEPT, CONFLICT), PURGED).otherwise(F.col("outcome"))
    return settled.withColumn("outcome", outcome).drop("table")


def _number_bare_posts(posts: DataFrame, role: str) -> DataFrame:
    """Equal rows of one table are separate posts. The nth of them is the nth in an overlapping table too."""
    details = [name for name in posts.columns if name.startswith("kept_")]
    order = [*["label"] * (role == "sources"), "lang", *details, *DETAILS, "file", "position"]
    nth = F.row_number().over(Window.partitionBy(*_KEY, F.lower("subject"), "table").orderBy(*order))
    return _with_ending(posts, F.when(F.col("bare") & (nth > 1), _digest(nth)))


def _is_numbered() -> Column:
    return F.col("post_key").startswith(ROW_KEY).eqNullSafe(True)


def _join_renumbered_posts(posts: DataFrame) -> DataFrame:
    """The same for posts with row numbers. Copies take the least of their numbers, and are merged as any others."""
    post = [F.col("collection"), F.when(_is_numbered(), F.col("post_key")).otherwise(F.col("id")), F.lower("subject")]
    nth = F.dense_rank().over(Window.partitionBy(*post, "table").orderBy(F.length("id"), "id"))
    posts = posts.withColumn(
        "post_key", F.when(nth > 1, F.concat_ws("~", "post_key", _digest(nth))).otherwise(F.col("post_key"))
    )
    least = {
        name: F.when(_is_numbered(), F.min(name).over(Window.partitionBy(*post))).otherwise(F.col(name))
        for name in ("id", "source_id")
    }
    return posts.withColumns(least)


def _with_ending(posts: DataFrame, ending: Column) -> DataFrame:
    former = F.coalesce("former_id", F.when(F.col("ending").isNotNull() & ~_is_numbered(), F.col("id")))
    renamed = posts.withColumn("ending", ending).withColumn("former_id", former)
    return renamed.withColumn("id", F.concat_ws("~", "id", "ending")).drop("ending")


def _mark_earlier_versions(posts: DataFrame) -> DataFrame:
    posts = posts.withColumn("first_id", F.coalesce("first_id", "id"))
    edits = posts.where(F.col("version").isNotNull())
    latest = edits.groupBy("collection", "first_id").agg(F.max("version").alias("latest"))
    earlier = F.col("latest").isNotNull() & ~F.col("latest").eqNullSafe(F.col("version"))
    return posts.join(latest, ["collection", "first_id"], "left").withColumn("earlier", earlier).drop("latest")


def _mark_replaced_texts(posts: DataFrame, tables: Tables) -> DataFrame:
    """Where each table has one text for a real id, the newest table's is the post, and the others were edited.

    Short ids may be two tables' own. They count only if the times agree, and if most of a table is not at stake.
    """
    real, short = ~(F.col("earlier") | _is_numbered()), F.col("id").rlike(SHORT_ID)
    own = posts.where(real).withColumns({"digest": _digest(F.col("text")), "size": _of_file(tables.sizes).cast("long")})
    texts = own.groupBy(*_KEY, "table").agg(
        F.min("digest").alias("digest"),
        (F.min("digest") == F.max("digest")).alias("is_one"),
        *(F.min(name).alias(name) for name in ("created_at", "size")),
    )

    def over_tables(summary: Callable[[str], Column], name: str) -> Column:
        return summary(name).over(Window.partitionBy(*_KEY))

    def differ(name: str) -> Column:
        return ~over_tables(F.min, name).eqNullSafe(over_tables(F.max, name))

    edited = over_tables(F.min, "is_one") & differ("digest") & ~(short & differ("created_at"))
    versions = texts.withColumn("edited", edited).where("edited")
    at_stake = F.count_if(short).over(Window.partitionBy("table")) > F.greatest(F.lit(_FEW_EDITS), F.col("size") / 2)
    ends = (
        versions.withColumn("doubtful", short & at_stake)
        .groupBy(_KEY)
        .agg(
            F.max_by("digest", "table").alias("last"),
            F.min_by("digest", "table").alias("first"),
            F.max("doubtful").alias("doubtful"),
        )
        .where("NOT doubtful")
    )
    replaced = real & F.col("last").isNotNull() & (F.col("last") != _digest(F.col("text")))
    # The second release kept each version, under an id with this ending.
    former = F.coalesce("former_id", F.when(real, F.concat("id", F.lit("~"), "first")))
    marked = posts.join(ends, _KEY, "left").withColumns({"earlier": F.col("earlier") | replaced, "former_id": former})
    return marked.drop("first", "last", "doubtful")


def _split_shared_ids(posts: DataFrame, numbered: bool) -> DataFrame:
    # An aggregate rather than a window, since millions of posts may share an id such as 0.
    parts = {"shared": F.col("text"), "several": F.lower("subject")}
    differs = [(F.min(F.xxhash64(part)) != F.max(F.xxhash64(part))).alias(name) for name, part in parts.items()]
    split = posts.where(~F.col("earlier")).groupBy(_KEY).agg(*differs).where("shared OR several")
    flags = {name: F.col(name).eqNullSafe(True) & ~F.col("earlier") & part.isNotNull() for name, part in parts.items()}
    by_text, by_subject = (F.when(F.col(name), _digest(part)) for name, part in parts.items())
    marked = posts.join(split, _KEY, "left").withColumns(flags)
    marked = marked.withColumn("id", F.concat_ws("~", "id", by_text))
    # The rows of a post's subjects replace all that it had before, however many those were.
    marked = marked.withColumn("post_key", F.coalesce("post_key", F.when(F.col("several"), F.col("id"))))
    posts = _with_ending(marked, by_subject).drop("several")
    if not numbered:
        return posts
    # Two exports can have one text in the same row, on different days.
    copies = Window.partitionBy(*_KEY, "earlier")
    apart = _is_numbered() & (F.min("post_key").over(copies) != F.max("post_key").over(copies))
    shared = F.col("shared") & ~_is_numbered()  # Row numbers repeat as a rule, so that is no repair.
    return _with_ending(posts.withColumn("shared", shared), F.when(apart, _digest(F.col("post_key"))))


def _choose_copies(posts: DataFrame, role: str) -> DataFrame:
    """Keep the earliest and most complete copy, with the label that most copies have. Labels never pick the copy."""
    copies = "PARTITION BY collection, id, earlier"
    details = [name for name in posts.columns if name.startswith("kept_")]
    order = [
        "created_at",
        "lang",
        "source_id",
        "is_repost DESC",
        "subject",
        "reach DESC",
        *details,
        "text",
        "former_id",
        *ORIGIN_COLUMNS,
        "file",
        "position",
    ]
    preference = ", ".join(f"{name} NULLS LAST" for name in order)
    # Spark can spill a window over a whole partition, but holds a sliding one in memory, with millions of copies.
    placed = posts.selectExpr("*", f"row_number() OVER ({copies} ORDER BY {preference}) AS place")
    counted = placed.selectExpr("*", f"count(label) OVER ({copies}, label) AS votes")
    # With a tie, the first and the last of the most frequent labels differ.
    voted = counted.selectExpr(
        "*",
        f"(max(struct(votes, label)) OVER ({copies})).label AS winner",
        f"(min(struct(-votes, label)) OVER ({copies})).label AS rival",
        f"max(votes) OVER ({copies}) < count(label) OVER ({copies}) AS disputed",
    )
    tied = ~F.col("winner").eqNullSafe(F.col("rival"))
    outcome = (
        F.when(F.col("earlier"), EARLIER_VERSION)
        .when(tied & F.lit(role == "sources"), CONFLICT)
        .when(F.col("place") > 1, COPY)
        .otherwise(KEPT)
    )
    is_kept = outcome == KEPT
    verdict = {
        "outcome": outcome,
        "label": F.when(~is_kept, F.col("label")).when(~tied, F.col("winner")),
        "shared": F.col("shared") & is_kept,
        "disputed": F.col("disputed") & is_kept,
    }
    return voted.withColumns(verdict).drop("earlier", "votes", "place", "winner", "rival")
