"""Making `(collection, id)` unique. Only posts whose id repeats are ever shuffled with their text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tollspark.core.schemas import ROW_KEY, SHORT_ID
from tollspark.spark.hash_counts import Hashed, repeated_values
from tollspark.spark.scans import Table
from tollspark.text.hashes import hash_texts

KEPT, COPY, EARLIER_VERSION, CONFLICT, PURGED = "kept", "copy", "earlier_version", "conflicting_labels", "purged"

_KEY = ["collection", "id"]
# How many repeated ids go into a plain filter, to Python tasks, and to every executor, before a shuffle is cheaper.
_MAX_LISTED, _MAX_FETCHED, _MAX_BROADCAST = 2_000, 200_000, 2_000_000
_FEW_EDITS = 10


def _digest(*parts: Column) -> Column:
    texts = [F.coalesce(part.cast("string"), F.lit("")) for part in parts]
    return F.substring(F.sha2(F.concat_ws("\x1f", *texts), 256), 1, 20)


def with_shared_former_ids(posts: DataFrame) -> DataFrame:
    """Where a column of the thread's ids once passed for the posts', each id had a hash of the text after it."""
    key, content = ["collection", "former_id"], F.xxhash64("former_text")
    groups = posts.where(F.col("former_text").isNotNull()).groupBy(key)
    shared = groups.agg((F.min(content) != F.max(content)).alias("was_shared")).where("was_shared")
    ended = F.when(F.col("was_shared"), F.concat_ws("~", "former_id", _digest(F.col("former_text"))))
    return posts.join(shared, key, "left").withColumn("former_id", F.coalesce(ended, "former_id")).drop("was_shared")


def _family(column: str = "id") -> Column:
    """Equal for posts that may end up with one id, including those that an earlier ingest told apart with `~`."""
    return F.xxhash64("collection", F.substring_index(column, "~", 1))


def families_of(posts: pa.RecordBatch, column: str = "id") -> np.ndarray:
    """The same hashes (n,) as `_family` gives."""
    names, ends = posts["collection"].dictionary_encode(), pc.find_substring(posts[column], "~").fill_null(-1)
    return hash_texts(posts[column], hash_texts(names.dictionary)[names.indices.to_numpy()], ends.to_numpy())


def _all_families(posts: pa.RecordBatch) -> np.ndarray:
    keyed = posts.filter(posts["post_key"].is_valid())
    return np.concatenate([families_of(posts), families_of(keyed, "post_key")]) if len(keyed) else families_of(posts)


def _families(posts: DataFrame) -> DataFrame:
    """An edit or a purged post is counted twice, so that it is always looked at. An edit's key is its first id."""
    always = F.col("version").isNotNull() | F.col("purged")
    families = F.array(_family(), F.when(F.col("post_key").isNotNull(), _family("post_key")), F.when(always, _family()))
    return posts.select(F.explode(F.array_compact(families)).alias("family"))


@dataclass(frozen=True)
class Repeats:
    """The families of posts that need settling: as a `table` unless they are few, and `listed` unless they are many."""

    table: DataFrame | None
    listed: list[int] | None
    columns: Sequence[str]
    """Those whose values may repeat."""

    def split(self, posts: DataFrame) -> tuple[DataFrame, DataFrame]:
        """The posts whose id is theirs alone, and the others."""
        marked = posts.withColumn("repeats", F.lit(False))
        for column in self.columns:
            marked = marked.withColumn("family", _family(column))
            if self.table is None:
                # As one expression, since `isin` calls the JVM for each value.
                found = F.expr(f"family IN ({'L, '.join(map(str, self.listed or ()))}L)")
            else:
                marked = marked.join(self.table.withColumn("found", F.lit(True)), "family", "left")
                found = F.col("found").isNotNull()
            marked = marked.withColumn("repeats", F.col("repeats") | found).drop("family", "found")
        return marked.where("NOT repeats").drop("repeats"), marked.where("repeats").drop("repeats")


def find_repeats(
    posts: DataFrame, others: Table | None, n_posts: int, numbered: bool, stored: Callable[[DataFrame, str], DataFrame]
) -> Repeats | None:
    """Among the staged `posts` and the `others`, some of which may be `numbered`. None if none needs settling."""

    def fetched(families: DataFrame) -> list[int]:
        return [row.family for row in families.collect()]

    more, columns = Hashed(others, [*_KEY, "post_key"], _all_families) if others else None, ["id", "post_key"]
    repeated = repeated_values(_families(posts), n_posts, more)
    if len(listed := fetched(repeated.limit(_MAX_LISTED + 1))) <= _MAX_LISTED:
        return Repeats(None, listed, columns[: 1 + numbered]) if listed else None
    count = (table := stored(repeated, "repeated")).count()
    return Repeats(
        F.broadcast(table) if count <= _MAX_BROADCAST else table,
        fetched(table) if others and count <= _MAX_FETCHED else None,
        columns[: 1 + numbered],
    )


class Tables(NamedTuple):
    """For each file: the number of the table that it is or is a part of, oldest first, and that table's posts."""

    numbers: Sequence[int]
    sizes: Sequence[int]
    n_with_real_ids: int

    def of_post(self, values: Sequence[int]) -> Column:
        """One literal, however many files there are."""
        return F.split(F.lit(" ".join(map(str, values))), " ")[F.col("file")].cast("long")


def settle(posts: DataFrame, role: str, tables: Tables, has_bare: bool, numbered: bool, has_edits: bool) -> DataFrame:
    """Give each post an `outcome`, its final id and label, and whether the id was `shared` or the label `disputed`."""
    posts = posts.withColumn("table", tables.of_post(tables.numbers))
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
    order = [*["label"] * (role == "sources"), "lang", *details, "file", "position"]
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
    own = posts.where(real).withColumns({"digest": _digest(F.col("text")), "size": tables.of_post(tables.sizes)})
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
        *details,
        "text",
        "former_id",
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
