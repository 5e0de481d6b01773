"""What each target will be trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import functions as F

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale, starter_scale
from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.sample import Overlap, draw_samples, find_overlap
from tollspark.spark.user_labels import Gathered, gather_labels
from tollspark.store.cache import Ref
from tollspark.training.outside import MAX_SCORES, read_scores, score_table
from tollspark.training.sample import Sample, ScoreTable, Sources, UserLabels
from tollspark.training.targets import Target


def match_tables(job: Job, targets: Posts) -> list[dict[str, Ref[ScoreTable]]]:
    """For each table and target, the posts that it scores."""
    return [_match_table(job, targets, path) for path in job.config.outside.tables]


def _match_table(job: Job, targets: Posts, path: str) -> dict[str, Ref[ScoreTable]]:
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
    return {name: job.cache.add_value(score_table(path, sorted(own), job.config.seed)) for name, own in found.items()}


@dataclass(frozen=True)
class Plan:
    """The samples that training reads, on the sources' scale."""

    scale: Scale
    sources: Sources
    targets: Mapping[str, Target]
    labels: Gathered

    def left_out(self, name: str) -> int:
        """How many source posts this target holds too."""
        everything, own = (
            sum(one.n_posts for one in group.values()) for group in (self.sources, self.targets[name].sources)
        )
        return everything - own


def sample_collections(job: Job, sources: Posts | None, targets: Posts) -> Plan:
    """Draw the samples, and keep every post that has both roles out of training."""
    cache, method = job.cache, job.config.method()
    target_samples, shared, overlap = draw_samples(cache, targets, method), {}, Overlap({})
    if sources is None:
        scale = starter_scale(job.config.input.scale)
    else:
        scale, drawn = Scale(tuple(sources.ingested.scale or ())), draw_samples(cache, sources, method, targets)
        sources.note_sampling(drawn.also_targets, sum(one.n_conflicts for one in drawn.drawn.values()))
        shared, overlap = drawn.sampled(), find_overlap(cache, sources, drawn, targets, method.seed)
    user_labels = gather_labels(job, targets, scale)
    tables, labels = match_tables(job, targets), _with_known_shares(job, user_labels.by_target, targets, scale)

    planned = {}
    for name, sample in target_samples.sampled().items():
        if name in job.failed:
            continue
        if (remaining := overlap.sources_for(name, shared, cache)) or sources is None:
            planned[name] = Target(sample, remaining, labels.get(name), tuple(table[name] for table in tables))
        else:
            job.failed[name] = f"Every source post is also a target post, so nothing is left to train {name} on."
    if job.failed and not planned:
        raise InputError(f"{next(iter(job.failed.values()))} Give other labelled collections as --sources.")
    return Plan(scale, shared, planned, user_labels)


def _with_known_shares(
    job: Job, labels: Mapping[str, Ref[UserLabels]], targets: Posts, scale: Scale
) -> dict[str, Ref[UserLabels]]:
    found = dict(labels)
    for name, shares in job.config.known_shares.items():
        if len(shares) != len(scale) or not any(abs(sum(shares) / whole - 1) <= 0.025 for whole in (1, 100)):
            raise InputError(
                f"known_shares gives {list(shares)} for {name}. Give a share for each of {list(scale.values)}, in that "
                "order, so that they add up to 1 or to 100."
            )
        if name not in targets.ingested.collections:
            job.warnings.append(f"known_shares names {name}, which is not one of this run's targets.")
            continue
        own = job.cache.load(labels[name]) if name in labels else UserLabels(Sample.of([]), np.zeros(0, bool))
        found[name] = job.cache.add_value(replace(own, shares=np.array(shares) / sum(shares)))
    return found
