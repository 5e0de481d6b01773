"""What a job prints: progress on standard error, and a short table of results on standard output."""

import logging
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tollspark.core.errors import EXIT_HELD_BACK, EXIT_SOME_TARGETS_FAILED, printable
from tollspark.core.progress import Progress

if TYPE_CHECKING:
    from tollspark.store.run import RunFolder

_SHOWN_TARGETS, _SHOWN_REASONS = 25, 5


class _ConsoleHandler(logging.Handler):
    """Prints through the console, so that lines appear above its spinner."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(Text(self.format(record)), soft_wrap=True)


def start_progress() -> Progress:
    """Send tollspark's log to standard error, and return a Progress that shows its spinner there."""
    console, log = Console(stderr=True), logging.getLogger("tollspark")
    handler = _ConsoleHandler(console)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    return Progress(console)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows on standard output, with control characters escaped and None as a dash."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable("-" if cell is None else cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_results_and_exit(run: "RunFolder") -> None:
    """Print a run's results. Exit with 4 if it was held back, or with 3 if a target failed."""
    manifest, summary = run.manifest, run.rows("summary")
    shares = {(row["collection"], row["label_rank"]): f"{row['share']:.0%}" for row in run.rows("shares")}
    print_table(
        ["target", "posts", *map(str, manifest.scale), "expected accuracy", "trust", "model", "warnings"],
        (
            [
                row["collection"],
                f"{row['n_posts']:,}",
                *(shares.get((row["collection"], rank)) for rank in range(len(manifest.scale))),
                row["expected_accuracy"] and f"{row['expected_accuracy']:.0%}",
                row["trust"],
                row["model_status"] if row["status"] == "ok" else row["status"],
                ", ".join(row["warnings"]),
            ]
            for row in summary[:_SHOWN_TARGETS]
        ),
    )
    if len(summary) > _SHOWN_TARGETS:
        print(f"... and {len(summary) - _SHOWN_TARGETS:,} more targets, in summary/.")
    for row in [row for row in summary if row["trust"] == "low"][:_SHOWN_REASONS]:
        advice = (row["trust_advice"] or "").replace("OUTPUT", shlex.quote(run.folder))
        print(printable(f"Low trust in {row['collection']}. {row['trust_reason']} What helps most: {advice}"))
    problems = [f"Warning: {warning}" for warning in manifest.warnings]
    problems += [
        f"Warning: {n:,} {role[:-1]} records were unusable; see rejects/."
        for role, counts in manifest.counts.items()
        if (n := counts.rejected)
    ]
    problems += [f"Failed: {name}: {cause}" for name, cause in manifest.alerts.failed_targets.items()]
    problems += [f"Held back by {gate}" for gate in manifest.alerts.gates_failed]
    for problem in problems:
        print(printable(problem), file=sys.stderr)
    if manifest.alerts.gates_failed:
        print(f"Not published: {run.folder}\nTo accept it: tollspark runs rollback OUTPUT --to {run.id}")
        sys.exit(EXIT_HELD_BACK)
    print(f"Published {run.folder}")
    if manifest.alerts.failed_targets:
        sys.exit(EXIT_SOME_TARGETS_FAILED)
