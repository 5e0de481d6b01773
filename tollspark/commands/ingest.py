"""`tollspark ingest`: turn any input into the clean `posts` and `rejects` tables."""

from typing import TYPE_CHECKING

import click

from tollspark.commands.options import with_config
from tollspark.core.errors import InputError

if TYPE_CHECKING:
    from tollspark.config import Config
    from tollspark.inputs.settings import InputSettings


@click.command("ingest")
@click.argument("paths", metavar="[NAME=]PATH...", nargs=-1, required=True)
@click.option("--output", required=True, metavar="DIR", help="A new folder, or one that an earlier ingest wrote.")
@click.option("--since", metavar="TIME", help="Leave out posts written before this date or time.")
@click.option("--until", metavar="TIME", help="Leave out posts written at or after this date or time.")
@with_config
def command(config: "Config", paths: tuple[str, ...], output: str, since: str | None, until: str | None) -> None:
    """Read files into DIR/posts and DIR/rejects, without training.

    Labels are optional. DIR can be given to `run` as sources or as targets.
    """
    from tollspark.inputs.destination import Destination
    from tollspark.inputs.paths import resolve
    from tollspark.inputs.planning import require_subject_column
    from tollspark.inputs.settings import InputSpec
    from tollspark.inputs.summary import describe
    from tollspark.session import spark_session

    settings = _within(config.input, since, until)
    inputs = resolve([InputSpec.parse(path) for path in paths])
    with Destination(output, inputs) as destination:
        from tollspark.stages.ingest.tables import ingest
        from tollspark.store.purges import Purged

        ingested = ingest(spark_session(), inputs, "targets", settings, destination.workplace, purged=Purged.of(output))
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
