"""The commands for labels: `sample` chooses posts to label, and `labels` lists or drops the stored ones."""

import itertools
from collections import Counter, defaultdict

import click

from tollspark.cli.options import Repeated, inputs_of, run_option
from tollspark.core.errors import InputError, printable

_COUNT = click.IntRange(0, 2000)

_SHOWN_CHARACTERS = 60
_collections_option = click.option(
    "--target-collections", "globs", multiple=True, metavar="GLOB", help="Only these targets' labels. Repeats."
)


@click.command("sample")
@run_option
@click.option("--output", required=True, metavar="FILE", help="A .csv or .xlsx file.")
@click.option("--random", "n_random", type=_COUNT, default=50, show_default=True, help="Random posts per target.")
@click.option(
    "--informative", "n_informative", type=_COUNT, default=50, show_default=True, help="Doubtful posts per target."
)
@click.option("--target-collections", multiple=True, metavar="GLOB", help="Sample only these. Repeats.")
@click.option("--labels", multiple=True, metavar="PATH", help="Leave out the posts that this file labels. Repeats.")
def sample_command(
    run_path: str, output: str, n_random: int, n_informative: int, target_collections: Repeated, labels: Repeated
) -> None:
    """Write posts to label, for `tollspark run --labels`.

    The random ones correct the shares, and the informative ones teach the model most.
    """
    from tollspark.cli.terminal import print_table
    from tollspark.store.output import find_run
    from tollspark.training.label_sheet import choose_posts, require_replaceable, write_sheet
    from tollspark.training.labels import read_labels, settings_of

    if n_random + n_informative == 0:
        raise InputError("--random and --informative are both 0. Ask for some posts.")
    run = find_run(run_path)
    require_replaceable(output)
    done = read_labels(inputs_of("labels", labels), settings_of(run)) if labels else []
    chosen = choose_posts(run, n_random, n_informative, target_collections, done)
    if not any(one.rows for one in chosen):
        raise InputError(f"Nothing is left to label in {run.folder}: its posts have labels, or another language.")
    write_sheet(output, chosen, run.scale.values)
    print_table(
        ["target", "random", "informative"],
        ([one.collection, one.n_random, len(one.rows) - one.n_random] for one in chosen),
    )
    click.echo(printable(f"Wrote {output}. Fill in `label` with one of: {', '.join(map(str, run.scale.values))}."))
    click.echo("Label a post `irrelevant` if it is spam, or about something else.")
    click.echo(printable(f"Then add to the next `tollspark run`, whose output folder keeps them: --labels {output}"))


@click.group("labels")
def labels_command() -> None:
    """List or drop the labels that `run --labels` stored in an output folder."""


@labels_command.command("list")
@click.argument("output")
@_collections_option
@click.option("--posts", is_flag=True, help="Show each label with its post, and not only their number.")
def list_labels(output: str, globs: Repeated, posts: bool) -> None:
    """Show the labels and answers of OUTPUT, by target and by the run that was given them."""
    from tollspark.cli.terminal import print_table
    from tollspark.inputs.paths import matches
    from tollspark.store.answers import StoredAnswers
    from tollspark.store.history import open_output
    from tollspark.store.labels import StoredLabels

    folder = open_output(output)
    stored = itertools.chain(StoredLabels(folder).current(), StoredAnswers(folder).newest())
    rows = (row | {"by": row.get("model", "people")} for row in stored if matches(row["collection"], globs))
    if posts:
        header, names = (
            ["target", "id", "subject", "label", "by", "text"],
            ("collection", "id", "subject", "label", "by"),
        )
        cells = [[*map(row.get, names), _opening(row["text"])] for row in rows]
    else:
        header, counts = (
            ["target", "given to run", "labels", "random", "by"],
            defaultdict[tuple, Counter[bool]](Counter),
        )
        for row in rows:
            counts[row["collection"], row["run_id"], row["by"]][row["random"]] += 1
        cells = [[name, run_id, f"{own.total():,}", f"{own[True]:,}", by] for (name, run_id, by), own in counts.items()]
    if cells:
        print_table(header, sorted(cells, key=lambda cell: cell[:2]))
    else:
        click.echo("No labels are stored" + " for these targets" * bool(globs) + ".")


def _opening(text: str | None) -> str | None:
    return text and " ".join(text.split())[:_SHOWN_CHARACTERS]


@labels_command.command()
@click.argument("output")
@_collections_option
@click.option("--id", "ids", multiple=True, metavar="ID", help="Only this post's, by its id or a sample's. Repeats.")
@click.option("--given-to", "run_id", metavar="RUN_ID", help="Only this run's. Those that they replaced count again.")
@click.option("--all", "everything", is_flag=True, help="Every label.")
@click.option("--by", metavar="NAME", help="Only those of `people`, or the answers of this language model.")
def drop(output: str, globs: Repeated, ids: Repeated, run_id: str | None, everything: bool, by: str | None) -> None:
    """Remove labels and answers from OUTPUT. The next run adapts their targets' models without them."""
    from tollspark.core.schemas import Row
    from tollspark.inputs.paths import matches
    from tollspark.store.answers import StoredAnswers
    from tollspark.store.history import open_output
    from tollspark.store.labels import StoredLabels
    from tollspark.training.labels import Label, keys_of

    if everything == bool(globs or ids or run_id or by):
        raise InputError("Give either --all, or any of --target-collections, --id, --given-to and --by.")
    folder, keys = open_output(output), {Label("", post_id, "").key for post_id in ids}

    def chosen(row: Row) -> bool:
        is_named = not ids or row["source_id"] in ids or not keys.isdisjoint(keys_of(row))
        return is_named and matches(row["collection"], globs) and by in (None, row.get("model", "people"))

    with folder.lock.held():  # A purge rewrites the same files.
        n_texts = StoredLabels(folder).drop(chosen, run_id) + StoredAnswers(folder).drop(chosen, run_id)
    if not (n_texts or everything):
        raise InputError(f"No stored label of {output} matches. See `tollspark labels list --posts`.")
    click.echo(f"Dropped the labels of {n_texts:,} texts. Take them out of any file that your runs are still given.")
