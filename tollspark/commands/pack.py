"""`tollspark pack`: the environment for a cluster."""

import shlex
import sys
from pathlib import Path

import click


@click.command("pack")
@click.option("--output", default="dist", show_default=True, metavar="DIR", help="A local folder for the two files.")
def command(output: str) -> None:
    """Pack tollspark and its libraries for `spark-submit --archives`.

    The nodes need the same operating system, processor type and minor version of Python as this machine.
    """
    from tollspark.core.errors import InputError
    from tollspark.fs.files import file_system, is_local
    from tollspark.packing import ARCHIVE, JOB, pack

    if not is_local(output):
        raise InputError(f"{output} is not a local folder. Pack into one, and copy the files from there.")
    folder = Path(file_system(output).absolute(output))
    libraries = pack(folder, file_system(output).create)
    megabytes = (folder / ARCHIVE).stat().st_size / 1e6
    click.echo(
        f"Packed tollspark and {len(libraries)} libraries ({megabytes:,.0f} MB). To check a cluster with them:\n"
    )
    lines = [
        f"spark-submit --master MASTER --archives {shlex.quote(f'{folder / ARCHIVE}#environment')}",
        "--conf spark.pyspark.python=./environment/bin/python",
        f"--conf spark.pyspark.driver.python={shlex.quote(sys.executable)}",
        f"{shlex.quote(str(folder / JOB))} doctor",
    ]
    click.echo(" \\\n  ".join(lines))
