"""Starting a job's JVM, and using the wait."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from tollspark.request import Request
from tollspark.session import spark_session

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def _load_code() -> None:
    """After an install this also compiles the tokeniser, which every local worker would otherwise do for itself."""
    import tollspark.pipeline  # noqa: F401
    from tollspark.text.features import text_keys

    text_keys([""])


def start_spark(request: Request) -> "SparkSession":
    import pyspark.sql  # noqa: F401  # Two threads importing it at once can deadlock.

    with ThreadPoolExecutor(1) as background:
        loading = background.submit(_load_code)
        spark = spark_session(request.n_bytes)
        loading.result()
    return spark
