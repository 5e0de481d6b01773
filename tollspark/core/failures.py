"""Finding a cause that the user can mend in a failed Spark job's long report."""

import os
import re
import sys

_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_WRONG_PYTHON = re.compile(
    r"Python in worker has different version.*|Cannot run program .*|No module named .*|"
    r"Error (?:from python worker|while finding module specification).*"
)
_FULL_DISK_ADVICE = (
    "Nothing half-written was published. Free space in the output, the cache and Spark's temporary folder "
    "(SPARK_LOCAL_DIRS), for example with `tollspark runs prune`, and start again."
)


def is_full_disk(error: Exception) -> bool:
    """Whether Python or Spark failed for lack of space."""
    return _FULL_DISK.search(str(error)) is not None


def mendable_cause(error: Exception) -> str | None:
    """One message with the cause and the fix, or None if the failure is of no known kind."""
    report = str(error)
    if found := _FULL_DISK.search(report):
        return f"A disk is full: {error if isinstance(error, OSError) else found[0]}. {_FULL_DISK_ADVICE}"
    if isinstance(error, OSError):
        return f"{error}. Nothing half-written was published; mend the storage and start again."
    from_spark = type(error).__module__.partition(".")[0] in ("py4j", "pyspark")
    if from_spark and (causes := _WRONG_PYTHON.findall(report)):
        return (
            f"Spark's Python workers cannot run this job: {causes[-1].strip()[:300].rstrip('.')}. They run "
            f"{os.environ.get('PYSPARK_PYTHON', 'python3')}. Set PYSPARK_PYTHON to a Python of the driver's version "
            f"that has tollspark installed, such as {sys.executable}. For a cluster, `tollspark pack` builds one."
        )
    return None
