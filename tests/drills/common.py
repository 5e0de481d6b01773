"""What the drills share: starting jobs, and comparing runs without tollspark's own readers."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pyarrow.parquet as pq

CHECKOUT = Path(__file__).resolve().parents[2]
SAMPLE = CHECKOUT / "tollspark" / "sample"
SAMPLE_INPUTS = ["--sources", SAMPLE / "sources.csv", "--targets", SAMPLE / "targets.csv"]
SPARK_HOME = Path(find_spec("pyspark").origin).parent
SPARK_SUBMIT, NIGHTLY = SPARK_HOME / "bin" / "spark-submit", CHECKOUT / "jobs" / "nightly.py"
TOLLSPARK = [sys.executable, "-m", "tollspark"]

ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(CHECKOUT),
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_HOME": str(SPARK_HOME),
    "SPARK_LOCAL_IP": "127.0.0.1",
    # The jobs are too short to repay the JVM's optimising compiler.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
}

# The columns that name a run, and so differ between equal results.
_RUN_COLUMNS = {"run_id", "scored_in", "model_since"}


def workplace(name):
    folder = Path(tempfile.mkdtemp(prefix=f"tollspark-{name}-"))
    print(f"Files and logs: {folder}", flush=True)
    return folder


def start(command, log, environment=ENVIRONMENT):
    with log.open("w") as stream:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
        return subprocess.Popen(list(map(str, command)), env=environment, cwd=log.parent, **streams)


def family(process):
    """A process, and all that it has started: JVMs and Python workers."""
    if process.poll() is not None:
        return []
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def kill(process, members=None):
    """SIGKILL, as when a machine or container goes down. Finding the `members` beforehand makes it prompt."""
    for member in members or family(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def complete(command, log, environment=ENVIRONMENT, code=0):
    """Runs a command to its end, and returns what it printed."""
    if (ended := start(command, log, environment).wait()) != code:
        sys.exit(f"FAILED: exit code {ended}, not {code}; see {log}")
    return log.read_text()


def check(holds, claim):
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        sys.exit(1)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, what, pause=0.01):
    deadline = time.monotonic() + 1200
    while not (found := condition()):
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: gave up waiting for {what}")
        time.sleep(pause)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def latest(output):
    return output / "runs" / (output / "LATEST").read_text().strip()


def table(run, name):
    rows = pq.read_table(run / name).to_pylist()
    return sorted(({key: value for key, value in row.items() if key not in _RUN_COLUMNS} for row in rows), key=repr)


def results(run):
    """Every score, probability, model id and share."""
    return {name: table(run, name) for name in ("scores", "shares", "trends")}
