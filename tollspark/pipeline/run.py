"""The stages, in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from pyspark.sql import SparkSession

from tollspark.core.errors import InputError
from tollspark.core.progress import Progress
from tollspark.pipeline import publish
from tollspark.pipeline.notify import announce
from tollspark.report.alerts import unknown_in_rules
from tollspark.report.page import write_report
from tollspark.spark import roles
from tollspark.spark.asking import ask
from tollspark.spark.continuity import EarlierTargets
from tollspark.spark.job import Job
from tollspark.spark.posts import Posts
from tollspark.spark.relevance import with_filters
from tollspark.spark.request import Request
from tollspark.spark.results import gather_results, quotes_in, write_tables
from tollspark.spark.score import likely_scorer, write_scores
from tollspark.spark.scorer import WORK
from tollspark.spark.themes import assign_themes, use_saved_themes
from tollspark.spark.train import assign_models, keep_models, let_answers_stand, sample_collections, use_saved_models
from tollspark.store.output import Output
from tollspark.store.run import Command, RunFolder
from tollspark.training import steps


def run_job(spark: SparkSession, request: Request, progress: Progress) -> RunFolder:
    """Learn from the sources, or without any from the starter set, and score the targets."""
    request.check_sources()
    with _job(spark, request, progress) as job:
        with progress.stage("ingest", "reading the sources and targets"):
            targets = _read_targets(job, None if request.refit else job.previous)
            sources = roles.read_sources(spark, job.cache, request, targets) if request.has_sources else None
        with progress.stage("sample", "a bounded sample of each collection"):
            everyone = sample_collections(job, sources, targets)
        everyone = ask(job, targets, everyone)  # A language model's answers, if there is one.
        everyone = with_filters(job, everyone)  # Off-topic posts leave the samples.
        training, models = keep_models(job, everyone), {}
        if training.targets:  # The others keep their models.
            steps.profile(training)  # Pivot statistics.
            params = steps.validate(training)  # Held-out sources decide how much to transfer.
            selections = steps.select(training)  # H-similarity, and the greedy top K.
            members = steps.train(training, selections)  # An SCL classifier per pair, on the executors.
            models = steps.adapt(training, members, selections, params)  # TOLL and MSIDA, on the driver.
        assign_models(job, training, models)
        let_answers_stand(job, everyone.targets)
        with progress.stage("themes", "what each target talks about"):
            assign_themes(job, targets, everyone.targets)
        _score_and_publish(job, "run", targets, sources)
    return job.run


def score_job(
    spark: SparkSession, request: Request, saved: RunFolder, history: Output | None, progress: Progress
) -> RunFolder:
    """Score the targets with a saved run's models. Its `history` may hold those of targets that it left out."""
    with _job(spark, request, progress) as job:
        with progress.stage("ingest", "reading the targets"):
            targets = _read_targets(job, saved, saved)
        use_saved_models(job, saved, targets, history)
        use_saved_themes(job, targets, saved)
        _score_and_publish(job, "score", targets)
    return job.run


def _score_and_publish(job: Job, command: Command, targets: Posts, sources: Posts | None = None) -> None:
    inputs = {"sources": sources, "targets": targets} if sources else {"targets": targets}
    with job.progress.stage("score", f"{targets.ingested.counts.kept:,} posts"):
        scorer = write_scores(job, targets)
    with job.progress.stage("summarise", "shares, history and events"):
        tables = write_tables(job, gather_results(job, targets, scorer), inputs)
        scorer.files.delete(f"{scorer.folder}/{WORK}")
    job.warnings += unknown_in_rules(job.config.alerts, tables)
    manifest = publish.describe_run(job, command, inputs, tables)
    with job.progress.stage("report", "a page to forward"):
        write_report(job.run, manifest, quotes_in(tables))
    manifest.timings = job.progress.seconds
    publish.publish(job, manifest)
    announce(job.run, job.config.alerts, job.output.folder)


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
