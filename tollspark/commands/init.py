"""`tollspark init`: a starting configuration for the user's files."""

import os
import shlex

import click

from tollspark.commands.options import inputs_of
from tollspark.core.errors import InputError


@click.command("init")
@click.option("--sources", multiple=True, required=True, metavar="[NAME=]PATH", help="Labelled posts. Repeats.")
@click.option("--targets", multiple=True, metavar="[NAME=]PATH", help="Posts to score. Repeats.")
@click.option("--output", default="tollspark.toml", show_default=True, metavar="FILE.toml", help="A new, local file.")
def command(sources: tuple[str, ...], targets: tuple[str, ...], output: str) -> None:
    """Look at your files, and write a commented configuration to start from."""
    from tollspark.scaffold.writing import CHECK, starting_config

    if os.path.lexists(output):
        raise InputError(f"{output} exists, and init never replaces a file. Choose another --output.")
    text = starting_config(inputs_of("sources", sources), inputs_of("targets", targets) if targets else [])
    content = text.encode("utf-8", "replace")
    try:
        with open(output, "xb") as stream:
            stream.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    click.echo(f"Wrote {output}")
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(CHECK):
            click.echo(f"Check line {number}:{line.removeprefix(CHECK)}")
    click.echo(f"Next: tollspark run --config {shlex.quote(output)}{'' if targets else ' --targets PATH'} --output out")
