"""The stages, in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from pyspark.sql import SparkSession

from tollspark.core.errors import InputError
from tollspark.core.progress import Progress
from tollspark.pipeline import publish
from tollspark.report.page import write_report
from tollspark.spark import roles
from tollspark.spark.continuity import EarlierTargets
from tollspark.spark.job import Job
from tollspark.spark.plan import sample_collections
from tollspark.spark.posts import Posts
from tollspark.spark.request import Request
from tollspark.spark.results import gather_results, quotes_in, write_tables
from tollspark.spark.score import likely_scorer, write_scores
from tollspark.spark.scorer import WORK
from tollspark.spark.themes import with_saved_themes, with_themes
from tollspark.spark.train import Assignments, assign_models, plan_refits, saved_models
from tollspark.store.manifest import Command
from tollspark.store.output import Output
from tollspark.store.run import RunFolder
from tollspark.training import steps


def run_job(spark: SparkSession, request: Request, progress: Progress) -> RunFolder:
    """Learn from the sources, or without any from the starter set, and score the targets."""
    request.check_sources()
    with _job(spark, request, progress) as job:
        with progress.stage("ingest", "reading the sources and targets"):
            targets = _read_targets(job, None if request.refit else job.previous)
            sources = roles.read_sources(spark, job.cache, request, targets) if request.has_sources else None
        with progress.stage("sample", "a bounded sample of each collection"):
            plan = sample_collections(job, sources, targets)
        refits, models = plan_refits(job, plan), {}
        if (training := refits.training).targets:  # The other targets keep their models.
            steps.profile(training)  # Pivot statistics.
            params = steps.validate(training)  # Held-out sources decide how much to transfer.
            selections = steps.select(training)  # H-similarity, and the greedy top K.
            members = steps.train(training, selections)  # An SCL classifier per pair, on the executors.
            models = steps.adapt(training, members, selections, params)  # TOLL and MSIDA, on the driver.
        assignments = assign_models(job, plan, refits, models)
        with progress.stage("themes", "what each target talks about"):
            assignments = with_themes(job, assignments, targets, plan, refits.holders)
        _score_and_publish(job, assignments, "run", targets, sources)
    return job.run


def score_job(
    spark: SparkSession, request: Request, saved: RunFolder, history: Output | None, progress: Progress
) -> RunFolder:
    """Score the targets with a saved run's models. Its `history` may hold those of targets that it left out."""
    with _job(spark, request, progress) as job:
        with progress.stage("ingest", "reading the targets"):
            targets = _read_targets(job, saved, saved)
        assignments = with_saved_themes(job, saved_models(job, saved, targets, history), targets, saved, history)
        _score_and_publish(job, assignments, "score", targets)
    return job.run


def _score_and_publish(
    job: Job,
    assignments: Assignments,
    command: Command,
    targets: Posts,
    sources: Posts | None = None,
) -> None:
    inputs = {"sources": sources, "targets": targets} if sources else {"targets": targets}
    with job.progress.stage("score", f"{targets.ingested.counts.kept:,} posts"):
        scorer = write_scores(job, targets, assignments)
    with job.progress.stage("summarise", "shares, history and events"):
        results = gather_results(job, targets, assignments, scorer)
        tables = write_tables(job, results, inputs)
        scorer.files.delete(f"{scorer.folder}/{WORK}")
    manifest = publish.describe_run(job, command, assignments, results, inputs, tables)
    with job.progress.stage("report", "a page to forward"):
        write_report(job.run, manifest, quotes_in(tables))
    manifest.timings = job.progress.seconds
    publish.publish(job, manifest)


def _read_targets(job: Job, likely: RunFolder | None, saved: RunFolder | None = None) -> Posts:
    previous, earlier = job.previous.manifest if job.previous else None, EarlierTargets(job, saved)
    if isinstance(job.request.targets, list):
        job.request = replace(job.request, targets=earlier.continued(job.request.targets))
    posts, job.failed = roles.read_targets(
        job.spark, job.cache, job.request, previous, partial(likely_scorer, job, likely), earlier.require_same_columns
    )
    earlier.require_clear_names(posts)
    job.failed |= (reused := earlier.reused_ids(posts))
    if reused and job.failed.keys() >= posts.ingested.collections.keys():
        raise InputError(min(reused.values()))
    job.stale_files = earlier.files_of_failed(posts)
    return posts


@contextmanager
def _job(spark: SparkSession, request: Request, progress: Progress) -> Iterator[Job]:
    request.check_folders()
    output = Output(request.output)
    with output.new_run(request.as_of) as folder:
        job = Job(spark, request, output, folder, progress)
        job.preflight()
        yield job
