"""Target labels that the user gives on purpose: in a `--labels` file, or by turning on `labels.from_targets`."""

from collections import defaultdict

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tollspark.errors import InputError
from tollspark.inputs.settings import Columns, InputSettings
from tollspark.learn.finishing import GivenLabels
from tollspark.learn.sample import Sample
from tollspark.request import Request
from tollspark.scale import Scale
from tollspark.stages.posts import Posts, load_posts
from tollspark.stages.sampling import Samples, settle_votes
from tollspark.store.cache import Cache, Ref

MAX_LABELS = 100_000
RANDOM, INFORMATIVE = "random", "informative"


def post_reference() -> Column:
    """Names a post in a way that no spreadsheet alters, once it follows `random-` or `informative-`."""
    return F.substring(F.sha2(F.concat_ws("\x1f", "collection", "id"), 256), 1, 16)


def read_labels(posts: DataFrame, labels: Posts, random: bool = False) -> DataFrame:
    """The posts that the labels name, by reference or by collection and id, with `given` and `random`."""
    rows = labels.frame.where(F.col("label").isNotNull())
    part = F.regexp_extract("id", f"^({RANDOM}|{INFORMATIVE})-[0-9a-f]{{16}}$", 1)
    named = rows.select(
        F.when(part != "", F.substring_index("id", "-", -1)).otherwise(post_reference()).alias("reference"),
        F.col("label").alias("given"),
        F.when(part != "", part == RANDOM).otherwise(F.lit(random)).alias("random"),
    )
    return posts.withColumn("reference", post_reference()).join(named, "reference")


def label_settings(settings: InputSettings) -> InputSettings:
    """A labels file needs no text, so its id stands in for one."""
    return InputSettings(columns=Columns(text="id"), label_map=settings.label_map, ignore_labels=settings.ignore_labels)


def gather_labels(
    cache: Cache, request: Request, targets: Posts, samples: Samples, scale: Scale
) -> tuple[dict[str, Ref[GivenLabels]], list[str]]:
    """Each target's labelled posts, and warnings about labels that could not be used."""
    config, found, warnings = request.config, [], []
    columns = ("collection", "text_key", "text", "given", "random")
    if not isinstance(request.labels, list) or request.labels:
        labels = load_posts(targets.spark, cache, request.labels, "targets", label_settings(config.input))
        if (count := labels.frame.where(F.col("label").isNotNull()).count()) > MAX_LABELS:
            raise InputError(
                f"--labels holds {count:,} labels, and the limit is {MAX_LABELS:,}. Give them as a source."
            )
        found = read_labels(targets.frame, labels, config.labels.random).select(*columns).collect()
        if len(found) < count or not count:
            warnings.append(
                f"Only {len(found):,} of the {count:,} labels in --labels name a post of this run's targets."
            )
    if config.labels.from_targets:
        own = samples.restrict(targets, config.seed).where(F.col("label").isNotNull())
        own = own.withColumns({"given": F.col("label"), "random": F.lit(config.labels.random)})
        more = own.select(*columns).distinct().limit(MAX_LABELS + 1).collect()
        if len(more) > MAX_LABELS:
            raise InputError(f"The targets hold over {MAX_LABELS:,} labels. Give labelled collections as sources.")
        found += more

    usable = [(row, rank) for row in found if (rank := scale.rank_of(row.given)) is not None]
    if len(usable) < len(found):
        warnings.append(
            f"{len(found) - len(usable):,} given labels are not on the scale {list(scale.values)}, and were not used."
        )
    by_target = defaultdict(list)
    for row, rank in usable:
        by_target[row.collection].append((row.text_key, row.text, rank, row.random))
    return {name: cache.add_value(_settled(rows, len(scale))) for name, rows in by_target.items()}, warnings


def _settled(rows: list[tuple[int, str, int, bool]], n_classes: int) -> GivenLabels:
    keys, texts, ranks, random = zip(*sorted(rows), strict=True)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    votes = np.zeros((len(firsts), n_classes))
    np.add.at(votes, (which, list(ranks)), 1)
    posts = Sample.of([texts[first] for first in firsts], settle_votes(votes))
    return GivenLabels(posts, np.bincount(which, random) > 0)
