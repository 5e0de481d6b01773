"""`tollspark evaluate`: how well it does on the user's own labels."""

from statistics import fmean
from typing import TYPE_CHECKING

import click

from tollspark.cli.options import Repeated, config_options, inputs_of, with_accurate
from tollspark.core.errors import InputError, printable

if TYPE_CHECKING:
    from tollspark.pipeline.measures import Evaluation, Row

_SHOWN_COLLECTIONS = 25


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
