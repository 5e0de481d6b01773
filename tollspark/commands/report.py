"""`tollspark report`: a run's report, built afresh from its tables."""

import click

from tollspark.commands.options import run_option


@click.command("report")
@run_option
@click.option("--output", default="report.html", show_default=True, metavar="FILE", help="A local file.")
@click.option("--no-texts", is_flag=True, help="Quote no posts and name no files, as for a copy that leaves the team.")
def command(run_path: str, output: str, no_texts: bool) -> None:
    """Write a run's report, one HTML file that needs no network."""
    from tollspark.report.export import new_file
    from tollspark.report.page import render_report
    from tollspark.store.output import find_run

    run = find_run(run_path)
    with new_file(output) as stream:
        stream.write(render_report(run, run.manifest, shareable=no_texts))
    click.echo(f"Wrote {output}")
