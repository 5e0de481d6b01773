"""One run on the bundled sample, made once and copied for each test that needs it, and a way to call commands."""

import atexit
import contextlib
import csv
import functools
import io
import shutil
import tempfile
from types import SimpleNamespace

from tollspark.cli import main
from tollspark.cli.jobs import SAMPLE

SOURCES, TARGETS, TRUTH = (SAMPLE / name for name in ("sources.csv", "targets.csv", "target_labels.csv"))
QUICK = ("--set", "transfer.validate_on_sources=false", "--set", "selection.n_sources=1", "--set", "starter.join=false")


def tollspark(*arguments):
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_csv(path, rows, encoding="utf-8", delimiter=","):
    with open(path, "w", encoding=encoding, errors="replace", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


@functools.cache
def _original():
    folder = tempfile.mkdtemp(prefix="tollspark-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    result = tollspark("run", "--sources", SOURCES, "--targets", TARGETS, "--output", folder, *QUICK)
    assert result.code == 0, result.err
    return folder


def copy_of_run(folder):
    """An output folder with one published run and its cache."""
    return shutil.copytree(_original(), folder)
