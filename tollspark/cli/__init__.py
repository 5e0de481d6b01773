"""The command line: finds each command, and turns failures into messages and exit codes."""

import importlib
import sys
from collections.abc import Sequence

import click

from tollspark.core import __version__
from tollspark.core.errors import EXIT_USAGE, InputError, mendable_cause
from tollspark.session import require_whole_arguments

_MODULES = {
    "jobs": "demo run score ingest evaluate",
    "setup": "init doctor pack",
    "collect": "collect",
    "labels": "sample labels",
    "results": "report explain export alerts",
    "folders": "runs purge",
}
COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands.split()}


class _Commands(click.Group):
    """Imports a command only when it is asked for, so that those without Spark start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}"), f"{cmd_name}_command")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def tollspark() -> None:
    """Score sentiment in unlabelled collections, by learning from labelled ones."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, by default the one in `sys.argv`, and exit with its code. Bad input exits with 2."""
    try:
        require_whole_arguments(sys.argv[1:] if arguments is None else arguments)
        tollspark(arguments, prog_name="tollspark", windows_expand_args=False)
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(EXIT_USAGE)
    except Exception as error:
        if (cause := mendable_cause(error)) is None:
            raise
        click.echo(f"Error: {cause}", err=True)
        sys.exit(1)


def job(arguments: Sequence[str] | None = None) -> None:
    """Like `main`, but it returns on success. Databricks takes any SystemExit for a failure, even with code 0."""
    try:
        main(arguments)
    except SystemExit as end:
        if end.code:
            raise
