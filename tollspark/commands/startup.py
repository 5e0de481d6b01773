"""Starting a job's JVM, and using the wait."""

import atexit
import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import click

from tollspark.execution.collector import freeze_imports
from tollspark.fs.files import file_system
from tollspark.session import borrowed, has_sql_settings, java_version, needs_java, spark_session
from tollspark.stages.request import Request

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@functools.cache
def _load_code() -> None:
    """After an install this also compiles the kernels, which every local worker would otherwise do for itself."""
    import tollspark.pipeline  # noqa: F401
    from tollspark.text.features import text_keys, vectorize
    from tollspark.text.tokens import post_keys

    text_keys([""])
    if post_keys.stats.cache_misses:  # type: ignore[attr-defined]
        # Ingest leaves a core idle. A thread would hold up the driver's calls to the JVM.
        command, silent = [sys.executable, "-m", "tollspark.learn.warm_up"], subprocess.DEVNULL
        atexit.register(subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent).kill)
    else:
        vectorize([""])  # Loads the lexicon and its kernels, which the summary would wait for.
    freeze_imports()


def start_spark(request: Request) -> "SparkSession":
    """The job's session, sized for its input. The pipeline's code is loaded while the JVM starts."""
    if needs_java():
        java_version()  # A refusal should not wait for the compiler.
    import pyspark.sql  # noqa: F401  # Two threads importing it at once can deadlock.

    with ThreadPoolExecutor(1) as background:
        loading = background.submit(_load_code)
        spark = spark_session(request.n_bytes)
        loading.result()
    for folder in (request.output, request.cache_folder):
        files = file_system(folder)
        files.uri(files.absolute(folder))  # Refuses one that the JVM cannot spell, before any work.
    return with_sql_settings(spark)


def with_sql_settings(spark: "SparkSession") -> "SparkSession":
    """The session itself, or a borrowed one until the command ends, where a platform has started it its own way."""
    return spark if has_sql_settings(spark) else click.get_current_context().with_resource(borrowed(spark))
