"""Making `(collection, id)` unique. Only posts whose id repeats are ever shuffled with their text."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

KEPT, COPY, EARLIER_VERSION, CONFLICT = "kept", "copy", "earlier_version", "conflicting_labels"

_KEY = ["collection", "id"]


def _digest(*parts: Column) -> Column:
    texts = [F.coalesce(part.cast("string"), F.lit("")) for part in parts]
    return F.substring(F.sha2(F.concat_ws("\x1f", *texts), 256), 1, 20)


def with_ids(posts: DataFrame) -> DataFrame:
    """Derive the missing and ruined ids from the content."""
    derived = F.concat(F.lit("h"), _digest(F.col("source_id"), F.col("created_at"), F.col("text")))
    return posts.withColumn("id", F.coalesce("id", derived))


def family(column: str = "id") -> Column:
    """Equal for posts that may end up with one id, including those that an earlier ingest told apart with `~`."""
    return F.xxhash64("collection", F.substring_index(column, "~", 1))


def repeated_families(posts: DataFrame, has_edits: bool) -> DataFrame:
    families = posts.select(family().alias("family"))
    if has_edits:
        # An edit is always looked at, together with its first version.
        edits = posts.where(F.col("version").isNotNull()).withColumn("first_id", F.coalesce("first_id", "id"))
        families = families.union(edits.select(family())).union(edits.select(family("first_id")))
    return families.groupBy("family").count().where(F.col("count") > 1).select("family")


def settle(posts: DataFrame, role: str, has_edits: bool) -> DataFrame:
    """Give each post an `outcome`, a `repair`, and its final id and label."""
    posts = _mark_earlier_versions(posts) if has_edits else posts.withColumn("earlier", F.lit(False))
    return _choose_copies(_split_shared_ids(posts), role)


def _mark_earlier_versions(posts: DataFrame) -> DataFrame:
    posts = posts.withColumn("first_id", F.coalesce("first_id", "id"))
    edits = posts.where(F.col("version").isNotNull())
    latest = edits.groupBy("collection", "first_id").agg(F.max("version").alias("latest"))
    earlier = F.col("latest").isNotNull() & ~F.col("latest").eqNullSafe(F.col("version"))
    return posts.join(latest, ["collection", "first_id"], "left").withColumn("earlier", earlier).drop("latest")


def _split_shared_ids(posts: DataFrame) -> DataFrame:
    # An aggregate rather than a window, since millions of posts may share an id such as 0.
    content = F.xxhash64("text")
    shared = posts.where(~F.col("earlier")).groupBy(_KEY).agg((F.min(content) != F.max(content)).alias("shared"))
    return (
        posts.join(shared.where("shared"), _KEY, "left")
        .withColumn("shared", F.col("shared").isNotNull() & ~F.col("earlier"))
        .withColumn(
            "id", F.when(F.col("shared"), F.concat_ws("~", "id", _digest(F.col("text")))).otherwise(F.col("id"))
        )
    )


def _choose_copies(posts: DataFrame, role: str) -> DataFrame:
    """Keep the earliest and most complete copy, with the label that most copies have. Labels never pick the copy."""
    copies = Window.partitionBy(*_KEY, "earlier")
    kept_columns = [name for name in posts.columns if name.startswith("kept_")]
    order = [F.col(name).asc_nulls_last() for name in ("created_at", "lang", "source_id")]
    order += [F.col("is_repost").desc(), *(F.col(name).asc_nulls_last() for name in [*kept_columns, "text", "file"])]
    # Sorted within the window of all copies, which needs no second shuffle.
    alike = copies.orderBy("label").rangeBetween(Window.currentRow, Window.currentRow)
    favourite = F.when(F.col("votes") == F.col("most"), F.col("label"))
    voted = (
        posts.withColumn("votes", F.count("label").over(alike))
        .withColumn("most", F.max("votes").over(copies))
        .withColumn("disputed", F.coalesce(F.min("label").over(copies) != F.max("label").over(copies), F.lit(False)))
        .withColumn("winner", F.max(favourite).over(copies))
        .withColumn("tied", F.coalesce(F.min(favourite).over(copies) != F.col("winner"), F.lit(False)))
        .withColumn("place", F.row_number().over(copies.orderBy(*order)))
    )
    outcome = (
        F.when(F.col("earlier"), EARLIER_VERSION)
        .when(F.col("tied") & F.lit(role == "sources"), CONFLICT)
        .when(F.col("place") > 1, COPY)
        .otherwise(KEPT)
    )
    is_kept = F.col("outcome") == KEPT
    return (
        voted.withColumn("outcome", outcome)
        .withColumn("label", F.when(~is_kept, F.col("label")).when(~F.col("tied"), F.col("winner")))
        .withColumns({"shared": F.col("shared") & is_kept, "disputed": F.col("disputed") & is_kept})
        .drop("earlier", "votes", "most", "winner", "tied", "place")
    )
