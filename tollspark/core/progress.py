"""Progress and timings per stage."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console

log = logging.getLogger("tollspark")


class Progress:
    """Logs a line as each stage ends. On a terminal, a spinner also shows the one that is running."""

    def __init__(self, console: Console | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._console = console if console is not None and console.is_terminal else None

    @contextmanager
    def stage(self, name: str, doing: str) -> Iterator[None]:
        """Time a block, and add its seconds to the stage `name`. `doing` describes it to the user."""
        start = time.monotonic()
        with self._console.status(doing) if self._console else nullcontext():
            yield
        elapsed = time.monotonic() - start
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        log.info("%-9s %6.1f s  %s", name, elapsed, doing)
