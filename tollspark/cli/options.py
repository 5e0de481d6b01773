"""Options that several commands share."""

import functools
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import click

from tollspark.core.errors import InputError

if TYPE_CHECKING:
    from tollspark.inputs.paths import ResolvedInput
    from tollspark.inputs.settings import InputSpec

Repeated = tuple[str, ...]
"""The values of an option that can be given several times."""

run_option = click.option("--run", "run_path", required=True, metavar="DIR", help="An output folder, or one run in it.")


def config_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--config` and `--set`, as `config_path` and `overrides`."""
    file = click.option("--config", "config_path", metavar="FILE.toml", help="A configuration file.")
    keys = click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Override one setting. Repeats.")
    return file(keys(command))


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--config` and `--set`, and hand the command the resulting `config`."""

    @config_options
    @functools.wraps(command)
    def configured(config_path: str | None, overrides: Repeated, **arguments: Any) -> None:
        from tollspark.config import load_config

        command(config=load_config(config_path, overrides), **arguments)

    return configured


def with_accurate(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--accurate`, which becomes a setting that `--set` can override. So `with_config` goes below."""

    @click.option("--accurate", is_flag=True, help="Tune and use the recommended encoder. Needs the encoder extra.")
    @functools.wraps(command)
    def accurately(accurate: bool, overrides: Repeated, **arguments: Any) -> None:
        from tollspark.core.settings import RECOMMENDED_MODEL

        command(overrides=(f"encoder.model={RECOMMENDED_MODEL}",) * accurate + overrides, **arguments)

    return accurately


def with_targets(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `run` and `score` share. Those for times become settings, so `with_config` goes below."""

    @click.option("--targets", multiple=True, metavar="[NAME=]PATH", help="Posts to score. Repeats.")
    @click.option("--target-collections", multiple=True, metavar="GLOB", help="Score only these collections. Repeats.")
    @click.option("--output", required=True, metavar="DIR", help="The folder for runs.")
    @click.option("--since", metavar="TIME", help="Leave out target posts written before this date or time.")
    @click.option("--until", metavar="TIME", help="Leave out target posts written at or after this date or time.")
    @click.option("--as-of", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="Backfill: run as on this day.")
    @functools.wraps(command)
    def targeted(since: str | None, until: str | None, as_of: datetime | None, **arguments: Any) -> None:
        times = [f"input.{name}={time}" for name, time in (("since", since), ("until", until)) if time]
        arguments["overrides"] = (*arguments["overrides"], *times)
        command(as_of=as_of and as_of.date(), **arguments)

    return targeted


def inputs_of(role: str, arguments: Sequence[str], configured: "Sequence[InputSpec]" = ()) -> "list[ResolvedInput]":
    """Find the files of a role, from the configuration and the command line. Having none raises InputError."""
    from tollspark.inputs.paths import resolve
    from tollspark.inputs.settings import InputSpec

    if not arguments and not configured:
        unread = " tollspark.toml is read only if --config names it." * os.path.exists("tollspark.toml")
        raise InputError(f"There are no {role}. Give --{role} PATH, or [[{role}]] in a --config file.{unread}")
    return resolve([*configured, *map(InputSpec.parse, arguments)])


def targets_of(arguments: Sequence[str], configured: "Sequence[InputSpec]", output: str) -> "list[ResolvedInput]":
    """Find the targets' files. Once `output` has a run, a missing target fails alone; before, it is an error."""
    from tollspark.inputs.paths import ResolvedInput, resolve
    from tollspark.inputs.settings import InputSpec
    from tollspark.store.output import Output

    try:
        return inputs_of("targets", arguments, configured)
    except InputError:
        specs, found = [*configured, *map(InputSpec.parse, arguments)], []
        for spec in specs:
            try:
                found += resolve([spec])
            except InputError:
                found.append(ResolvedInput(spec, [], PurePosixPath(spec.path).name.partition(".")[0]))
        if not any(one.files for one in found) or Output(output).latest() is None:
            raise
        return found
