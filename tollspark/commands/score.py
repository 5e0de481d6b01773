"""`tollspark score`: saved models on new posts."""

from datetime import date

import click

from tollspark.commands.options import config_options, targets_of, with_targets


@click.command("score")
@click.option("--run", "run_path", required=True, metavar="DIR", help="An output folder, or one run in it.")
@with_targets
@config_options
def command(
    config_path: str | None,
    overrides: tuple[str, ...],
    run_path: str,
    targets: tuple[str, ...],
    target_collections: tuple[str, ...],
    output: str,
    as_of: date | None,
) -> None:
    """Score posts with a run's saved models, without training.

    Without --config, the run's own settings for reading and writing apply.
    """
    from tollspark.commands.startup import start_spark
    from tollspark.commands.terminal import finish, start_progress
    from tollspark.config import load_config
    from tollspark.stages.request import Request
    from tollspark.store.output import Output, find_run
    from tollspark.store.run import RunFolder

    saved = find_run(run_path)
    config = load_config(config_path, overrides, saved.manifest.lasting_settings())
    inputs = targets_of(targets, config.targets, output)
    request = Request(config, output, inputs, target_collections=target_collections, as_of=as_of)
    request.check_folders()
    spark = start_spark(request)
    from tollspark import pipeline

    history = None if RunFolder(run_path).is_whole() else Output(run_path)
    finish(pipeline.score(spark, request, saved, history, start_progress()))
