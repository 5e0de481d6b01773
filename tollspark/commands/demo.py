"""`tollspark demo`: the main job on the bundled sample."""

from pathlib import Path

import click

from tollspark.commands import run

SAMPLE = Path(__file__).parent.parent / "sample"


@click.command("demo")
@click.option("--output", default="out", show_default=True, metavar="DIR", help="The folder for runs.")
def command(output: str) -> None:
    """Run the job on a small bundled sample of model-written, model-labelled posts."""
    arguments = ["--sources", str(SAMPLE / "sources.csv"), "--targets", str(SAMPLE / "targets.csv"), "--output", output]
    click.echo(f"tollspark run {' '.join(arguments)}", err=True)
    run.command.main(arguments, standalone_mode=False)
