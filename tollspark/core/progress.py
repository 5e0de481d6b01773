"""Progress and timings per stage."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress as Bars
from rich.progress import SpinnerColumn, TextColumn

log = logging.getLogger("tollspark")


class Progress:
    """Logs a line as each stage ends. On a terminal, a spinner also shows the one that is running."""

    def __init__(self, console: Console | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._console = console if console is not None and console.is_terminal else None

    @contextmanager
    def stage(self, name: str, doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Time a block, and add its seconds to the stage `name`. `doing` describes it to the user.

        With a `total`, a bar shows the steps that the block reports to the function that it is given.
        """
        start = time.monotonic()
        columns = Bars.get_default_columns() if total else (SpinnerColumn(), TextColumn("{task.description}"))
        bars = Bars(*columns, console=self._console, transient=True)
        with bars if self._console else nullcontext():
            yield functools.partial(bars.advance, bars.add_task(escape(doing), total=total))
        elapsed = time.monotonic() - start
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        log.info("%-9s %6.1f s  %s", name, elapsed, doing)
