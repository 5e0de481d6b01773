"""Starting Spark: the checks on Java, and spark-submit with separate executors."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pyspark
import pytest

from tests.sample_run import QUICK, SOURCES, TARGETS, copy_of_run
from tollspark.core.scratch import _MARK, guard
from tollspark.store.output import find_run

JOB = ["--sources", str(SOURCES), "--targets", str(TARGETS)]
ON_LOOPBACK = {
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",  # The JVMs then start sooner.
}


@pytest.mark.parametrize(
    ("version", "named"), [(None, "none in JAVA_HOME"), ("1.8.0_292", "Java 8"), ("11.0.2", "Java 11")]
)
def test_a_missing_or_old_java_is_named(tmp_path, version, named):
    if version:
        (java := tmp_path / "bin/java").parent.mkdir()
        java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        java.chmod(0o755)
    command = [sys.executable, "-m", "tollspark", "run", *JOB, "--output", str(tmp_path / "out")]
    result = subprocess.run(command, env=os.environ | {"JAVA_HOME": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 2
    assert named in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_spark_submit_on_separate_executors_gives_the_labels_of_local_mode(spark, tmp_path):
    # A local cluster writes its workers' files in SPARK_HOME, so it gets a home of its own.
    (home := tmp_path / "spark").mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    (home / "RELEASE").touch()
    environment = ON_LOOPBACK | {"SPARK_HOME": str(home)}
    submit = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"]
    submit += ["--conf", "spark.sql.shuffle.partitions=2", Path(__file__).parent.parent / "jobs/nightly.py"]
    command = [*map(str, submit), *JOB, "--output", str(tmp_path / "out"), *QUICK]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr[-3000:]
    assert len(list(home.glob("work/*/*"))) >= 2

    on_cluster, local = (
        pd.read_parquet(find_run(str(output)).path("scores")).sort_values("id", ignore_index=True)[
            ["id", "label", "score"]
        ]
        for output in (tmp_path / "out", copy_of_run(tmp_path / "local"))
    )
    pd.testing.assert_frame_equal(on_cluster, local)


IN_C = ON_LOOPBACK | {"LC_ALL": "C"}
SUBMIT = [Path(pyspark.__file__).parent / "bin/spark-submit", "--master", "local[1]", "--conf=spark.ui.enabled=false"]
NIGHTLY = Path(__file__).parent.parent / "jobs/nightly.py"


@pytest.mark.slow
def test_accented_paths_work_in_the_c_locale(tmp_path):
    pd.read_csv(TARGETS).to_parquet(targets := tmp_path / "été.parquet")
    job = ["ingest", targets, "--output", tmp_path / "café"]
    result = subprocess.run([sys.executable, "-m", "tollspark", *job], env=os.environ | IN_C, capture_output=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert len(pd.read_parquet(tmp_path / "café/posts")) == len(pd.read_csv(TARGETS))


@pytest.mark.parametrize(("folder", "output"), [("plain", "café"), ("café", "out")])
@pytest.mark.slow
def test_spark_submit_in_the_c_locale_stops_early_with_the_fix(tmp_path, folder, output):
    (real := tmp_path / folder).mkdir()
    (tmp_path / "link").symlink_to(real)
    command = [*SUBMIT, NIGHTLY, *JOB, "--output", tmp_path / "link" / output]
    result = subprocess.run(command, env=os.environ | IN_C, capture_output=True, text=True)
    assert (result.returncode, os.listdir(real)) == (2, [])
    assert "LC_ALL=C.UTF-8" in result.stdout + result.stderr


SHUFFLE = """
import time
from tollspark.session import spark_session
(rows := spark_session(0).range(9).repartition(2)).collect()
print("shuffled", flush=True)
time.sleep(300)
"""


@pytest.mark.parametrize(
    "starter", [[sys.executable], pytest.param(SUBMIT, marks=pytest.mark.slow)], ids=["python", "spark-submit"]
)
def test_shuffle_files_are_private_and_do_not_outlive_a_kill(tmp_path, starter):
    (script := tmp_path / "job.py").write_text(SHUFFLE)
    scratch = tmp_path / "scratch"
    for name, file in (("left-by-a-power-cut", _MARK), ("not-ours", "notes")):
        (scratch / name).mkdir(parents=True)
        (scratch / name / file).touch()
    environment = os.environ | IN_C | {"SPARK_LOCAL_DIRS": str(scratch)}
    with subprocess.Popen([*starter, script], env=environment, stdout=subprocess.PIPE, start_new_session=True) as job:
        try:
            assert b"shuffled\n" in job.stdout
            assert list(scratch.glob("*/*/shuffle_*.data"))
            assert {one.stat().st_mode & 0o777 for one in scratch.iterdir() if one.name != "not-ours"} == {0o700}
            assert not (scratch / "left-by-a-power-cut").exists()
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    deadline = time.monotonic() + 20
    while os.listdir(scratch) != ["not-ours"] and time.monotonic() < deadline:
        time.sleep(0.1)
    assert os.listdir(scratch) == ["not-ours"]


def test_another_start_leaves_a_running_jobs_folder_alone(tmp_path):
    folders = [tmp_path / name for name in ("first", "second")]
    for folder in folders:
        folder.mkdir()
        guard([str(folder)])
    assert sorted(tmp_path.iterdir()) == folders


@pytest.mark.parametrize("setting", ["SPARK_CONNECT_MODE=1", "SPARK_API_MODE=connect", "SPARK_REMOTE=sc://localhost"])
def test_each_way_to_ask_for_spark_connect_gets_it_on_a_client_without_rdds(setting):
    program = "import pyspark; del pyspark.RDD; import tollspark.spark.executor, tollspark.session as s;"
    program += "s.find_spec = lambda _: None; s.spark_session()"
    environment = os.environ | dict([setting.split("=")])
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "pip install '.[connect]'" in result.stderr
