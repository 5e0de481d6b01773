"""Time, as a thing that can be replaced. The `time` module is the real one."""

from typing import Protocol


class Clock(Protocol):
    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...
