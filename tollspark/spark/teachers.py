"""Making Answers of what teachers have said of posts: people, score tables, and a language model.

People's labels are given on purpose: in `--labels`, to an earlier run, or by `labels.from_targets`.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import Row as SparkRow
from pyspark.sql import functions as F

from tollspark.core.errors import InputError, some
from tollspark.core.scale import IRRELEVANT, IRRELEVANT_RANK, Scale
from tollspark.core.schemas import ID_ENDINGS, SUBJECT_COLUMNS, Row
from tollspark.core.subjects import Subjects
from tollspark.inputs.columns import choose
from tollspark.inputs.settings import Columns, InputSettings
from tollspark.model.predictor import Standing
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.queries import scores_of
from tollspark.spark.sample import first_posts_of, settle_votes
from tollspark.spark.tables import quoted
from tollspark.store.answers import MAX_LOADED, StoredAnswers
from tollspark.store.cache import Ref
from tollspark.store.labels import (
    POST_COLUMNS,
    StoredLabels,
    by_text,
    changed,
    corrections,
    keeping_the_draw,
    on_scale,
    text_of,
)
from tollspark.training.labels import (
    LEADING_ZEROS,
    MAX_LABELS,
    RANDOM,
    SEPARATOR,
    Label,
    is_numbered,
    is_same_text,
    keys_of,
    label_columns,
    labels_in,
    match_labels,
    read_labels,
    require_few,
    without_repeated,
)
from tollspark.training.outside import MAX_SCORES, read_scores, score_table
from tollspark.training.refit import last_holders
from tollspark.training.sample import Answers, Sample
from tollspark.training.targets import Target

# Each costs a Spark job, and a label with a mistyped id is looked for in all of them.
_EARLIER_RUNS = 31
_LEARNED_ANSWERS, _MOST_LOST = 10_000, 0.1
# A language model draws the line around neutral elsewhere than people do, by about this much on the arcsine scale.
_LLM_BIAS = 0.11


def with_answers(job: Job, posts: Posts, targets: Mapping[str, Target]) -> dict[str, Target]:
    """The targets with what each teacher says of their posts.

    Labels that the folder lacks join `job.new_labels`, and the random ones join `job.draws`.
    """
    labels, irrelevant, textless, some_unknown = _ask_people(job, posts, job.scale)
    tables = [_ask_table(job, posts, path) for path in job.config.outside.tables]
    for name, shares in job.config.known_shares.items():
        if len(shares) != len(job.scale) or not any(abs(sum(shares) / whole - 1) <= 0.025 for whole in (1, 100)):
            raise InputError(
                f"known_shares gives {list(shares)} for {name}. Give a share for each of {list(job.scale.values)}, in "
                "that order, so that they add up to 1 or to 100."
            )
        if name not in posts.ingested.collections:
            job.warnings.append(f"known_shares names {name}, which is not one of this run's targets.")
        own = labels.get(name, Answers(posts=Sample.of([]), random=np.zeros(0, bool)))
        labels[name] = replace(own, shares=np.array(shares) / sum(shares))
    return {
        name: replace(
            target,
            labels=job.cache.add_value(labels[name]) if name in labels else None,
            scores=tuple(job.cache.add_value(table[name]) for table in tables),
            irrelevant=_texts_of(job, posts, irrelevant.get(name, [])),
            irrelevant_keys=frozenset(row["text_key"] for row in irrelevant.get(name, [])),
            textless=frozenset(textless.get(name, ())),
            has_lost_labels=some_unknown,
        )
        for name, target in targets.items()
    }


def _texts_of(job: Job, posts: Posts, labels: list[Row]) -> tuple[Ref[Sample], ...]:
    rows = _with_texts(list({row["text_key"]: row for row in labels}.values())[:_LEARNED_ANSWERS], posts)
    return (job.cache.add_value(sample_of(sorted(rows, key=text_of), posts.subjects)),) if rows else ()


def _ask_table(job: Job, targets: Posts, path: str) -> dict[str, Answers]:
    scores = read_scores(path)
    ids = job.spark.createDataFrame([(post_id,) for post_id in {key[1] for key in scores}], "key string")
    keys = F.explode(F.array_distinct(F.array("id", "source_id", "former_id"))).alias("key")
    named = targets.frame.select("collection", "text", *SUBJECT_COLUMNS, keys).join(
        F.broadcast(ids), "key", "left_semi"
    )
    if len(rows := named.limit(5 * MAX_SCORES + 1).collect()) > 5 * MAX_SCORES:
        raise InputError(f"The ids in {path} each fit many posts. Give the ids of a run's `scores/`.")
    found: dict[str, list[tuple[str, str, float]]] = {name: [] for name in targets.ingested.collections}
    unused = set(scores)
    about = targets.subjects.with_aliases(*([row[name] for row in rows] for name in SUBJECT_COLUMNS))
    for row, subject in zip(rows, about or [""] * len(rows), strict=True):
        if key := next((key for key in ((row.collection, row.key), ("", row.key)) if key in scores), None):
            found[row.collection].append((row.text, subject, scores[key]))
            unused.discard(key)
    if unused:
        job.warnings.append(
            f"{len(unused):,} of the {len(scores):,} scores in {path} name no post of this run's targets."
        )
    return {name: score_table(path, sorted(own), job.config.seed) for name, own in found.items()}


def _ask_people(
    job: Job, targets: Posts, scale: Scale
) -> tuple[dict[str, Answers], dict[str, list[Row]], dict[str, set[int]], bool]:
    """Each target's labelled posts, its irrelevant ones and its `textless` labels; and whether some name no post."""
    (store := StoredLabels(job.output)).upgrade()
    as_given = store.current()
    inherited = _of_first_release(job, targets, {row["collection"] for row in as_given})
    stored = [on_scale(row, scale) for row in _reread(as_given, targets)]
    given, some_unknown = _given(job, targets, scale, stored)
    texts = by_text(given)
    given = [
        *(row for row in (on_scale(row, scale) for row in inherited) if row["label"] and text_of(row) not in texts),
        *given,
    ]
    given = [row | {"scale": list(map(str, scale.values))} for row in keeping_the_draw(given, stored)]
    if changes := corrections(given, stored):
        job.warnings.append(f"--labels changes {len(changes):,} stored labels: {some(changes, 10)}.")
    storable = given if job.config.output.text else [row | {"text": None} for row in given]
    job.new_labels = changed(storable, stored)
    require_few(len(by_text(stored) | by_text(given)))

    textless = defaultdict(set)
    for row in itertools.chain.from_iterable((by_text(stored) | by_text(job.new_labels)).values()):
        if row["text"] is None and scale.verdict_of(row["label"]) != IRRELEVANT_RANK:
            textless[row["collection"]].add(row["text_key"])
    rows = itertools.chain.from_iterable((by_text(stored) | by_text(given)).values())
    labels = [row for row in rows if row["collection"] in targets.ingested.collections]
    if lost := [row for row in labels if row["label"] is None]:
        job.warnings.append(
            f"{len(lost):,} stored labels were given on the scale {lost[0]['scale']}, have no sure place on "
            f"{list(scale.values)}, and were not used. Give those posts new labels, or see `tollspark labels drop`."
        )
    labels += _from_targets(job, targets, scale) if job.config.labels.from_targets else []

    by_target, irrelevant = defaultdict(list), defaultdict(list)
    for own in by_text(labels).values():  # A text that someone gave a sentiment is about its target.
        if all(scale.verdict_of(row["label"]) == IRRELEVANT_RANK for row in own):
            irrelevant[own[0]["collection"]].append(own[0])
    labels = _with_texts([row for row in labels if scale.rank_of(row["label"]) is not None], targets)
    about = targets.subjects.with_aliases(*([row[name] for row in labels] for name in SUBJECT_COLUMNS))
    for row, subject in zip(labels, about or [""] * len(labels), strict=True):
        if (rank := scale.rank_of(row["label"])) is not None:
            by_target[row["collection"]].append((row["text_key"], row["text"], subject, rank, row["random"]))
    note_draws(job, labels)
    return {name: _settled(own, len(scale)) for name, own in by_target.items()}, irrelevant, textless, some_unknown


def _reread(labels: list[Row], targets: Posts) -> list[Row]:
    """A label from an earlier release follows its post, if that post's text is now read better."""
    old = [row for row in labels if row["format_version"] < 3 and row["collection"] in targets.ingested.collections]
    if not old:
        return labels
    names = {(row["collection"], row["post_key"] or row["id"], row["text_key"]) for row in old}
    wanted = targets.spark.createDataFrame(list(names), "collection string, name string, old_key long")
    posts = targets.frame.select(
        *POST_COLUMNS, F.explode(F.array(F.coalesce("post_key", "id"), "former_id")).alias("name")
    )
    found = posts.join(F.broadcast(wanted), ["collection", "name"]).where("text_key != old_key").limit(MAX_LABELS)
    by_name = {(row.collection, row.name, row.old_key, row.subject): post_of(row) for row in found.collect()}

    def followed(row: Row) -> Row:
        post = by_name.get((row["collection"], row["post_key"] or row["id"], row["text_key"], row["subject"]))
        # Under its own id, another text may be an edit.
        if post and (post["name"] == post["former_id"] or is_same_text(row["text"], post["text"])):
            return row | {name: post[name] for name in POST_COLUMNS}
        return row

    return list(map(followed, labels))


def note_draws(job: Job, labels: Iterable[Row]) -> None:
    """Add to `job.draws` those of the labels that were drawn at random."""
    job.draws |= {
        (row["collection"], row["id"], row["text_key"]): row.get("weight", 1) for row in labels if row["random"]
    }


def day_of(post: Row, zone: str) -> date | None:
    """The day on which it was written, if it has a time."""
    return post["created_at"] and post["created_at"].astimezone(ZoneInfo(zone)).date()


def sample_of(posts: Sequence[Row], subjects: Subjects, ranks: Sequence[int] = ()) -> Sample:
    """These posts, in this order."""
    about = subjects.with_aliases(*([row[name] for row in posts] for name in SUBJECT_COLUMNS))
    return Sample.of([row["text"] for row in posts], ranks, [row.get("lang") or "" for row in posts], about)


def with_stored_answers(
    job: Job, posts: Posts, targets: Mapping[str, Target], teachers: Mapping[str, str]
) -> dict[str, Target]:
    """The targets with a language model's answers: their teacher's, or if it has given none, the latest one's."""
    store, found = StoredAnswers(job.output), dict(targets)
    for name, target in targets.items():
        rows, bias = stored_answers(job, store, name, teachers.get(name))
        if off := [row for row in rows if row["label"] == IRRELEVANT and job.scale.rank_of(IRRELEVANT) is None]:
            keys = frozenset(row["text_key"] for row in off)
            rows = [row for row in rows if row["text_key"] not in keys]
            irrelevant = target.irrelevant + _texts_of(job, posts, off)
            found[name] = target = replace(target, irrelevant=irrelevant, irrelevant_answers=keys)
        note_draws(job, rows)
        if not (by_key := {row["text_key"]: row for row in sorted(rows, key=lambda row: row["random"])}):
            continue
        latest = [by_key[key] for key in list(dict.fromkeys(row["text_key"] for row in rows))[:_LEARNED_ANSWERS]]
        latest = sorted(_with_texts(latest, posts), key=lambda row: row["text_key"])
        ranks = {key: job.scale.verdict_of(row["label"]) or 0 for key, row in sorted(by_key.items())}
        sample = sample_of(latest, posts.subjects, [ranks[row["text_key"]] for row in latest])
        answers = Answers(posts=sample, random=np.array([row["random"] for row in latest], bool), bias=bias)
        standing = Standing(np.array(list(ranks), np.int64), np.array(list(ranks.values()), np.int64))
        refs = job.cache.add_value(answers), job.cache.add_value(standing)
        found[name] = replace(
            target,
            teacher=rows[0]["teacher"],
            answers=refs[0],
            standing=refs[1],
            n_answers=len(latest) + max(len(ranks) - _LEARNED_ANSWERS, 0),
        )
    return found


def stored_answers(job: Job, store: StoredAnswers, name: str, teacher: str | None) -> tuple[list[Row], float]:
    """One teacher's answers with a label, the latest first, and their bias."""
    rows = list(itertools.islice(store.newest(name), MAX_LOADED))
    rows = [on_scale(row, job.scale) if row["label"] else row for row in rows]
    with_labels = [row["teacher"] for row in rows if row["label"] is not None]
    teacher = teacher if teacher in with_labels else next(iter(with_labels), None)
    rows = [row for row in rows if row["teacher"] == teacher and row["label"] is not None]
    # A model may refuse the angriest posts. A draw with many gaps is no longer random, and one with a few is biased.
    drawn, sizes = Counter(row["draw"] for row in rows if row["random"]), Counter[str]()
    for row in rows:
        sizes[row["draw"]] = max(sizes[row["draw"]], row["draw_size"])
    fair = {draw for draw, count in drawn.items() if count >= (1 - _MOST_LOST) * sizes[draw]}
    for row in rows:
        row["random"] &= row["draw"] in fair
        row["weight"] = row["pool_size"] / max(drawn[row["draw"]], 1)
    gaps = sum(max(sizes[draw] - drawn[draw], 0) for draw in fair) / max(sum(sizes[draw] for draw in fair), 1)
    return rows, math.hypot(_LLM_BIAS, gaps)


def _given(job: Job, targets: Posts, scale: Scale, stored: Sequence[Row]) -> tuple[list[Row], bool]:
    """The usable labels of `--labels` with their posts, and whether some name no post."""
    source, config = job.request.labels, job.config
    if isinstance(source, DataFrame):
        labels = _labels_of_frame(source, config.input)
    elif source:
        labels = read_labels(source, config.input)
    else:
        return [], False
    if not labels:
        job.warnings.append("Every label in --labels is blank, so none was used.")
    posts, missing = _find_posts(job, targets, {label.key for label in labels}, stored)
    if len(new := without_repeated(labels, posts, scale, config.input)) < len(labels):
        job.warnings.append(f"{len(labels) - len(new):,} labels are stored already, for earlier posts in those rows.")
    matches, warnings = match_labels(new, _each_once(posts), scale, config.input)
    job.warnings += warnings
    return [
        {name: match.post[name] for name in POST_COLUMNS}
        | {"label": scale.spelling_of(match.rank)}
        | {"random": match.part == RANDOM if match.part else config.labels.random}
        for match in matches
    ], bool(missing)


def _find_posts(job: Job, targets: Posts, keys: set[str], stored: Sequence[Row]) -> tuple[list[Row], set[str]]:
    """The posts that these keys name, tonight's first, and the keys that name none.

    Labelling takes days, so a post that has left the feed is looked for among the stored labels and in earlier runs.
    So is a row number, which may have named another post there.
    """
    runs = map(job.output.run, job.output.published()[-_EARLIER_RUNS:])
    places: list[Callable[[set[str]], Sequence[Row]]] = [
        lambda wanted: _named_posts(targets.frame, wanted),
        lambda _: stored,
        lambda wanted: _named_posts(scores_of(job.spark, runs, POST_COLUMNS), wanted),
    ]
    found, missing, numbers = list[Row](), set(keys), dict[str, set[str]]()
    for place in (place for place in places if missing or numbers):
        posts = [
            post
            for post in place(missing | numbers.keys())
            if any(key in missing or post["collection"] in numbers.get(key, ()) for key in keys_of(post))
        ]
        for post in filter(is_numbered, posts):
            for key in missing.intersection(keys_of(post | {"post_key": None})):
                numbers.setdefault(key, set()).add(post["collection"])
        found, missing = found + posts, missing.difference(*map(keys_of, posts))
    return found, missing


def _each_once(posts: Sequence[Row]) -> list[Row]:
    """The first of the rows that are one post under one id, or under the ids that a row number has had."""
    names = [
        (post["collection"], post["text_key"], post["source_id"] if is_numbered(post) else post["id"]) for post in posts
    ]
    return list(dict(zip(reversed(names), reversed(posts), strict=True)).values())


def _of_first_release(job: Job, targets: Posts, labelled: Collection[str]) -> list[Row]:
    """That release stored no labels, but its scores show those that a model was given."""
    found = []
    for name, run in last_holders(job.output, job.run.id, targets.ingested.collections.keys() - labelled).items():
        settings = run.manifest.config["labels"]
        if run.manifest.models[name].method_version > 1 or settings["from_targets"]:
            continue
        if any(row["n_given_labels"] for row in run.rows("summary") if row["collection"] == name):
            own = scores_of(job.spark, [run], [*POST_COLUMNS, "scored_by", "label_rank"])
            own = own.where((F.col("collection") == name) & (F.col("scored_by") == "given")).dropDuplicates(
                ["text_key"]
            )
            scale = list(map(str, run.manifest.scale))
            found += [
                {column: value for column, value in post_of(row).items() if column in POST_COLUMNS}
                | {"label": scale[row.label_rank], "scale": scale, "random": settings["random"]}
                for row in own.collect()
            ]
    return found


def post_of(row: SparkRow) -> Row:
    """Spark gives a time in the driver's own zone, and does not name that."""
    return row.asDict() | {"created_at": row.created_at and row.created_at.astimezone(UTC)}


def _with_texts(labels: list[Row], targets: Posts) -> list[Row]:
    """A label that is stored without its text takes it from the targets, and is left out if they have no copy."""
    if not (wanted := {text_of(row) for row in labels if row["text"] is None}):
        return labels
    key = ["collection", "text_key"]
    keys = F.broadcast(targets.spark.createDataFrame(list(wanted), "collection string, text_key long"))
    copies = targets.frame.join(keys, key, "left_semi").groupBy(key).agg(F.min("text").alias("text"))
    texts = {text_of(row.asDict()): row.text for row in copies.collect()}
    return [row | {"text": text} for row in labels if (text := row["text"] or texts.get(text_of(row)))]


def _from_targets(job: Job, targets: Posts, scale: Scale) -> list[Row]:
    """The labels in the targets' own column. They come with the posts each night, so they are never stored."""
    own, limit = targets.frame.where(F.col("label").isNotNull()), job.config.sampling.collection_posts
    sizes = dict(map(tuple, own.groupBy("collection").count().collect()))
    if large := sorted(name for name, size in sizes.items() if size > limit):
        job.warnings.append(f"Only about {limit:,} labels (sampling.collection_posts) are used of {some(large)}.")
    first = first_posts_of(own, sizes, limit, job.config.seed)
    rows = first.select(*POST_COLUMNS, "label").limit(MAX_LABELS + 1).collect()
    require_few(len(rows))
    if unusable := sum(scale.verdict_of(row.label) is None for row in rows):
        job.warnings.append(f"{unusable:,} target labels are not on the scale {list(scale.values)}, and were not used.")
    return [post_of(row) | {"random": job.config.labels.random} for row in rows]


def _labels_of_frame(frame: DataFrame, settings: InputSettings) -> list[Label]:
    columns = choose(frame.columns, Columns(subject="subject")) | choose(frame.columns, label_columns(settings))
    if not {"id", "label"} <= columns.keys():
        raise InputError(f"The labels need the columns `id` and `label`, and have {frame.columns}. Rename them.")
    wanted = ["collection", "id", "subject", "label", *["text"] * (columns.get("text", "").lower() == "text")]
    fields = [field for field in wanted if field in columns]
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

    ids = F.array(
        F.col("id"),
        F.regexp_replace("id", ID_ENDINGS, ""),
        F.coalesce("former_id", "id"),
        F.coalesce("post_key", "id"),
        F.concat_ws("~", "id", "post_key"),
    )
    return F.flatten(F.transform(F.array_distinct(ids), keys))


def _named_posts(posts: DataFrame, wanted: set[str]) -> list[Row]:
    keys = posts.sparkSession.createDataFrame([(key,) for key in wanted], "key string")
    keyed = posts.select(*POST_COLUMNS, F.explode(_post_keys()).alias("key"))
    rows = keyed.join(F.broadcast(keys), "key", "left_semi").drop("key").distinct().limit(5 * MAX_LABELS + 1).collect()
    if len(rows) > 5 * MAX_LABELS:
        raise InputError("The ids in --labels each fit posts of many collections. Add a `collection` column.")
    return sorted(map(post_of, rows), key=str)


def _settled(rows: list[tuple[int, str, str, int, bool]], n_classes: int) -> Answers:
    keys, texts, subjects, ranks, random = zip(*sorted(rows), strict=True)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    votes = np.zeros((len(firsts), n_classes))
    np.add.at(votes, (which, list(ranks)), 1)
    about = [subjects[first] for first in firsts]
    posts = Sample.of([texts[first] for first in firsts], settle_votes(votes), subjects=about)
    return Answers(posts=posts, random=np.bincount(which, random) > 0)
