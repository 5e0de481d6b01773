"""Checking, before any long work, that the executors can do it."""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tollspark.core.errors import InputError
from tollspark.fs.files import file_system, is_local

if TYPE_CHECKING:
    from tollspark.spark.executor import Executor

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "pandas", "pyarrow", "pydantic", "ftfy", "vaderSentiment")
_MAX_PROBES = 256
_SHIP = "Ship the driver's environment: `tollspark pack` builds it, and prints the spark-submit options."
_SHARE = (
    "The inputs, the output and the cache must be shared: use folders that this machine and every node mount at the "
    "same path, or URIs such as s3:// or hdfs://."
)

Findings = dict[str, Any]


@dataclass(frozen=True)
class Preflight:
    """The hosts that answered, and the differences from the driver that could shift results."""

    hosts: list[str]
    warnings: list[str]


def check_executors(executor: "Executor", folders: Sequence[str] = (), inputs: Sequence[str] = ()) -> Preflight:
    """One short task per core. Python workers open local paths themselves, so they must share them with the driver."""
    with ExitStack() as stack:
        markers = {stack.enter_context(marked(folder)): folder for folder in folders if is_local(folder)}
        probe = _prober(list(markers), [path for path in inputs if is_local(path)])
        try:
            answers = executor.map(probe, range(min(executor.n_cores, _MAX_PROBES)))
        except Exception as error:
            raise InputError(f"The executors cannot run Python tasks: {_cause(error)} {_SHIP}") from None
        driver = probe(0)
    warnings = [warning for answer in answers for warning in compare(driver, answer, markers)]
    return Preflight(sorted({answer["host"] for answer in answers}), list(dict.fromkeys(warnings)))


@contextmanager
def marked(folder: str) -> Iterator[str]:
    """A temporary folder inside this one, which shows that the driver can write there."""
    files = file_system(folder)
    folder = files.absolute(folder)
    marker = f"{folder}/_probe-{secrets.token_hex(6)}"
    existed = files.info(folder) is not None
    try:
        files.write(f"{marker}/driver", b"")
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Check the path and its permissions.") from None
    try:
        yield marker
    finally:
        files.delete(marker)
        if not existed and is_local(folder):
            with suppress(OSError):  # Another job has begun to use it.
                os.rmdir(folder)


def compare(driver: Findings, executor: Findings, folders: dict[str, str]) -> list[str]:
    """Raises InputError for what would break a job, and returns warnings for what could shift its results."""
    where = f"The executor on {executor['host']} ({executor['python']})"
    if executor["code"] is None:
        raise InputError(f"{where} has no tollspark. {_SHIP}")
    if executor["code"] != driver["code"]:
        raise InputError(f"{where} has other tollspark code than the driver. {_SHIP}")
    if missing := [name for name, version in executor["libraries"].items() if version is None]:
        raise InputError(f"{where} lacks {', '.join(missing)}. {_SHIP}")
    for path, problem in executor["paths"].items():
        raise InputError(f"{where} {problem} {folders.get(path, path)}. {_SHARE}")
    return [
        f"Executors have {name} {version}, and the driver {driver['libraries'][name]}, so results may differ slightly."
        for name, version in executor["libraries"].items()
        if version != driver["libraries"][name]
    ]


def _cause(error: Exception) -> str:
    """The telling line of Spark's long report."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    telling = r"Python in worker has different version.*|Cannot run program.*|\S*python\S*: .*|\w+Error: [^A].*"
    found = next((match[0] for line in lines if (match := re.search(telling, line))), " ".join(lines[:2]))
    return found[:400].rstrip(".") + "."


def _prober(markers: list[str], inputs: list[str], libraries: Sequence[str] = _LIBRARIES) -> Callable[[int], Findings]:
    """The function is nested and imports for itself, so that Spark sends it whole to executors that lack tollspark."""

    def probe(_: int) -> Findings:
        import hashlib
        import socket
        import sys
        import tempfile
        from importlib import metadata, resources

        def sources(folder: Any) -> Iterator[bytes]:
            for child in sorted(folder.iterdir(), key=lambda child: child.name):
                if child.is_dir():
                    yield from sources(child)
                elif child.name.endswith(".py"):
                    yield child.read_bytes()

        def version(name: str) -> str | None:
            return next((found.version for found in metadata.distributions(name=name)), None)

        try:
            code = hashlib.sha256(b"".join(sources(resources.files("tollspark")))).hexdigest()
        except ImportError:
            code = None
        # An NFS client remembers that a name was missing, until the folder above it is opened again.
        for folder in [folder for path in (*inputs, *markers) for folder in reversed(Path(path).parents)]:
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY))
        paths = {path: "cannot read" for path in inputs if not os.access(path, os.R_OK)}
        for marker in markers:
            try:
                tempfile.TemporaryFile(dir=marker).close()
            except OSError as error:
                paths[marker] = (
                    "does not see the driver's" if isinstance(error, FileNotFoundError) else "cannot write in"
                )
        found = {"host": socket.gethostname(), "python": sys.executable, "code": code, "paths": paths}
        return found | {"libraries": {name: version(name) for name in libraries}}

    return probe
