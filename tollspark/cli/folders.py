"""The commands that change an output folder's past: `runs` and `purge`."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from tollspark.cli.options import Repeated, config_options
from tollspark.core.errors import InputError, printable

if TYPE_CHECKING:
    from tollspark.store.purges import Purge
    from tollspark.store.run import RunFolder

_SHOWN_MODELS = 10


@click.group("runs")
def runs_command() -> None:
    """List an output folder's runs, go back to one, or remove old ones."""


@runs_command.command("list")
@click.argument("output")
def list_runs(output: str) -> None:
    """Show every run of OUTPUT, oldest first."""
    from tollspark.cli.terminal import print_table
    from tollspark.store.history import open_output, states

    folder = open_output(output)
    rows = [[run_id, state, *_facts(folder.run(run_id))] for run_id, state in states(folder).items()]
    print_table(["run", "state", "started (UTC)", "targets", "posts", "notes"], rows)


def _facts(run: "RunFolder") -> list[object]:
    from tollspark.core.errors import InputError

    try:
        manifest = run.manifest
    except InputError as error:
        return [None, None, None, error if run.is_whole() else ""]
    alerts = manifest.alerts
    notes = [
        manifest.as_of and f"as of {manifest.as_of}",
        alerts.failed_targets and f"{len(alerts.failed_targets):,} failed",
        alerts.models_replaced and f"{alerts.models_replaced:,} refitted",
        *dict.fromkeys(gate.partition(":")[0] for gate in alerts.gates_failed),
    ]
    started = f"{manifest.started_at:%Y-%m-%d %H:%M}"
    return [started, f"{alerts.n_targets:,}", f"{alerts.n_posts:,}", ", ".join(str(note) for note in notes if note)]


@runs_command.command()
@click.argument("output")
@click.option("--to", "run_id", metavar="RUN_ID", help="Any whole run, also a held-back or withdrawn one.")
def rollback(output: str, run_id: str | None) -> None:
    """Point LATEST at the run before it, or at another. Later runs are withdrawn, but stay on disk."""
    from tollspark.store.history import open_output, roll_back

    latest, withdrawn = roll_back(open_output(output), run_id)
    for one in withdrawn:
        click.echo(f"Withdrew {one}")
    click.echo(f"LATEST is now {latest}")


@runs_command.command()
@click.argument("output")
@click.option("--dry-run", is_flag=True, help="Show what would go, and remove nothing.")
@click.option("--drop-posts", is_flag=True, help="Also remove expired runs that hold posts which no newer run has.")
@config_options
def prune(output: str, dry_run: bool, drop_posts: bool, config_path: str | None, overrides: Repeated) -> None:
    """Remove the runs that [retention] lets go, and the cache entries that only they used.

    Without --config, the latest run's retention settings apply.
    """
    from tollspark.config import load_config
    from tollspark.pipeline import prune as pruning
    from tollspark.session import avoid_full_disk
    from tollspark.store.history import open_output

    avoid_full_disk()
    folder = open_output(output)
    latest = folder.latest()
    start = {"retention": folder.run(latest).manifest.config.get("retention", {})} if latest else {}
    done = pruning.prune(folder, load_config(config_path, overrides, start), drop_posts, dry_run)

    verb = "Would remove" if dry_run else "Removed"
    for run_id, lost in done.removed.items():
        click.echo(f"{verb} {run_id}" + (f", with {lost:,} posts that no newer run has" if lost else ""))
    for run_id, posts in done.spared.items():
        click.echo(f"Kept {run_id}: it holds {posts:,} posts that no newer run has. --drop-posts would remove it.")
    if done.cache_entries is None:
        click.echo(f"{verb} 0 runs, since a job is running and may read them or the cache. Prune again after it.")
    else:
        click.echo(f"{verb} {len(done.removed):,} runs and {done.cache_entries:,} cache entries.")


@click.command("purge")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--ids", "id_files", multiple=True, metavar="FILE", help="One id a line, or a compliance result. Repeats."
)
@click.option("--id", "typed_ids", multiple=True, metavar="ID", help="One post's id. Repeats.")
@click.option("--collection", "collections", multiple=True, metavar="NAME", help="Look the ids up only here. Repeats.")
@click.option("--run", "run_id", metavar="RUN_ID", help="Look the ids up only in this run, as for row numbers.")
def purge_command(
    folders: Repeated, id_files: Repeated, typed_ids: Repeated, collections: Repeated, run_id: str | None
) -> None:
    """Remove posts for good from the output folders of run, score, ingest and collect.

    If it is interrupted, run it again.
    """
    from tollspark.pipeline.purge import purge_folders
    from tollspark.pipeline.purge_search import read_ids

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
