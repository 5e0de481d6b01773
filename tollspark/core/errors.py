"""Failures that a user can act on: their exit codes, and how users' names are put into messages."""

from collections.abc import Iterable

EXIT_USAGE = 2
EXIT_SOME_TARGETS_FAILED = 3
EXIT_HELD_BACK = 4


class InputError(ValueError):
    """Bad usage, configuration or input. The message names the file, the cause and the fix."""


def require_readable(version: object, supported: int, what: str) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{what} has no valid format version, so it is damaged or was not written by tollspark.")
    if version > supported:
        raise InputError(
            f"{what} has format version {version}, but this tollspark reads up to {supported}. Upgrade tollspark."
        )


def printable(text: object) -> str:
    """Escape control characters, since names come from users' files and must not steer a terminal."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in str(text))


def some(items: Iterable[str], most: int = 30) -> str:
    """Join the first `most` items with commas, and say how many more there are."""
    items = list(items)
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
