"""What a job does for an encoder and outside members before any model is built or used."""

from collections.abc import Iterable, Mapping

from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.execution.shipping import ship
from tollspark.learn.views.external import ScoreTable
from tollspark.model.predictor import specs_of
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.store.cache import Ref, fingerprint
from tollspark.training.combine import Pretrained
from tollspark.training.refit import Assignment
from tollspark.training.saved_models import Models
from tollspark.training.targets import Target
from tollspark.training.views.table import MAX_SCORES, read_scores, score_table


def match_tables(job: Job, targets: Posts) -> list[dict[str, Ref[ScoreTable]]]:
    """For each table and target, the posts that it scores."""
    return [_match_table(job, targets, path) for path in job.config.outside.tables]


def _match_table(job: Job, targets: Posts, path: str) -> dict[str, Ref[ScoreTable]]:
    scores = read_scores(path)
    ids = job.spark.createDataFrame([(post_id,) for post_id in {key[1] for key in scores}], "key string")
    keys = F.explode(F.array_distinct(F.array("id", "source_id"))).alias("key")
    named = targets.frame.select("collection", "text", keys).join(F.broadcast(ids), "key", "left_semi")
    if len(rows := named.limit(5 * MAX_SCORES + 1).collect()) > 5 * MAX_SCORES:
        raise InputError(f"The ids in {path} each fit many posts. Give the ids of a run's `scores/`.")
    found: dict[str, list[tuple[str, float]]] = {name: [] for name in targets.ingested.collections}
    unused = set(scores)
    for row in rows:
        if key := next((key for key in ((row.collection, row.key), ("", row.key)) if key in scores), None):
            found[row.collection].append((row.text, scores[key]))
            unused.discard(key)
    if unused:
        job.warnings.append(
            f"{len(unused):,} of the {len(scores):,} scores in {path} name no post of this run's targets."
        )
    return {name: job.cache.add_value(score_table(path, sorted(own), job.config.seed)) for name, own in found.items()}


def prepare_members(job: Job, targets: Mapping[str, Target], n_classes: int) -> dict[str, dict[str, str]]:
    """Returns what each target's basis gains: a member's content can change while its name stays."""
    if not job.config.has_other_members:
        return {}
    pretrained = Pretrained.of(job.config, n_classes, job.cache)
    for spec in pretrained.specs:
        spec.read(["A model that cannot run is refused now, and not after training."])
    ship(job.spark.sparkContext, [spec.checkpoint for spec in pretrained.specs])
    shared = [spec.checkpoint.digest for spec in pretrained.specs], pretrained.exported
    return {name: {"members_changed": fingerprint(shared, target.tables)} for name, target in targets.items()}


def prepare_saved(job: Job, assignments: Iterable[Assignment]) -> None:
    """Saved models name their pretrained models, and do not hold them."""
    joined = (one for one in assignments if "members_changed" in one.entry.basis)
    joints = (Models(one.read).target(one.entry.model_id).joint for one in joined)
    if checkpoints := {spec.checkpoint for joint in joints if joint for spec in specs_of(joint)}:
        ship(job.spark.sparkContext, checkpoints)
