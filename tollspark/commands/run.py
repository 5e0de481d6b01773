"""`tollspark run`: the main job."""

from typing import TYPE_CHECKING, Any

import click

from tollspark.commands.options import Repeated, inputs_of, targets_of, with_accurate, with_config, with_targets

if TYPE_CHECKING:
    from tollspark.config import Config
    from tollspark.stages.request import Request


@click.command("run")
@click.option(
    "--sources", multiple=True, metavar="[NAME=]PATH", help="Labelled posts; without any, the starter set. Repeats."
)
@click.option("--source-collections", multiple=True, metavar="GLOB", help="Learn only from these. Repeats.")
@click.option(
    "--labels", multiple=True, metavar="PATH", help="Labels for some target posts; the output keeps them. Repeats."
)
@click.option("--refit", is_flag=True, help="Adapt new models even where the last ones would be kept.")
@click.option("--dry-run", is_flag=True, help="Show how each file is read, and stop.")
@with_accurate
@with_targets
@with_config
def command(
    config: "Config", sources: Repeated, targets: Repeated, labels: Repeated, dry_run: bool, **options: Any
) -> None:
    """Learn from labelled sources, or from the bundled starter set, and score every post of the targets."""
    from tollspark.commands.startup import start_spark
    from tollspark.commands.terminal import print_results_and_exit, start_progress
    from tollspark.stages.request import Request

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
    spark = start_spark(request)
    from tollspark import pipeline

    print_results_and_exit(pipeline.run(spark, request, start_progress()))


def _show_inputs(request: "Request") -> None:
    from tollspark.inputs.summary import describe
    from tollspark.session import spark_session
    from tollspark.stages.ingest.roles import read_sources, read_targets
    from tollspark.store.cache import scratch_cache

    with scratch_cache(request.output) as cache:
        targets, failed = read_targets(spark_session(), cache, request)
        click.echo(f"TARGETS\n{describe(targets.ingested)}")
        for cause in dict.fromkeys(failed.values()):
            click.echo(f"Unusable: {cause}")
        sources = read_sources(spark_session(), cache, request, targets) if request.has_sources else None
        click.echo(f"\nSOURCES\n{describe(sources.ingested) if sources else 'None: the starter set would be used.'}")
