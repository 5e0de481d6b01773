"""Finding the targets' posts that outside tables score."""

from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.learn.views.external import ScoreTable
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.store.cache import Ref
from tollspark.training.score_tables import MAX_SCORES, read_scores, score_table


def match_tables(job: Job, targets: Posts) -> list[dict[str, Ref[ScoreTable]]]:
    """For each table and target, the posts that it scores."""
    return [_match_table(job, targets, path) for path in job.config.outside.tables]


def _match_table(job: Job, targets: Posts, path: str) -> dict[str, Ref[ScoreTable]]:
    scores = read_scores(path)
    ids = job.spark.createDataFrame([(post_id,) for post_id in {key[1] for key in scores}], "key string")
    keys = F.explode(F.array_distinct(F.array("id", "source_id", "former_id"))).alias("key")
    named = targets.essentials.select("collection", "text", *SUBJECT_COLUMNS, keys).join(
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
    return {name: job.cache.add_value(score_table(path, sorted(own), job.config.seed)) for name, own in found.items()}
