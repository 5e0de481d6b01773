"""Failures that a user can act on: their exit codes and messages, and their cause in a Spark job's long report."""

import os
import re
import sys
from collections.abc import Iterable

EXIT_USAGE = 2
EXIT_SOME_TARGETS_FAILED = 3
EXIT_HELD_BACK = 4

_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_WRONG_PYTHON = re.compile(
    r"Python in worker has different version.*|Cannot run program .*|No module named .*|"
    r"Error (?:from python worker|while finding module specification).*"
)
_FULL_DISK_ADVICE = (
    "Nothing half-written was published. Free space in the output, the cache and Spark's temporary folder "
    "(SPARK_LOCAL_DIRS), for example with `tollspark runs prune`, and start again."
)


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


def is_full_disk(error: Exception) -> bool:
    """Whether Python or Spark failed for lack of space."""
    return _FULL_DISK.search(str(error)) is not None


def mendable_cause(error: Exception) -> str | None:
    """One message with the cause and the fix, or None if the failure is of no known kind."""
    report = str(error)
    if found := _FULL_DISK.search(report):
        return f"A disk is full: {error if isinstance(error, OSError) else found[0]}. {_FULL_DISK_ADVICE}"
    if isinstance(error, OSError):
        return f"{error}. Nothing half-written was published; mend the storage and start again."
    from_spark = type(error).__module__.partition(".")[0] in ("py4j", "pyspark")
    if from_spark and (causes := _WRONG_PYTHON.findall(report)):
        return (
            f"Spark's Python workers cannot run this job: {causes[-1].strip()[:300].rstrip('.')}. They run "
            f"{os.environ.get('PYSPARK_PYTHON', 'python3')}. Set PYSPARK_PYTHON to a Python of the driver's version "
            f"that has tollspark installed, such as {sys.executable}. For a cluster, `tollspark pack` builds one."
        )
    return None
