"""`tollspark labels`: the labels that an output folder keeps."""

from collections import defaultdict

import click

from tollspark.commands.options import Repeated
from tollspark.core.errors import InputError

_SHOWN_CHARACTERS = 60
_collections_option = click.option(
    "--target-collections", "globs", multiple=True, metavar="GLOB", help="Only these targets' labels. Repeats."
)


@click.group("labels")
def command() -> None:
    """List or drop the labels that `run --labels` stored in an output folder."""


@command.command("list")
@click.argument("output")
@_collections_option
@click.option("--posts", is_flag=True, help="Show each label with its post, and not only their number.")
def list_labels(output: str, globs: Repeated, posts: bool) -> None:
    """Show the labels of OUTPUT, by target and by the run that was given them."""
    from tollspark.commands.terminal import print_table
    from tollspark.inputs.matching import matches
    from tollspark.labelling.stored import StoredLabels
    from tollspark.store.history import open_output

    rows = [row for row in StoredLabels(open_output(output)).current() if matches(row["collection"], globs)]
    rows.sort(key=lambda row: (row["collection"], row["run_id"], row["id"]))
    if not rows:
        click.echo("No labels are stored" + " for these targets" * bool(globs) + ".")
    elif posts:
        cells = ([row["collection"], row["id"], row["subject"], row["label"], _opening(row["text"])] for row in rows)
        print_table(["target", "id", "subject", "label", "text"], cells)
    else:
        draws = defaultdict(list)
        for row in rows:
            draws[row["collection"], row["run_id"]].append(row["random"])
        counts = ([*key, f"{len(random):,}", f"{sum(random):,}"] for key, random in draws.items())
        print_table(["target", "given to run", "labels", "random"], counts)


def _opening(text: str | None) -> str | None:
    return text and " ".join(text.split())[:_SHOWN_CHARACTERS]


@command.command()
@click.argument("output")
@_collections_option
@click.option("--id", "ids", multiple=True, metavar="ID", help="Only this post's, by its id or a sample's. Repeats.")
@click.option("--given-to", "run_id", metavar="RUN_ID", help="Only this run's. Those that they replaced count again.")
@click.option("--all", "everything", is_flag=True, help="Every label.")
def drop(output: str, globs: Repeated, ids: Repeated, run_id: str | None, everything: bool) -> None:
    """Remove labels from OUTPUT. The next run adapts their targets' models without them."""
    from tollspark.core.schemas import Row
    from tollspark.inputs.matching import matches
    from tollspark.labelling.labels import Label, keys_of
    from tollspark.labelling.stored import StoredLabels
    from tollspark.store.history import open_output

    if everything == bool(globs or ids or run_id):
        raise InputError("Give either --all, or any of --target-collections, --id and --given-to.")
    folder, keys = open_output(output), {Label("", post_id, "").key for post_id in ids}

    def chosen(row: Row) -> bool:
        is_named = not ids or row["source_id"] in ids or not keys.isdisjoint(keys_of(row))
        return is_named and matches(row["collection"], globs)

    with folder.lock.held():  # A purge rewrites the same files.
        n_texts = StoredLabels(folder).drop(chosen, run_id)
    if not (n_texts or everything):
        raise InputError(f"No stored label of {output} matches. See `tollspark labels list --posts`.")
    click.echo(f"Dropped the labels of {n_texts:,} texts. Take them out of any file that your runs are still given.")
