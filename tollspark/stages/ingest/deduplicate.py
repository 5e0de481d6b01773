"""Making `(collection, id)` unique. Only posts whose id repeats are ever shuffled with their text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tollspark.core.schemas import ID_ENDINGS
from tollspark.execution.repeats import Hashed, repeated_values
from tollspark.execution.scans import Table
from tollspark.text.hashes import hash_texts

KEPT, COPY, EARLIER_VERSION, CONFLICT, PURGED = "kept", "copy", "earlier_version", "conflicting_labels", "purged"

_KEY = ["collection", "id"]
# How many repeated ids go into a plain filter, to Python tasks, and to every executor, before a shuffle is cheaper.
_MAX_LISTED, _MAX_FETCHED, _MAX_BROADCAST = 2_000, 200_000, 2_000_000


def _digest(*parts: Column) -> Column:
    texts = [F.coalesce(part.cast("string"), F.lit("")) for part in parts]
    return F.substring(F.sha2(F.concat_ws("\x1f", *texts), 256), 1, 20)


def _derived(*parts: Column | str) -> Column:
    return F.concat(F.lit("h"), _digest(*(F.col(part) if isinstance(part, str) else part for part in parts)))


def with_ids(posts: DataFrame, has_replaced_ids: bool) -> DataFrame:
    """Derive the missing and ruined ids from the content, and give a post whose id has changed its `former_id`.

    A post is `bare` if nothing but its text tells it from others.
    """
    content, origin = ("source_id", "created_at", "text"), F.col("origin")
    plain, missing = _derived(*content), F.col("id").isNull()
    own = F.coalesce("id", F.when(origin.isNull(), plain).otherwise(_derived(*content, origin)))
    if has_replaced_ids:
        posts = _with_shared_former_ids(posts)
    rederived = F.when(F.col("former_origin").isNotNull(), _derived("former_origin", "former_text"))
    former = F.coalesce("former_id", rederived, F.when(missing & origin.isNotNull(), plain))
    bare = missing & origin.isNull() & F.col("created_at").isNull()
    named = posts.withColumns({"id": own, "former_id": former, "bare": bare})
    return named.withColumn("former_id", F.nullif("former_id", "id")).drop("origin", "former_origin", "former_text")


def _with_shared_former_ids(posts: DataFrame) -> DataFrame:
    """Where a column of the thread's ids once passed for the posts', each id had a hash of the text after it."""
    key, content = ["collection", "former_id"], F.xxhash64("former_text")
    groups = posts.where(F.col("former_text").isNotNull()).groupBy(key)
    shared = groups.agg((F.min(content) != F.max(content)).alias("was_shared")).where("was_shared")
    ended = F.when(F.col("was_shared"), F.concat_ws("~", "former_id", _digest(F.col("former_text"))))
    return posts.join(shared, key, "left").withColumn("former_id", F.coalesce(ended, "former_id")).drop("was_shared")


def _family(column: str = "id") -> Column:
    """Equal for posts that may end up with one id, including those that an earlier ingest told apart with `~`."""
    return F.xxhash64("collection", F.substring_index(column, "~", 1))


def families_of(posts: pa.RecordBatch) -> np.ndarray:
    """The same hashes (n,) as `_family` gives."""
    names, ends = posts["collection"].dictionary_encode(), pc.find_substring(posts["id"], "~").to_numpy()
    return hash_texts(posts["id"], hash_texts(names.dictionary)[names.indices.to_numpy()], ends)


def _hashed(posts: DataFrame) -> DataFrame:
    """Add `post_hash` as the column `purged`."""
    return posts.withColumn(
        "purged", _digest(F.col("collection"), F.regexp_replace("id", ID_ENDINGS, ""), F.col("text_key"))
    )


def _families(posts: DataFrame, others: Table | None, has_edits: bool, purged: DataFrame | None) -> DataFrame:
    families = posts.select(_family().alias("family"))
    if purged is not None:  # Counted twice, a purged post is looked at too.
        for rows in (posts, others.frame) if others else (posts,):
            families = families.union(
                _hashed(rows.select(*_KEY, "text_key")).join(purged, "purged", "left_semi").select(_family())
            )
    if has_edits:
        # An edit is always looked at, together with its first version.
        edits = posts.where(F.col("version").isNotNull()).withColumn("first_id", F.coalesce("first_id", "id"))
        families = families.union(edits.select(_family())).union(edits.select(_family("first_id")))
    return families


@dataclass(frozen=True)
class Repeats:
    """The families of posts that need settling: as a `table` unless they are few, and `listed` unless they are many."""

    table: DataFrame | None
    listed: list[int] | None

    def split(self, posts: DataFrame) -> tuple[DataFrame, DataFrame]:
        """The posts whose id is theirs alone, and the others."""
        marked = posts.withColumn("family", _family())
        if self.table is None:
            # As one expression, since `isin` calls the JVM for each value.
            repeats = F.expr(f"family IN ({'L, '.join(map(str, self.listed or ()))}L)")
            return marked.where(~repeats).drop("family"), marked.where(repeats).drop("family")
        alone, others = (marked.join(self.table, "family", how).drop("family") for how in ("left_anti", "left_semi"))
        return alone, others


def find_repeats(
    posts: DataFrame,
    others: Table | None,
    n_posts: int,
    has_edits: bool,
    purged: DataFrame | None,
    stored: Callable[[DataFrame, str], DataFrame],
) -> Repeats | None:
    """Among the staged `posts` and the `others`, which are no edits. None if no id repeats and no post is `purged`."""

    def fetched(families: DataFrame) -> list[int]:
        return [row.family for row in families.collect()]

    more = Hashed(others, _KEY, families_of) if others else None
    repeated = repeated_values(_families(posts, others, has_edits, purged), n_posts, more)
    if len(listed := fetched(repeated.limit(_MAX_LISTED + 1))) <= _MAX_LISTED:
        return Repeats(None, listed) if listed else None
    count = (table := stored(repeated, "repeated")).count()
    return Repeats(
        F.broadcast(table) if count <= _MAX_BROADCAST else table,
        fetched(table) if others and count <= _MAX_FETCHED else None,
    )


def settle(posts: DataFrame, role: str, has_edits: bool, tables: Sequence[int] = ()) -> DataFrame:
    """Give each post an `outcome`, its final id and label, and whether the id was `shared` or the label `disputed`.

    If some posts are bare, `tables` numbers the table that each file is, or is a part of.
    """
    posts = _number_bare_posts(posts, role, tables) if tables else posts
    posts = _mark_earlier_versions(posts) if has_edits else posts.withColumn("earlier", F.lit(False))
    return _choose_copies(_split_shared_ids(posts), role)


def without_purged(settled: DataFrame, purged: DataFrame) -> DataFrame:
    """Change the outcome of the purged posts. Coming last, this leaves every other post the id that it had."""
    marked = _hashed(settled).join(purged.distinct().withColumn("found", F.lit(True)), "purged", "left")
    outcome = F.when(F.col("found") & F.col("outcome").isin(KEPT, CONFLICT), PURGED).otherwise(F.col("outcome"))
    return marked.withColumn("outcome", outcome).select(settled.columns)


def _number_bare_posts(posts: DataFrame, role: str, tables: Sequence[int]) -> DataFrame:
    """Equal rows of one table are separate posts. The nth of them is the nth in an overlapping table too."""
    table = F.split(F.lit(" ".join(map(str, tables))), " ")[F.col("file")]
    details = [name for name in posts.columns if name.startswith("kept_")]
    order = [*["label"] * (role == "sources"), "lang", *details, "file", "position"]
    nth = F.row_number().over(Window.partitionBy(*_KEY, F.lower("subject"), table).orderBy(*order))
    return _with_ending(posts, F.when(F.col("bare") & (nth > 1), _digest(nth)))


def _with_ending(posts: DataFrame, ending: Column) -> DataFrame:
    former = F.coalesce("former_id", F.when(F.col("ending").isNotNull(), F.col("id")))
    renamed = posts.withColumn("ending", ending).withColumn("former_id", former)
    return renamed.withColumn("id", F.concat_ws("~", "id", "ending")).drop("ending")


def _mark_earlier_versions(posts: DataFrame) -> DataFrame:
    posts = posts.withColumn("first_id", F.coalesce("first_id", "id"))
    edits = posts.where(F.col("version").isNotNull())
    latest = edits.groupBy("collection", "first_id").agg(F.max("version").alias("latest"))
    earlier = F.col("latest").isNotNull() & ~F.col("latest").eqNullSafe(F.col("version"))
    return posts.join(latest, ["collection", "first_id"], "left").withColumn("earlier", earlier).drop("latest")


def _split_shared_ids(posts: DataFrame) -> DataFrame:
    # An aggregate rather than a window, since millions of posts may share an id such as 0.
    parts = {"shared": F.col("text"), "several": F.lower("subject")}
    differs = [(F.min(F.xxhash64(part)) != F.max(F.xxhash64(part))).alias(name) for name, part in parts.items()]
    split = posts.where(~F.col("earlier")).groupBy(_KEY).agg(*differs).where("shared OR several")
    flags = {name: F.col(name).eqNullSafe(True) & ~F.col("earlier") & part.isNotNull() for name, part in parts.items()}
    by_text, by_subject = (F.when(F.col(name), _digest(part)) for name, part in parts.items())
    marked = posts.join(split, _KEY, "left").withColumns(flags)
    return _with_ending(marked.withColumn("id", F.concat_ws("~", "id", by_text)), by_subject).drop("several")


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
    # Ordered within the window of all copies, which needs no second shuffle.
    counted = posts.selectExpr(
        "*",
        f"count(label) OVER ({copies} ORDER BY label RANGE BETWEEN CURRENT ROW AND CURRENT ROW) AS votes",
        f"row_number() OVER ({copies} ORDER BY {preference}) AS place",
    )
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
