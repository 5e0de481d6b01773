"""Target labels that the user gives on purpose: in a `--labels` file, or by turning on `labels.from_targets`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.core.messages import some
from tollspark.core.scale import Scale
from tollspark.core.schemas import ID_ENDINGS, SUBJECT_COLUMNS
from tollspark.execution.columns import quoted
from tollspark.inputs.columns import choose
from tollspark.inputs.settings import Columns, InputSettings
from tollspark.labelling.labels import (
    LEADING_ZEROS,
    MAX_LABELS,
    RANDOM,
    SEPARATOR,
    Label,
    Match,
    Post,
    keys_of,
    label_columns,
    labels_in,
    match_labels,
    read_labels,
    require_few,
)
from tollspark.learn.sample import Sample, UserLabels
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.request import Request
from tollspark.stages.sample.draw import first_posts_of, settle_votes
from tollspark.store.cache import Cache, Ref

_COLUMNS = ("collection", "id", "former_id", "text_key", "text", *SUBJECT_COLUMNS)


@dataclass(frozen=True)
class Gathered:
    """The labelled posts of each target that has any, and whether some labels name no post of this run."""

    by_target: dict[str, Ref[UserLabels]]
    warnings: list[str]
    """About labels that could not be used."""
    some_posts_absent: bool


def gather_labels(cache: Cache, request: Request, targets: Posts, scale: Scale) -> Gathered:
    """Matches the user's labels to target posts, and stores each target's labelled posts in the cache."""
    config, matches, warnings, absent = request.config, list[Match](), list[str](), False
    if isinstance(request.labels, DataFrame) or request.labels:
        if isinstance(request.labels, DataFrame):
            labels = _labels_of_frame(request.labels, config.input)
        else:
            labels = read_labels(request.labels, config.input)
        posts = _named_posts(targets.essentials, labels)
        matches, warnings = match_labels(labels, posts, scale, config.input)
        present = {key for post in posts for key in keys_of(post)}
        absent = any(label.key not in present for label in labels)
        warnings += [] if labels else ["Every label in --labels is blank, so none was used."]
    if config.labels.from_targets:
        own, limit = targets.essentials.where(F.col("label").isNotNull()), config.sampling.collection_posts
        sizes = dict(map(tuple, own.groupBy("collection").count().collect()))
        if large := sorted(name for name, size in sizes.items() if size > limit):
            warnings.append(f"Only about {limit:,} labels (sampling.collection_posts) are used of {some(large)}.")
        rows = first_posts_of(own, sizes, limit, config.seed).select(*_COLUMNS, "label").limit(MAX_LABELS + 1).collect()
        require_few(len(rows))
        usable = [Match(row.asDict(), rank, None) for row in rows if (rank := scale.rank_of(row.label)) is not None]
        if unusable := len(rows) - len(usable):
            warnings.append(f"{unusable:,} target labels are not on the scale {list(scale.values)}, and were not used.")
        matches += usable

    by_target = defaultdict(list)
    about = targets.subjects.with_aliases(*([match.post[name] for match in matches] for name in SUBJECT_COLUMNS))
    for match, subject in zip(matches, about or [""] * len(matches), strict=True):
        random = match.part == RANDOM if match.part else config.labels.random
        post = match.post
        by_target[post["collection"]].append((post["text_key"], post["text"], subject, match.rank, random))
    stored = {name: cache.add_value(_settled(rows, len(scale))) for name, rows in by_target.items()}
    return Gathered(stored, warnings, absent)


def _labels_of_frame(frame: DataFrame, settings: InputSettings) -> list[Label]:
    columns = choose(frame.columns, Columns(subject="subject")) | choose(frame.columns, label_columns(settings))
    if not {"id", "label"} <= columns.keys():
        raise InputError(f"The labels need the columns `id` and `label`, and have {frame.columns}. Rename them.")
    fields = [field for field in ("collection", "id", "subject", "label") if field in columns]
    texts = frame.select(*(quoted(columns[field]).cast("string").alias(field) for field in fields))
    rows = texts.where(F.trim("label") != "").limit(MAX_LABELS + 1).collect()
    require_few(len(rows))
    return list(labels_in({field: pa.array([row[field] for row in rows], pa.string()) for field in fields}))


def _post_keys() -> Column:
    """`labels.keys_of`, in the JVM."""

    def keys(post_id: Column) -> Column:
        collection, loose = (F.regexp_replace(name, LEADING_ZEROS, "") for name in ("collection", post_id))
        reference = F.substring(F.sha2(F.concat_ws(SEPARATOR, "collection", post_id), 256), 1, 16)
        return F.array(reference, F.concat_ws(SEPARATOR, collection, loose), F.concat(F.lit(SEPARATOR), loose))

    ids = F.array(F.col("id"), F.regexp_replace("id", ID_ENDINGS, ""), F.coalesce("former_id", "id"))
    return F.flatten(F.transform(F.array_distinct(ids), keys))


def _named_posts(posts: DataFrame, labels: Sequence[Label]) -> list[Post]:
    if not labels:
        return []
    keys = posts.sparkSession.createDataFrame([(key,) for key in {label.key for label in labels}], "key string")
    keyed = posts.select(*_COLUMNS, F.explode(_post_keys()).alias("key"))
    rows = keyed.join(F.broadcast(keys), "key", "left_semi").select(*_COLUMNS).limit(5 * MAX_LABELS + 1).collect()
    if len(rows) > 5 * MAX_LABELS:
        raise InputError("The ids in --labels each fit posts of many collections. Add a `collection` column.")
    return list({(row.collection, row.id): row.asDict() for row in rows}.values())


def _settled(rows: list[tuple[int, str, str, int, bool]], n_classes: int) -> UserLabels:
    keys, texts, subjects, ranks, random = zip(*sorted(rows), strict=True)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    votes = np.zeros((len(firsts), n_classes))
    np.add.at(votes, (which, list(ranks)), 1)
    about = [subjects[first] for first in firsts]
    posts = Sample.of([texts[first] for first in firsts], settle_votes(votes), subjects=about)
    return UserLabels(posts, np.bincount(which, random) > 0)
