"""What each target will be trained on."""

from collections.abc import Mapping
from dataclasses import dataclass

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale, starter_scale
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.stages.sample.draw import draw_samples
from tollspark.stages.sample.overlap import Overlap, find_overlap
from tollspark.stages.sample.score_tables import match_tables
from tollspark.stages.sample.user_labels import gather_labels
from tollspark.training.problems import Sources
from tollspark.training.targets import Target


@dataclass(frozen=True)
class Plan:
    """The samples that training reads, on the sources' scale."""

    scale: Scale
    sources: Sources
    targets: Mapping[str, Target]
    labelled_posts_absent: bool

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
    user_labels = gather_labels(cache, job.request, targets, scale)
    job.warnings += user_labels.warnings
    tables = match_tables(job, targets)

    planned = {}
    for name, sample in target_samples.sampled().items():
        if name in job.failed:
            continue
        if (remaining := overlap.sources_for(name, shared, cache)) or sources is None:
            planned[name] = Target(
                sample, remaining, user_labels.by_target.get(name), tuple(table[name] for table in tables)
            )
        else:
            job.failed[name] = f"Every source post is also a target post, so nothing is left to train {name} on."
    if not planned:
        raise InputError(f"{next(iter(job.failed.values()))} Give other labelled collections as --sources.")
    return Plan(scale, shared, planned, user_labels.some_posts_absent)
