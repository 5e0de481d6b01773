"""Choosing collections by name."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def alternatives(pattern: str) -> list[str]:
    """Expand every `{a,b}` in a glob, and give the plain globs that it stands for."""
    found = _ALTERNATIVES.search(pattern)
    if found is None:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [expanded for option in found[1].split(",") for expanded in alternatives(before + option + after)]


def matches(name: str, globs: Sequence[str]) -> bool:
    """Say whether a name is one of the globs or fits one, case-sensitively. Without globs, every name does."""
    return not globs or name in globs or any(fnmatchcase(name, one) for glob in globs for one in alternatives(glob))
