"""The commands that show a run's results: `report`, `export` and `explain`."""

import dataclasses
import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import click

from tollspark.cli.options import Repeated, run_option
from tollspark.core.errors import InputError, printable

if TYPE_CHECKING:
    from tollspark.analysis.explain import Explanation

_BAR_WIDTH = 24
_STATUS_NOTES = {
    "no_known_words": "The model knows none of these words, so the score is its starting point.",
    "unsupported_language": "The sources lack this post's language, so the score means little. It is in no share.",
    "off_topic": "The post is taken not to be about its target. It is in no share.",
}


_DAY = click.DateTime(["%Y-%m-%d"])


def _as_day(_context: click.Context, _option: click.Parameter, moment: datetime | None) -> date | None:
    return moment and moment.date()


@click.command("report")
@run_option
@click.option("--output", default="report.html", show_default=True, metavar="FILE", help="A local file.")
@click.option("--no-texts", is_flag=True, help="Quote no posts and name no files, as for a copy that leaves the team.")
def report_command(run_path: str, output: str, no_texts: bool) -> None:
    """Write a run's report, one HTML file that needs no network."""
    from tollspark.report.export import new_file
    from tollspark.report.page import render_report
    from tollspark.store.output import find_run

    run = find_run(run_path)
    with new_file(output) as stream:
        stream.write(render_report(run, run.manifest, shareable=no_texts))
    click.echo(f"Wrote {output}")


@click.command("export")
@run_option
@click.option("--output", required=True, metavar="FILE", help="A local .csv or .xlsx file.")
@click.option("--table", default="scores", show_default=True, metavar="NAME", help="Such as shares, trends or summary.")
@click.option("--collection", "collections", multiple=True, metavar="NAME", help="Only this target. Repeats.")
@click.option("--label", "labels", multiple=True, metavar="LABEL", help="Only posts with this label. Repeats.")
@click.option("--theme", "themes", multiple=True, metavar="NAME", help="Only posts about this theme. Repeats.")
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Only labels at least so sure, from 0 to 1.")
@click.option("--since", type=_DAY, callback=_as_day, metavar="DAY", help="Only posts of this day or later.")
@click.option("--until", type=_DAY, callback=_as_day, metavar="DAY", help="Only posts of this day or earlier.")
@click.option("--min-reach", type=click.IntRange(0), help="Only posts with at least this reach.")
@click.option("--new", is_flag=True, help="Only posts that the run before did not have.")
@click.option("--clashing", is_flag=True, help="Only posts whose text says the opposite of their rating.")
def export_command(run_path: str, output: str, table: str, collections: Repeated, **wishes: Any) -> None:
    """Write one of a run's tables as CSV or xlsx.

    With any of the options from --label on, it writes a list of posts to act on, the most urgent first.
    """
    from tollspark.report.export import export
    from tollspark.report.selection import Wanted
    from tollspark.store.output import find_run

    count = export(find_run(run_path), table.rstrip("/"), output, collections, Wanted(**wishes))
    click.echo(f"Wrote {count:,} rows to {output}")


@click.group("alerts")
def alerts_command() -> None:
    """Check the alerts that go to the URLs in TOLLSPARK_ALERT_URLS."""


@alerts_command.command("test")
def send_trial() -> None:
    """Send a trial message to each URL."""
    from tollspark.pipeline.notify import URLS_VARIABLE, channels, deliver

    if not (urls := channels()):
        raise InputError(f"{URLS_VARIABLE} is not set. Put one or more Apprise URLs in it, separated by spaces.")
    problems = {name: deliver(url, ["This is a trial. Alerts will reach you here."]) for name, url in urls.items()}
    for name, problem in problems.items():
        click.echo(f"{name}: {f'FAILED: {problem}.' if problem else 'sent.'}")
    if any(problems.values()):
        raise SystemExit(1)


@click.command("explain")
@run_option
@click.option("--id", "post_id", metavar="ID", help="A post of the run.")
@click.option("--text", metavar="TEXT", help="Any text, in place of --id.")
@click.option("--subject", metavar="NAME", help="What the label is about, such as one of the brands in the post.")
@click.option("--collection", metavar="NAME", help="The target that holds the post, or whose model reads the text.")
@click.option("--words-only/--no-words-only", default=False, help="Read --text without an encoder or outside models.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with unrounded numbers.")
def explain_command(
    run_path: str,
    post_id: str | None,
    text: str | None,
    subject: str | None,
    collection: str | None,
    words_only: bool,
    as_json: bool,
) -> None:
    """Show a post's label, and what each word added to its score."""
    if (post_id is None) == (text is None):
        raise click.UsageError("Give either --id or --text.")
    with _without_garbage_collection():
        from tollspark.analysis.explain import explain_post, explain_text
        from tollspark.store.output import find_run

        run = find_run(run_path)
        found = (
            explain_text(run, text or "", collection, words_only, subject)
            if post_id is None
            else explain_post(run, post_id, collection, subject)
        )
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(found), indent=1))
    else:
        click.echo("\n".join([*_heading(found), "", *_sum(found), *_notes(found)]))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Imports are most of this command's time, and searching all that they create for cycles adds a good part."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _heading(found: "Explanation") -> list[str]:
    return [
        printable(" ".join(found.text.split())),
        "",
        *([printable(f"about  {found.subject}")] if found.subject else []),
        printable(f"label  {found.label} ({min(found.confidence, 0.99):.0%} sure), polarity {found.polarity:+.2f}"),
        printable(f"model  {'pooled' if found.collection is None else found.collection}"),
    ]


def _sum(found: "Explanation") -> list[str]:
    rows = [("(starting point)", found.intercept)]
    rows += [(word.word + " (negated)" * word.negated, word.contribution) for word in found.words]
    if found.scored_by != "words":
        rows.append(("(given label)" if found.scored_by == "given" else f"({found.scored_by})", found.override))
    largest = max(0.1, *(abs(amount) for _, amount in rows))
    lines = [
        f"{amount:+.3f}  {('+' if amount > 0 else '-') * round(_BAR_WIDTH * abs(amount) / largest):{_BAR_WIDTH}}  "
        + printable(name)
        for name, amount in rows
    ]
    return [*lines, "------", f"{found.score:+.3f}  score, from -1 to +1"]


def _notes(found: "Explanation") -> list[str]:
    notes = [_STATUS_NOTES[found.status]] if found.status in _STATUS_NOTES and found.scored_by == "words" else []
    if found.scored_by == "given":
        notes.append("This text has a label that you gave, which overrides the words.")
    elif found.scored_by == "llm":
        notes.append("A language model answered for this text, which overrides the words.")
    elif found.scored_by != "words":
        notes.append(
            f"This post was scored by `{found.scored_by}`, which cannot be split into words. The words show how the "
            "word model reads it, and the last line is the difference."
        )
    if found.likeliest != found.label and found.scored_by == "words":
        notes.append(
            printable(
                f"{found.likeliest} is more probable. The label treats all classes as equally important, unless "
                "labels.decision is most_probable."
            )
        )
    if found.collection is None:
        notes.append("No target was named, so the pooled model read this. --collection picks a target's own.")
    return ["", *notes] if notes else []
