"""Timing a command, and watching its driver's memory."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    python_mb: float
    jvm_mb: float
    """Peak resident memory of the driver's Python, and of the JVM, which in local mode is also the executor."""


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def measure(*command: object) -> Measured:
    start, python, jvm = time.monotonic(), 0, 0
    with psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                python = max(python, process.memory_info().rss)
                jvm = max([jvm, *(child.memory_info().rss for child in process.children() if child.name() == "java")])
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} ended with code {process.returncode}")
    return Measured(time.monotonic() - start, python / 1e6, jvm / 1e6)


def tollspark(*arguments: object) -> Measured:
    return measure(sys.executable, "-m", "tollspark", *arguments)


def manifest(output: Path) -> dict:
    return json.loads((output / "runs" / (output / "LATEST").read_text().strip() / "manifest.json").read_text())


def verdict(figure: float, bar: float, at_least: bool = False) -> str:
    met = figure >= bar if at_least else figure <= bar
    return f"{figure:.2f} (bar: at {'least' if at_least else 'most'} {bar:g}, {'met' if met else 'MISSED'})"
