"""Time, as a thing that can be replaced. The `time` module is the real one."""

from typing import Protocol


class Clock(Protocol):
    """The part of the `time` module that collecting uses."""

    def time(self) -> float:
        """Return the seconds since 1970."""

    def sleep(self, seconds: float, /) -> None:
        """Return once this many seconds have passed."""
