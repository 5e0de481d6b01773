"""`tollspark doctor`: whether a job could run here."""

import platform
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from tollspark.commands.options import inputs_of, with_config
from tollspark.core.errors import InputError
from tollspark.core.messages import printable
from tollspark.core.version import __version__

if TYPE_CHECKING:
    from tollspark.config import Config
    from tollspark.inputs.paths import ResolvedInput


@click.command("doctor")
@click.option("--sources", multiple=True, metavar="[NAME=]PATH", help="As for `run`. Repeats.")
@click.option("--targets", multiple=True, metavar="[NAME=]PATH", help="As for `run`. Repeats.")
@click.option("--output", metavar="DIR", help="As for `run`.")
@with_config
def command(config: "Config", sources: tuple[str, ...], targets: tuple[str, ...], output: str | None) -> None:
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
    from tollspark.execution.preflight import marked
    from tollspark.stages.request import Request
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
    from tollspark.execution.executor import Executor
    from tollspark.execution.preflight import check_executors
    from tollspark.session import spark_session

    found = check_executors(Executor(spark_session()), folders, [one.files[-1].path for one in inputs])
    same = "Python, code and paths" if folders or inputs else "Python and code"
    return " ".join([f"same {same} on {', '.join(found.hosts)}.", *found.warnings])
