"""`tollspark export`: a run's table for a spreadsheet program."""

import click

from tollspark.commands.options import Repeated, run_option


@click.command("export")
@run_option
@click.option("--output", required=True, metavar="FILE", help="A local .csv or .xlsx file.")
@click.option("--table", default="scores", show_default=True, metavar="NAME", help="Such as shares, trends or summary.")
@click.option("--collection", "collections", multiple=True, metavar="NAME", help="Only this target. Repeats.")
def command(run_path: str, output: str, table: str, collections: Repeated) -> None:
    """Write one of a run's tables as CSV or xlsx."""
    from tollspark.report.export import export
    from tollspark.store.output import find_run

    count = export(find_run(run_path), table.rstrip("/"), output, collections)
    click.echo(f"Wrote {count:,} rows to {output}")
