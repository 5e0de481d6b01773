"""Putting a run's models and scores in its folder."""

from collections.abc import Iterator
from dataclasses import replace

from tollspark.execution.executor import transformed
from tollspark.execution.tables import write_table
from tollspark.stages.ingest.posts import Posts
from tollspark.stages.job import Job
from tollspark.stages.score.early import EarlyScoring
from tollspark.stages.score.ready import ReadyScores, Written
from tollspark.stages.score.scorer import ENCODING, Scorer, count_changed_labels, model_reader, scorer_of
from tollspark.stages.train import Assignments
from tollspark.store.manifest import RUN_VERSION
from tollspark.training.saved_models import copy_models, has_whole_model


def write_scores(job: Job, targets: Posts, assignments: Assignments, early: EarlyScoring | None) -> None:
    """Copies the assigned models into the run, and writes `scores/` with a row for each of their targets' posts."""
    run, assigned = job.run, assignments.targets
    copy_models(((one.entry, one.read) for one in (*assigned.values(), assignments.fallback)), run, job.previous)
    themes = {one: run.model_path(one) for one in assignments.themes.values()}
    scorer = Scorer(
        run.id,
        {name: assignment.entry.model_id for name, assignment in assigned.items()},
        model_reader(job.executor, [(run, assignment.entry) for assignment in assigned.values()], themes),
        assignments.scale,
        targets.ingested.collections,
        targets.kept_columns,
        job.config.output.text,
        targets.subjects if targets.has_subjects else None,
        assignments.themes,
    )
    if assigned:
        own = list(_written_early(scorer, early))
        shortcuts = ReadyScores(scorer, [*own, *_written_before(job, scorer)]), ReadyScores(scorer, own)
        job.executor.transform(scorer.transform, f"{targets.folder}/posts", run.path("scores"), ENCODING, *shortcuts)
        if early:
            early.parts.files.delete(early.parts.folder)
    else:  # A quiet night's table has its columns too.
        write_table(transformed(targets.frame.limit(0), scorer.transform), run.path("scores"))


def _written_early(scorer: Scorer, early: EarlyScoring | None) -> Iterator[Written]:
    if early:
        for parts in early.repaired, early.parts:
            yield Written.of(parts, early.keeping(scorer.kept_columns).scorer)


def _written_before(job: Job, scorer: Scorer) -> Iterator[Written]:
    if (last := job.previous) and last.manifest.format_version == RUN_VERSION:
        theirs = scorer_of(last, scorer.read, {}, last.manifest.config["output"]["text"])
        yield Written.of(
            job.executor.parts(last.path("scores"), ENCODING), replace(theirs, kept_columns=scorer.kept_columns)
        )


def changed_labels(job: Job, targets: Posts, assignments: Assignments) -> dict[str, int]:
    """For replaced models: how many of this run's posts the old one would have labelled differently."""
    old = {
        name: (run, run.manifest.models[name])
        for name, assignment in assignments.targets.items()
        if (run := assignment.replaces) and run.scale == assignments.scale
        if has_whole_model(run, run.manifest.models[name])
    }
    new = {name: (job.run, assignments.targets[name].entry) for name in old}
    old_ids, new_ids = ({name: entry.model_id for name, (_, entry) in side.items()} for side in (old, new))
    if old_ids == new_ids:
        return dict.fromkeys(old, 0)
    read = model_reader(job.executor, [*old.values(), *new.values()])
    return count_changed_labels(targets.essentials, old_ids, new_ids, read, targets.subjects)
