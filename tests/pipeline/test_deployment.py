import os
import subprocess
import sys
import tarfile
from importlib import metadata

import pytest
from py4j.protocol import Py4JError

from tests.pipeline.team import exit_code
from tests.sample_run import TARGETS, tollspark
from tollspark import packing
from tollspark.core.errors import InputError, mendable_cause
from tollspark.spark.executor import Executor
from tollspark.spark.preflight import check_executors, compare

HEALTHY = {"host": "node1", "python": "python3", "code": "abc", "paths": {}, "libraries": {"numpy": "2.0"}}


def test_doctor_passes_a_sound_setup_and_leaves_nothing_behind(spark, tmp_path, capsys):
    (tmp_path / "posts.csv").write_text("text\nhello")
    assert exit_code("doctor", "--targets", tmp_path / "posts.csv", "--output", tmp_path / "out") == 0
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert lines == [["ok", name] for name in ("python", "spark", "targets", "output", "executors")]
    assert os.listdir(tmp_path) == ["posts.csv"]


def test_doctor_reports_every_problem_at_once(spark, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert exit_code("doctor", "--sources", tmp_path / "missing", "--output", tmp_path / "file/out") == 2
    assert "failed: sources, output." in capsys.readouterr().err


def test_doctor_finds_that_java_is_missing(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "PYSPARK" not in name}
    ended = subprocess.run(
        [sys.executable, "-m", "tollspark", "doctor"],
        env=environment | {"JAVA_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, "Install Java" in ended.stdout) == (2, True)


def test_an_input_that_the_executors_lack_is_named(spark, tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*elsewhere\.csv"):
        check_executors(Executor(spark), inputs=[str(tmp_path / "elsewhere.csv")])


@pytest.mark.parametrize(
    ("difference", "cause"),
    [
        ({"code": None}, "has no tollspark"),
        ({"code": "abd"}, "other tollspark code"),
        ({"libraries": {"numpy": None}}, "lacks numpy"),
        ({"paths": {"/out/_probe": "cannot write in"}}, r"cannot write in /out\. "),
    ],
)
def test_an_executor_that_would_break_the_job_is_refused(difference, cause):
    with pytest.raises(InputError, match=f"node1.*{cause}"):
        compare(HEALTHY, HEALTHY | difference, {"/out/_probe": "/out"})


def test_another_version_of_a_library_is_a_warning():
    assert compare(HEALTHY, HEALTHY, {}) == []
    (warning,) = compare(HEALTHY, HEALTHY | {"libraries": {"numpy": "1.26"}}, {})
    assert "numpy 1.26, and the driver 2.0" in warning


def test_packing_takes_indirect_requirements_but_neither_spark_nor_tools():
    names = packing.required_libraries().keys()
    assert names >= {"numba", "llvmlite", "scikit-learn", "joblib", "pydantic-core", "vadersentiment"}
    assert not names & {"pyspark", "py4j", "pytest", "duckdb"}


def test_the_archive_runs_on_a_python_that_has_nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "required_libraries", lambda: {"click": metadata.distribution("click")})
    assert exit_code("pack", "--output", tmp_path / "dist") == 0
    with tarfile.open(tmp_path / "dist" / packing.ARCHIVE) as archive:
        archive.extractall(tmp_path / "my environment", filter="data")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    environment = {"PATH": os.environ["PATH"], "TOLLSPARK_PYTHON": str(tmp_path / "bare/bin/python")}
    command = ["./my environment/bin/python", f"dist/{packing.JOB}", "--version"]
    assert metadata.version("tollspark") in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)


def test_a_worker_python_without_the_packages_gets_one_message(spark, tmp_path, monkeypatch):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setattr(spark.sparkContext, "pythonExec", str(bare))
    result = tollspark("ingest", TARGETS, "--output", tmp_path / "out")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "No module named" in result.err and "Set PYSPARK_PYTHON" in result.err


@pytest.mark.parametrize(
    ("report", "advice"),
    [
        ("java.io.IOException: No space left on device", "Free space"),
        ("[PYTHON_VERSION_MISMATCH] Python in worker has different version: 3.9 than", "version: 3.9 than. They run"),
        ('java.io.IOException: Cannot run program "python9": error=2', "Set PYSPARK_PYTHON"),
        ("java.lang.NullPointerException", None),
    ],
)
def test_sparks_report_is_cut_down_to_a_cause_that_can_be_mended(report, advice):
    cause = mendable_cause(Py4JError(f"An error occurred.\nCaused by: {report}\n\tat org.apache.spark"))
    assert advice in cause and "\n" not in cause if advice else cause is None
