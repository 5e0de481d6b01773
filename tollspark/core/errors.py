"""Failures that a user can act on, and their exit codes."""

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
