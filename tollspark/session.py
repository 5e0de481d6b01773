"""Starting Spark. Under spark-submit, master and memory are the submitter's."""

import functools
import glob
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tollspark.core.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

MINIMUM_JAVA = 17
_BRIEF_JOB_BYTES = 100 << 20
_OPTIMISED_AFTER = {"Invocation": 250_000, "MinInvocation": 30_000, "Compile": 750_000, "BackEdge": 2_000_000}
_PARTITIONS = "spark.sql.shuffle.partitions"
_MEMORY_FOLDER, _ROOM_TO_START = "/dev/shm", 256 << 20
_UTF8_ADVICE = "Set LC_ALL=C.UTF-8 where Java is started, as in `LC_ALL=C.UTF-8 spark-submit ...`."
_CALLERS: "ContextVar[SparkSession | None]" = ContextVar("callers", default=None)

# What the stages rely on. These belong to one SQL session, so they never touch a caller's own.
SQL_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    # Spark's default, INT96, reads back without a time zone in pyarrow and DuckDB.
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # Spark 3.5 would otherwise end the job at one date before 1900.
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
}


def submitted() -> bool:
    """Whether spark-submit started this process, and so already runs a JVM for it."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _wants_connect() -> bool:
    mode = os.environ.get("SPARK_API_MODE", "").lower()
    return (
        "SPARK_REMOTE" in os.environ or mode == "connect" or (os.environ.get("SPARK_CONNECT_MODE") == "1" and not mode)
    )


def needs_java() -> bool:
    """Whether starting a session would start a JVM on this machine."""
    is_running = submitted() or "SPARK_CONNECT_MODE_ENABLED" in os.environ
    return not is_running and os.environ.get("SPARK_REMOTE", "local").startswith("local")


def is_connect(spark: "SparkSession") -> bool:
    """Whether the session is a Spark Connect client, which has neither a SparkContext nor a JVM."""
    return ".connect." in type(spark).__module__


@functools.cache
def java_version() -> int:
    """The major version of the Java that Spark would start."""
    advice = (
        f"Install Java {MINIMUM_JAVA} or later (on Debian or Ubuntu: apt-get install openjdk-17-jre-headless), "
        "and put it on PATH or point JAVA_HOME at it."
    )
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    if java is None:
        raise InputError(
            f"Spark needs Java, and there is none {f'in JAVA_HOME ({home})' if home else 'on PATH'}. {advice}"
        )
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace", check=False)
    found = re.search(r'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)
    if answer.returncode or not found:
        raise InputError(f"Spark needs Java, and {java} does not run. {advice}")
    if int(found[1]) < MINIMUM_JAVA:
        raise InputError(f"{java} is Java {found[1]}, which is too old for Spark. {advice}")
    return int(found[1])


def _local_defaults(brief: bool) -> dict[str, str]:
    java_version()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    # With its default aim of 1% of the time, the collector would take the whole heap in any long job.
    options = f"-Dlog4j2.configurationFile={logging} -XX:+UseParallelGC -XX:GCTimeRatio=9"
    if brief:
        # The optimising compiler would use more time than it saves. Without it, Java leaves too little room for code.
        options += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
    else:  # The same holds for Spark's planning code. What runs for every row soon passes these counts.
        options += "".join(f" -XX:Tier4{name}Threshold={count}" for name, count in _OPTIMISED_AFTER.items())
    return {
        "spark.master": "local[*]",
        "spark.driver.memory": os.environ.get("TOLLSPARK_DRIVER_MEMORY", "2g"),
        "spark.driver.extraJavaOptions": options,
        # Otherwise glibc hands every large array back to the system, and a tenth of training goes to page faults.
        "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "spark.ui.enabled": "false",
        "spark.sql.ui.explainMode": "simple",  # Spark describes each plan for that page, even without one.
        "spark.ui.showConsoleProgress": "false",
    }


def avoid_full_disk() -> None:
    """If a temporary folder is full, let a JVM that this process starts use memory instead. For small jobs only."""
    names = ("SPARK_LOCAL_DIRS", "TMPDIR")
    folders = filter(os.path.isdir, ["/tmp", *(one for name in names for one in os.environ.get(name, "").split(","))])
    room = min((shutil.disk_usage(folder).free for folder in folders), default=_ROOM_TO_START)
    if room < _ROOM_TO_START and os.access(_MEMORY_FOLDER, os.W_OK) and shutil.disk_usage(_MEMORY_FOLDER).free > room:
        options = f"{os.environ.get('SPARK_SUBMIT_OPTS', '')} -Djava.io.tmpdir={_MEMORY_FOLDER} -XX:-UsePerfData"
        os.environ.update(dict.fromkeys(names, _MEMORY_FOLDER), SPARK_SUBMIT_OPTS=options)
        tempfile.tempdir = _MEMORY_FOLDER


def spark_session(input_bytes: int | None = None) -> "SparkSession":
    """The running session, or a new one. Given the input's size, a local JVM is tuned for it."""
    from pyspark.sql import SparkSession

    running = SparkSession.getActiveSession() or SparkSession._instantiatedSession
    if running is not None:
        return running
    warnings.filterwarnings("ignore", message=".*pandas >= 3.*")
    builder = SparkSession.builder
    brief = input_bytes is not None and input_bytes < _BRIEF_JOB_BYTES
    if _wants_connect():
        return _connect(builder, brief)
    defaults = {} if submitted() else {"spark.app.name": "tollspark", **_local_defaults(brief)}
    for key, value in (defaults | SQL_SETTINGS).items():
        builder = builder.config(key, value)
    spark = _start(builder)
    context = spark.sparkContext
    context.setLogLevel(os.environ.get("TOLLSPARK_SPARK_LOG", "OFF" if not submitted() else "ERROR"))
    if on_one_machine(spark) and not context.getConf().contains(_PARTITIONS):
        # The default of 200 is made for clusters; on one machine it costs seconds for each shuffle.
        spark.conf.set(_PARTITIONS, str(4 * context.defaultParallelism))
    return spark


def _connect(builder: "SparkSession.Builder", brief: bool) -> "SparkSession":
    """A client of the server that SPARK_REMOTE names. For `local[2]` and the like, PySpark starts one."""
    if not all(map(find_spec, ("grpc", "grpc_status"))):
        raise InputError("Spark Connect needs more packages. In tollspark's folder: pip install '.[connect]'.")
    if needs_java():
        defaults = _local_defaults(brief) | SQL_SETTINGS | {_PARTITIONS: str(4 * (os.cpu_count() or 1))}
        # Nothing else is meant to reach a server that lasts for one job.
        defaults["spark.connect.grpc.binding.address"] = "127.0.0.1"
        del defaults["spark.master"]
        # The server takes these as it starts. The client then tries them again, and is refused.
        warnings.filterwarnings("ignore", message=r"Failed to set spark\.")
        builder = builder.config(map=dict(defaults))
    return _start(builder)


def _start(builder: "SparkSession.Builder") -> "SparkSession":
    callers = _context()
    with _utf8_locale():
        spark = builder.getOrCreate()
    if os.name == "posix" and _context() is not callers and on_one_machine(spark):
        from tollspark.core.scratch import guard

        guard(_scratch_folders(_context()))
    return spark


def _scratch_folders(context: Any) -> list[str]:
    """What Spark has just made for its shuffles and spills. Under spark-submit it is too late to choose the place."""
    java, loader = context._jvm.java.lang, context._jsc.getClass().getClassLoader()
    owner, result = (loader.loadClass(f"org.apache.spark.{name}") for name in ("SparkEnv", "storage.BlockManager"))
    # Py4J would list all of SparkEnv's methods, and in Spark 4 some name classes that are not installed.
    signature = java.invoke.MethodType.methodType(result)
    getter = java.invoke.MethodHandles.publicLookup().findVirtual(owner, "blockManager", signature)
    blocks = getter.invokeWithArguments([context._jsc.sc().env()])
    # Inside a YARN container, the folder above PySpark's is not this context's own.
    above = Path(context._temp_dir).parent
    return [*blocks.getLocalDiskDirs(), str(above) if above.name.startswith("spark-") else context._temp_dir]


@contextmanager
def _utf8_locale() -> Iterator[None]:
    """In the C locale Python still spells file names in UTF-8, while a JVM can only spell ASCII ones."""
    before = os.environ.get("LC_ALL")
    if sys.flags.utf8_mode:
        os.environ["LC_ALL"] = "C.UTF-8"
    try:
        yield
    finally:
        os.environ.pop("LC_ALL", None)
        os.environ.update({} if before is None else {"LC_ALL": before})


def _context() -> Any:
    """This process's SparkContext, or None. Asking does not import PySpark."""
    return getattr(getattr(sys.modules.get("pyspark"), "SparkContext", None), "_active_spark_context", None)


def require_spellable(path: str) -> None:
    """Refuse a local path that the running JVM, which somebody else may have started, cannot spell."""
    if path.isascii() or (context := _context()) is None:
        return
    if context._jvm.System.getProperty("sun.jnu.encoding") in ("ANSI_X3.4-1968", "US-ASCII"):
        raise InputError(f"Spark cannot open {path}, since its Java runs in an ASCII locale. {_UTF8_ADVICE}")


def _matches_files(argument: str) -> bool:
    name, _, path = argument.partition("=")
    return any(glob.glob(os.path.expanduser(one)) for one in (argument, "" if "??" in name else path))


def require_whole_arguments(arguments: Sequence[str]) -> None:
    """In the C locale spark-submit turns an accent into `??`. A pattern may hold that too, but matches files."""
    for option, value in itertools.pairwise(["", *arguments]) if submitted() and sys.flags.utf8_mode else ():
        is_remote_input = "://" in value and "--output" not in (option, value.partition("=")[0])
        if "??" in value and not is_remote_input and not _matches_files(value):
            raise InputError(f"spark-submit runs in an ASCII locale, and lost letters of {value}. {_UTF8_ADVICE}")


def master(spark: "SparkSession") -> str:
    """Where the session's executors run, such as `local[*]` or `yarn`."""
    if is_connect(spark):
        return "local[Spark Connect]" if "SPARK_LOCAL_REMOTE" in os.environ else "a Spark Connect server"
    return str(spark.sparkContext.master)


def on_one_machine(spark: "SparkSession") -> bool:
    """Whether the executors run on the driver's machine, and so see its temporary folders."""
    return master(spark).startswith("local")


def running_java(spark: "SparkSession") -> str:
    """The version of the Java that the session runs on, such as `17`."""
    return spark.sparkContext._jvm.System.getProperty("java.specification.version")  # type: ignore[union-attr]


def has_sql_settings(spark: "SparkSession") -> bool:
    """Whether the session already has the SQL settings that the stages rely on."""
    return all(_setting(spark, key) == value for key, value in SQL_SETTINGS.items())


def _setting(spark: "SparkSession", key: str) -> str | None:
    """None where a managed platform hides it."""
    from pyspark.errors import AnalysisException

    with suppress(AnalysisException):
        return spark.conf.get(key)
    return None


def own_session(callers: "SparkSession") -> "SparkSession":
    """On the caller's executors and with the caller's storage credentials, but with the stages' SQL settings."""
    if is_connect(callers):  # Its DataFrames cannot be used in another session, so `borrowed` changes this one.
        return callers
    context, own = callers.sparkContext, callers.newSession()
    chosen = {row.key for row in callers.sql("SET").collect()}
    settings = {key: callers.conf.get(key) or "" for key in chosen if key.startswith("fs.") or key == _PARTITIONS}
    if on_one_machine(callers):
        settings.setdefault(_PARTITIONS, str(4 * context.defaultParallelism))
    for key, value in (settings | SQL_SETTINGS).items():
        own.conf.set(key, value)
    return own


@contextmanager
def borrowed(callers: "SparkSession") -> Iterator["SparkSession"]:
    """A session for a job in somebody else's application, which is left as it was."""
    if is_connect(callers):
        before = {key: value for key in SQL_SETTINGS if (value := _setting(callers, key)) is not None}
        try:
            for key in before:
                callers.conf.set(key, SQL_SETTINGS[key])
            yield callers
        finally:
            for key, value in before.items():
                callers.conf.set(key, value)
        return
    token = _CALLERS.set(callers)
    try:
        yield own_session(callers)
    finally:
        _CALLERS.reset(token)
        # Using a session can make it the active one, and `createDataFrame` is the public call that moves that back.
        callers.createDataFrame([], "nothing int")


def callers_session() -> "SparkSession":
    """The session whose catalog the user means. A `borrowed` one has neither its temporary views nor its database."""
    return _CALLERS.get() or spark_session()
