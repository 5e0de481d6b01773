"""python -m benchmarks.papers DATA_FOLDER --output DIR [PART ...]"""

from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from benchmarks.papers import ablation, msida_study, toll_grid
from benchmarks.papers.protocol import run_missing
from benchmarks.papers.report import write_report
from tollspark.core.errors import InputError

PARTS = ("toll", "thresholds", "msida", "ablation")


@click.command()
@click.argument("data_folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="Where results go.")
@click.option("--draws", default=2, type=click.IntRange(1), show_default=True, help="Repeats of the TOLL grid.")
def main(data_folder: Path, parts: tuple[str, ...], output: Path, draws: int) -> None:
    """Reproduce the TOLL and MSIDA papers, and write tables.md and the plots to the output folder.

    All parts run unless some are named. Results already in that folder are kept: after a change to the code,
    name a new one.
    """
    units = {
        "toll": toll_grid.units(data_folder, draws),
        "thresholds": msida_study.tuning_units(data_folder),
        "msida": msida_study.units(data_folder),
        "ablation": ablation.units(data_folder, output / "cache"),
    }
    try:
        with threadpool_limits(1):
            for part in parts or PARTS:
                run_missing(units[part], output / part)
    except InputError as error:
        raise click.UsageError(str(error)) from None
    click.echo(write_report(output))


if __name__ == "__main__":
    main()
