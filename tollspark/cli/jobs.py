"""The commands that read posts with Spark: `run`, `score`, `demo`, `ingest` and `evaluate`."""

import atexit
import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from tollspark.cli.options import (
    Repeated,
    config_options,
    inputs_of,
    run_option,
    targets_of,
    with_accurate,
    with_config,
    with_targets,
)
from tollspark.core.errors import InputError, printable
from tollspark.fs.files import file_system, is_local
from tollspark.session import borrowed, has_sql_settings, java_version, needs_java, spark_session
from tollspark.spark.executor import freeze_imports
from tollspark.spark.request import Request

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tollspark.config import Config
    from tollspark.inputs.settings import InputSettings
    from tollspark.spark.request import Request

SAMPLE = Path(__file__).parent.parent / "sample"

if TYPE_CHECKING:
    from tollspark.pipeline.measures import Evaluation, Row

_SHOWN_COLLECTIONS = 25


@functools.cache
def _load_code() -> None:
    """After an install this also compiles the kernels, which every local worker would otherwise do for itself."""
    import tollspark.pipeline.run  # noqa: F401
    from tollspark.text.features import text_keys, vectorize
    from tollspark.text.tokens import post_keys

    text_keys([""])
    if post_keys.stats.cache_misses:  # type: ignore[attr-defined]
        # Ingest leaves a core idle. A thread would hold up the driver's calls to the JVM.
        command, silent = [sys.executable, "-m", "tollspark.training.warm_up"], subprocess.DEVNULL
        atexit.register(subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent).kill)
    else:
        vectorize([""])  # Loads the lexicon and its kernels, which the summary would wait for.
    freeze_imports()


def _started(n_bytes: int | None) -> "SparkSession":
    """The session, sized for its input. The pipeline's code is loaded while the JVM starts."""
    if needs_java():
        java_version()  # A refusal should not wait for the compiler.
    import pyspark.sql  # noqa: F401  # Two threads importing it at once can deadlock.

    with ThreadPoolExecutor(1) as background:
        loading = background.submit(_load_code)
        spark = spark_session(n_bytes)
        loading.result()
    return spark


def _start_if_remote(output: str | None) -> None:
    """Even a look at such a folder takes the JVM, which would then start with nothing to overlap it."""
    if output and not is_local(output):
        _started(None)


def start_spark(request: Request) -> "SparkSession":
    """The job's session."""
    spark = _started(request.n_bytes)
    for folder in (request.output, request.cache_folder):
        files = file_system(folder)
        files.uri(files.absolute(folder))  # Refuses one that the JVM cannot spell, before any work.
    return with_sql_settings(spark)


def with_sql_settings(spark: "SparkSession") -> "SparkSession":
    """The session itself, or a borrowed one until the command ends, where a platform has started it its own way."""
    return spark if has_sql_settings(spark) else click.get_current_context().with_resource(borrowed(spark))


class _Announced(click.Command):
    """Whatever makes it fail is sent as an alert, be it only a missing file or a bad setting."""

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params.get("dry_run") or not os.environ.get("TOLLSPARK_ALERT_URLS"):
            return super().invoke(ctx)
        from tollspark.pipeline.notify import announcing_failure

        with announcing_failure(ctx.params["output"]):
            return super().invoke(ctx)


@click.command("run", cls=_Announced)
@click.option(
    "--sources", multiple=True, metavar="[NAME=]PATH", help="Labelled posts; without any, the starter set. Repeats."
)
@click.option("--source-collections", multiple=True, metavar="GLOB", help="Learn only from these. Repeats.")
@click.option(
    "--labels", multiple=True, metavar="PATH", help="Labels for some target posts; the output keeps them. Repeats."
)
@click.option("--refit", is_flag=True, help="Adapt new models even where the last ones would be kept.")
@click.option(
    "--dry-run", is_flag=True, help="Show how each file is read and what a language model would be asked, and stop."
)
@with_accurate
@with_targets
@with_config
def run_command(
    config: "Config", sources: Repeated, targets: Repeated, labels: Repeated, dry_run: bool, **options: Any
) -> None:
    """Learn from labelled sources, or from the bundled starter set, and score every post of the targets."""
    from tollspark.cli.terminal import print_results_and_exit, start_progress
    from tollspark.spark.request import Request

    _start_if_remote(options["output"])
    labels = (*config.run.labels, *labels)
    request = Request(
        config=config,
        sources=inputs_of("sources", sources, config.sources) if sources or config.sources else [],
        targets=targets_of(targets, config.targets, options["output"]),
        labels=inputs_of("labels", labels) if labels else [],
        **options,
    )
    request.check_folders()
    request.check_sources()
    if dry_run:
        _show_inputs(request)
        return
    request.check_llm()
    spark = start_spark(request)
    from tollspark.pipeline.run import run_job

    print_results_and_exit(run_job(spark, request, start_progress()))


def _show_inputs(request: "Request") -> None:
    from tollspark.core.scale import Scale, starter_scale
    from tollspark.inputs.stats import describe
    from tollspark.session import spark_session
    from tollspark.spark.asking import estimate
    from tollspark.spark.roles import read_sources, read_targets
    from tollspark.store.cache import scratch_cache
    from tollspark.store.output import Output

    with scratch_cache(request.output) as cache:
        targets, failed = read_targets(spark_session(), cache, request)
        click.echo(f"TARGETS\n{describe(targets.ingested)}")
        for cause in dict.fromkeys(failed.values()):
            click.echo(f"Unusable: {cause}")
        sources = read_sources(spark_session(), cache, request, targets) if request.has_sources else None
        click.echo(f"\nSOURCES\n{describe(sources.ingested) if sources else 'None: the starter set would be used.'}")
        if (config := request.config).llm.name:
            scale = Scale(tuple(sources.ingested.scale or ())) if sources else starter_scale(config.input.scale)
            usage = estimate(targets, Output(request.output), config, scale)
            click.echo(
                f"\nLANGUAGE MODEL\n{usage.posts:,} posts would go to {printable(usage.asked)}, in about "
                f"{usage.calls:,} calls with {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out."
            )


@click.command("score", cls=_Announced)
@run_option
@with_targets
@config_options
def score_command(
    config_path: str | None, overrides: Repeated, run_path: str, targets: Repeated, **options: Any
) -> None:
    """Score posts with a run's saved models, without training.

    Without --config, the run's own settings for reading and writing apply.
    """
    from tollspark.cli.terminal import print_results_and_exit, start_progress
    from tollspark.config import load_config
    from tollspark.spark.request import Request
    from tollspark.store.output import Output, find_run
    from tollspark.store.run import RunFolder

    _start_if_remote(options["output"])
    saved = find_run(run_path)
    config = load_config(config_path, overrides, saved.manifest.lasting_settings())
    request = Request(config, targets=targets_of(targets, config.targets, options["output"]), **options)
    request.check_folders()
    spark = start_spark(request)
    from tollspark.pipeline.run import score_job

    history = None if RunFolder(run_path).is_whole() else Output(run_path)
    print_results_and_exit(score_job(spark, request, saved, history, start_progress()))


@click.command("demo")
@click.option("--output", default="out", show_default=True, metavar="DIR", help="The folder for runs.")
def demo_command(output: str) -> None:
    """Run the job on a small bundled sample of model-written, model-labelled posts."""
    arguments = ["--sources", str(SAMPLE / "sources.csv"), "--targets", str(SAMPLE / "targets.csv"), "--output", output]
    click.echo(f"tollspark run {' '.join(arguments)}", err=True)
    run_command.main(arguments, standalone_mode=False)


@click.command("ingest")
@click.argument("paths", metavar="[NAME=]PATH...", nargs=-1, required=True)
@click.option("--output", required=True, metavar="DIR", help="A new folder, or one that an earlier ingest wrote.")
@click.option("--since", metavar="TIME", help="Leave out posts written before this date or time.")
@click.option("--until", metavar="TIME", help="Leave out posts written at or after this date or time.")
@with_config
def ingest_command(config: "Config", paths: tuple[str, ...], output: str, since: str | None, until: str | None) -> None:
    """Read files into DIR/posts and DIR/rejects, without training.

    Labels are optional. DIR can be given to `run` as sources or as targets.
    """
    from tollspark.inputs.paths import resolve
    from tollspark.inputs.planning import require_subject_column
    from tollspark.inputs.settings import InputSpec
    from tollspark.inputs.stats import describe
    from tollspark.pipeline.ingest import Destination
    from tollspark.session import spark_session

    settings = _within(config.input, since, until)
    inputs = resolve([InputSpec.parse(path) for path in paths])
    with Destination(output, inputs) as destination:
        from tollspark.pipeline.ingest import ingest
        from tollspark.store.purges import Purged

        spark = with_sql_settings(spark_session())
        ingested = ingest(spark, inputs, "targets", settings, destination.workplace, Purged.of(output))
        require_subject_column(ingested.files, settings)
        destination.publish(ingested, settings)
    click.echo(describe(ingested, each_file=len(ingested.files) <= 20))


def _within(settings: "InputSettings", since: str | None, until: str | None) -> "InputSettings":
    from pydantic import ValidationError

    bounds = {name: time for name, time in (("since", since), ("until", until)) if time is not None}
    try:
        return settings.model_validate(dict(settings) | bounds)
    except ValidationError as error:
        raise InputError(f"Bad --since or --until: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


@click.command("evaluate")
@click.option("--sources", multiple=True, metavar="[NAME=]PATH", help="Labelled posts, to hold out in turn. Repeats.")
@click.option("--source-collections", multiple=True, metavar="GLOB", help="Use only these. Repeats.")
@click.option("--hold-out", multiple=True, metavar="GLOB", help="Collections to hold out as one group. Repeats.")
@click.option("--folds", type=click.IntRange(2), metavar="N", help="Hold out N random groups of collections.")
@click.option("--run", "run_path", metavar="DIR", help="An output folder or one run, to test against --labels.")
@click.option("--labels", multiple=True, metavar="PATH", help="True labels for posts of --run. Repeats.")
@click.option("--output", metavar="DIR", help="Also write the results there, as Parquet.")
@with_accurate
@config_options
def evaluate_command(
    config_path: str | None,
    overrides: Repeated,
    sources: Repeated,
    source_collections: Repeated,
    hold_out: Repeated,
    folds: int | None,
    run_path: str | None,
    labels: Repeated,
    output: str | None,
) -> None:
    """Measure accuracy, shares and trust, beside VADER, the pooled model and in-domain training.

    Give --sources to hold out each collection in turn (in 5 folds, if there are more than 10), or --run and
    --labels to test a finished run.
    """
    from tollspark.config import load_config
    from tollspark.spark.request import Request

    for_sources = sources or source_collections or hold_out or folds or config_path or overrides
    if (run_path or labels) and (for_sources or not (run_path and labels)):
        raise InputError("Give --run together with --labels, and no other option but --output; or give --sources.")
    if hold_out and folds:
        raise InputError("--hold-out and --folds both choose the groups. Give one of them.")
    config = load_config(config_path, overrides)
    inputs = inputs_of("labels", labels) if run_path else inputs_of("sources", sources, config.sources)
    request = Request(config, output or "", [], sources=inputs, source_collections=source_collections)
    if output:
        request.check_folders()
    if run_path:
        from tollspark.pipeline.measures import evaluate_run
        from tollspark.store.output import find_run

        evaluation = evaluate_run(find_run(run_path), inputs)
    else:
        from tollspark.cli.jobs import with_sql_settings
        from tollspark.cli.terminal import start_progress
        from tollspark.session import spark_session

        spark = with_sql_settings(spark_session())
        from tollspark.pipeline.evaluate import evaluate_sources

        evaluation = evaluate_sources(spark, request, hold_out, folds, start_progress())
    _show(evaluation)
    if output:
        evaluation.write(output)
        click.echo(f"\nWrote measures.parquet, confusion.parquet and shares.parquet in {output}")


def _show(evaluation: "Evaluation") -> None:
    from tollspark.cli.terminal import print_table
    from tollspark.pipeline.measures import MEASURES, METHODS, OURS

    measures, labels = evaluation.measures(), evaluation.scale.values
    by_method = {method: rows for method in METHODS if (rows := [row for row in measures if row["method"] == method])}
    _show_collections(by_method)
    print_table(
        ["mean", "collections", "accuracy", "macro-F1", "balanced MAE", "share error"],
        ([method, len(rows), *(f"{_mean(rows, name):.3f}" for name in MEASURES)] for method, rows in by_method.items()),
    )
    click.echo()
    matrix = sum(outcome.confusions[OURS] for outcome in evaluation.outcomes.values())
    print_table(
        ["true \\ tollspark", *map(str, labels)],
        ([label, *(f"{count:,}" for count in row)] for label, row in zip(labels, matrix, strict=True)),  # type: ignore
    )
    ours = by_method[OURS]
    gap = fmean(abs(row["expected_accuracy"] - row["accuracy"]) for row in ours)
    click.echo(
        f"\nCalibration error  {_mean(ours, 'calibration_error'):.3f}\n"
        f"90% intervals      hold {_mean(ours, 'interval_coverage'):.0%} of the true shares, and are "
        f"{_mean(ours, 'interval_width'):.3f} wide\n"
        f"Expected accuracy  {_mean(ours, 'expected_accuracy'):.3f}; its mean error on a collection is {gap:.3f}"
    )
    for note in evaluation.notes:
        click.echo(printable(f"Note: {note}"), err=True)


def _show_collections(by_method: "dict[str, list[Row]]") -> None:
    from tollspark.cli.terminal import print_table
    from tollspark.pipeline.measures import OURS

    f1 = {(method, row["collection"]): f"{row['macro_f1']:.3f}" for method, rows in by_method.items() for row in rows}
    largest = sorted(by_method[OURS], key=lambda row: -row["n_posts"])
    print_table(
        ["collection", "posts", "accuracy", "expected", *(f"F1 {method}" for method in by_method)],
        (
            [
                row["collection"],
                f"{row['n_posts']:,}",
                f"{row['accuracy']:.3f}",
                f"{row['expected_accuracy']:.3f}",
                *(f1.get((method, row["collection"])) for method in by_method),
            ]
            for row in largest[:_SHOWN_COLLECTIONS]
        ),
    )
    if len(largest) > _SHOWN_COLLECTIONS:
        click.echo(f"... and {len(largest) - _SHOWN_COLLECTIONS:,} smaller collections, which --output holds.")
    click.echo()


def _mean(rows: "list[Row]", name: str) -> float:
    return fmean(row[name] for row in rows)
