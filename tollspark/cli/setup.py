"""The commands that prepare a job: `init`, `doctor` and `pack`."""

import os
import platform
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tollspark.cli.options import inputs_of, with_config
from tollspark.core import __version__
from tollspark.core.errors import InputError, printable

if TYPE_CHECKING:
    from tollspark.config import Config
    from tollspark.inputs.paths import ResolvedInput


@click.command("init")
@click.option("--sources", multiple=True, metavar="[NAME=]PATH", help="Labelled posts. Repeats.")
@click.option("--targets", multiple=True, metavar="[NAME=]PATH", help="Posts to score. Repeats.")
@click.option("--output", default="tollspark.toml", show_default=True, metavar="FILE.toml", help="A new, local file.")
def init_command(sources: tuple[str, ...], targets: tuple[str, ...], output: str) -> None:
    """Look at your files, and write a commented configuration to start from."""
    from tollspark.pipeline.scaffold import CHECK, starting_config

    if os.path.lexists(output):
        raise InputError(f"{output} exists, and init never replaces a file. Choose another --output.")
    if not (sources or targets):
        raise InputError("init has no file to look at. Give --targets, --sources or both.")
    text = starting_config(
        inputs_of("sources", sources) if sources else [], inputs_of("targets", targets) if targets else []
    )
    content = text.encode("utf-8", "replace")
    try:
        with open(output, "xb") as stream:
            stream.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    click.echo(f"Wrote {output}")
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(CHECK):
            click.echo(f"Check line {number}:{line.removeprefix(CHECK)}")
    click.echo(f"Next: tollspark run --config {shlex.quote(output)}{'' if targets else ' --targets PATH'} --output out")


@click.command("doctor")
@click.option("--sources", multiple=True, metavar="[NAME=]PATH", help="As for `run`. Repeats.")
@click.option("--targets", multiple=True, metavar="[NAME=]PATH", help="As for `run`. Repeats.")
@click.option("--output", metavar="DIR", help="As for `run`.")
@with_config
def doctor_command(config: "Config", sources: tuple[str, ...], targets: tuple[str, ...], output: str | None) -> None:
    """Check Java, Spark, the paths, and that the executors have the same code and Python.

    For a cluster, start it as the job would be started: spark-submit [options] jobs/doctor.py [paths].
    """

    inputs: list[ResolvedInput] = []
    folders: list[str] = []
    failed = []

    def check(name: str, examine: Callable[[], str]) -> bool:
        try:
            click.echo(f"ok      {name:<10} {printable(examine())}")
        except InputError as error:
            click.echo(f"FAILED  {name:<10} {printable(error)}")
            failed.append(name)
        return name not in failed

    check("python", lambda: f"{platform.python_version()}, with tollspark {__version__}")
    has_spark = check("spark", _spark)
    if sources or config.sources:
        check("sources", lambda: _readable(inputs_of("sources", sources, config.sources), inputs))
    if targets or config.targets:
        check("targets", lambda: _readable(inputs_of("targets", targets, config.targets), inputs))
    if output:
        check("output", lambda: _writable(config, output, inputs, folders))
    if has_spark:
        check("executors", lambda: _executors(folders, inputs))
    if failed:
        raise InputError(f"These checks failed: {', '.join(failed)}.")


def _spark() -> str:
    from tollspark.session import is_connect, master, running_java, spark_session

    spark = spark_session()
    if is_connect(spark):
        return f"{spark.version}, master {master(spark)}"
    java = running_java(spark)
    release = tuple(map(int, spark.version.split(".")[:2]))
    if release < (3, 5):
        raise InputError(f"This is Spark {spark.version}. Use 3.5 or later.")
    if release < (4, 0) and float(java) >= 21:
        raise InputError(f"Spark {spark.version} cannot use Arrow on Java {java}. Point JAVA_HOME at Java 17.")
    return f"{spark.version} on Java {java}, master {master(spark)}"


def _readable(found: "list[ResolvedInput]", inputs: "list[ResolvedInput]") -> str:
    from tollspark.fs.files import catalog_of, file_system

    for one in (one for one in found if not catalog_of(one.spec.path)):  # Finding a table has checked it.
        files = file_system(one.spec.path)
        for file in one.files:
            try:
                files.open(file.path).close()
            except OSError as error:
                raise InputError(f"Cannot read {file.path}: {error.strerror}. Check its permissions.") from None
    inputs += found
    sizes = [file.size for one in found for file in one.files]
    return f"{len(sizes):,} readable files, {sum(sizes) / 1e6:,.1f} MB"


def _writable(config: "Config", output: str, inputs: "list[ResolvedInput]", folders: list[str]) -> str:
    from tollspark.spark.preflight import marked
    from tollspark.spark.request import Request
    from tollspark.store.output import Output

    request = Request(config, output, inputs)
    request.check_folders()
    wanted = [output, *filter(None, [config.run.cache])]
    for folder in wanted:
        with marked(folder):
            folders.append(folder)
    runs = Output(output)
    latest = runs.latest()
    return f"can write in {' and '.join(wanted)}; latest run: {runs.run(latest).manifest.run_id if latest else 'none'}"


def _executors(folders: list[str], inputs: "list[ResolvedInput]") -> str:
    from tollspark.session import spark_session
    from tollspark.spark.executor import Executor
    from tollspark.spark.preflight import check_executors

    found = check_executors(Executor(spark_session()), folders, [one.files[-1].path for one in inputs])
    same = "Python, code and paths" if folders or inputs else "Python and code"
    return " ".join([f"same {same} on {', '.join(found.hosts)}.", *found.warnings])


@click.command("pack")
@click.option("--output", default="dist", show_default=True, metavar="DIR", help="A local folder for the two files.")
def pack_command(output: str) -> None:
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
