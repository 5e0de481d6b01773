"""`tollspark score`: saved models on new posts."""

from typing import Any

import click

from tollspark.commands.options import Repeated, config_options, run_option, targets_of, with_targets


@click.command("score")
@run_option
@with_targets
@config_options
def command(config_path: str | None, overrides: Repeated, run_path: str, targets: Repeated, **options: Any) -> None:
    """Score posts with a run's saved models, without training.

    Without --config, the run's own settings for reading and writing apply.
    """
    from tollspark.commands.startup import start_spark
    from tollspark.commands.terminal import print_results_and_exit, start_progress
    from tollspark.config import load_config
    from tollspark.stages.request import Request
    from tollspark.store.output import Output, find_run
    from tollspark.store.run import RunFolder

    saved = find_run(run_path)
    config = load_config(config_path, overrides, saved.manifest.lasting_settings())
    request = Request(config, targets=targets_of(targets, config.targets, options["output"]), **options)
    request.check_folders()
    spark = start_spark(request)
    from tollspark import pipeline

    history = None if RunFolder(run_path).is_whole() else Output(run_path)
    print_results_and_exit(pipeline.score(spark, request, saved, history, start_progress()))
