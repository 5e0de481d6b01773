"""`tollspark purge`: remove posts from everything that tollspark has stored."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from tollspark.commands.options import Repeated
from tollspark.core.errors import InputError
from tollspark.core.messages import printable

if TYPE_CHECKING:
    from tollspark.store.purges import Purge

_SHOWN_MODELS = 10


@click.command("purge")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--ids", "id_files", multiple=True, metavar="FILE", help="One id a line, or a compliance result. Repeats."
)
@click.option("--id", "typed_ids", multiple=True, metavar="ID", help="One post's id. Repeats.")
@click.option("--collection", "collections", multiple=True, metavar="NAME", help="Look the ids up only here. Repeats.")
@click.option("--run", "run_id", metavar="RUN_ID", help="Look the ids up only in this run, as for row numbers.")
def command(
    folders: Repeated, id_files: Repeated, typed_ids: Repeated, collections: Repeated, run_id: str | None
) -> None:
    """Remove posts for good from the output folders of run, score, ingest and collect.

    If it is interrupted, run it again.
    """
    from tollspark.purging.ids import read_ids
    from tollspark.purging.purge import purge_folders

    if not id_files and not typed_ids:
        raise InputError("There are no posts to purge. Give --ids FILE or --id ID.")
    ids = read_ids(id_files, typed_ids)
    click.echo(f"Ids to purge: {len(ids):,}")
    for folder, purge in purge_folders(folders, ids, collections, run_id):
        for line in [f"{folder.path} ({folder.kind})", *_describe(purge), f"  recorded in {folder.records.folder}"]:
            click.echo(printable(line))


def _describe(purge: "Purge") -> list[str]:
    tables = Counter[str]()
    for file, count in purge.removed.items():
        parts = file.split("/")
        tables["/".join(parts[2:-1]) if parts[0] == "runs" else parts[0]] += count
    lines = [f"removed from {table}: {count:,}" for table, count in sorted(tables.items()) if count] or [
        "no post found"
    ]
    lines += [f"cache entries removed: {purge.cache_entries:,}"] * bool(purge.cache_entries)
    lines += [
        f"model {one.model_id} ({one.collection or 'pooled'}) learned from a purged {one.role} post"
        for one in purge.models[:_SHOWN_MODELS]
    ]
    if len(purge.models) > _SHOWN_MODELS:
        lines.append(f"and {len(purge.models) - _SHOWN_MODELS:,} more models, which the record names")
    if purge.models:
        lines.append("to replace them: `tollspark run --refit`")
    if purge.unchecked_runs:
        lines.append(
            f"runs whose sources were no longer cached, and so were not checked: {len(purge.unchecked_runs):,}"
        )
    return [f"  {line}" for line in lines + purge.notes]
