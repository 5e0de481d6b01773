"""Putting users' names and labels into messages."""

from collections.abc import Iterable


def printable(text: object) -> str:
    """Escape control characters, since names come from users' files and must not steer a terminal."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in str(text))


def some(items: Iterable[str], most: int = 30) -> str:
    """Join the first `most` items with commas, and say how many more there are."""
    items = list(items)
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
