"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--config` and `--set`, and hand the command the resulting `config`."""

    @click.option("--config", "config_path", metavar="FILE.toml", help="A configuration file.")
    @click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Override one setting. Repeats.")
    @functools.wraps(command)
    def configured(config_path: str | None, overrides: tuple[str, ...], **arguments: Any) -> None:
        from tollspark.config import load_config

        command(config=load_config(config_path, overrides), **arguments)

    return configured
