"""The packed job on a standalone cluster whose workers have no tollspark. Run: python -m tests.drills.cluster

A master and two workers run on loopback. One worker is killed while its executor runs a task.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.drills.common import (
    ENVIRONMENT,
    SAMPLE_INPUTS,
    SPARK_HOME,
    SPARK_SUBMIT,
    TOLLSPARK,
    check,
    complete,
    free_ports,
    kill,
    latest,
    results,
    start,
    wait_for,
    workplace,
)

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
_WORKER_ENVIRONMENT = {name: value for name, value in ENVIRONMENT.items() if "PYTHON" not in name}


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack, (port,) = folder, stack, free_ports(1)
        self.url = f"spark://127.0.0.1:{port}"
        self._daemon("master.Master", "master", "--port", port, "--webui-port", 0)
        wait_for(lambda: "ALIVE" in (folder / "master.log").read_text(), "the master")
        options = ["--cores", 1, "--memory", "1g", "--webui-port", 0, self.url]
        self.workers = [
            self._daemon("worker.Worker", name, "--work-dir", folder / name, *options) for name in ("one", "two")
        ]
        wait_for(lambda: (folder / "master.log").read_text().count("Registering worker") >= 2, "the workers")

    def submit(self, python, *options):
        settings = {
            "spark.pyspark.python": python,
            "spark.pyspark.driver.python": sys.executable,
            "spark.driver.host": "127.0.0.1",
            "spark.executor.memory": "600m",
            "spark.sql.shuffle.partitions": 4,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.cores.max": 2,
            "spark.ui.enabled": "false",
        }
        conf = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
        return [SPARK_SUBMIT, "--master", self.url, *conf, *options, self.folder / "dist" / "tollspark_job.py"]

    def _daemon(self, kind, name, *options):
        command = [SPARK_HOME / "bin" / "spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
        environment = _WORKER_ENVIRONMENT | {"SPARK_LOCAL_DIRS": str(self.folder / f"{name}-scratch")}
        process = start([*command, *options], self.folder / f"{name}.log", environment)
        self._stack.callback(kill, process)
        return process


def is_running_a_task(work_folder):
    """By the log of this worker's newest executor."""
    log = max(work_folder.glob("app-*/*/stderr")).read_text()
    return log.count("Running task") > log.count("Finished task")


def run_and_kill_a_worker(cluster, command, stack):
    log = cluster.folder / "killed.log"
    job = start(command, log)
    stack.callback(kill, job)
    wait_for(lambda: " profile " in log.read_text() or job.poll() is not None, "the profile stage")
    wait_for(lambda: is_running_a_task(cluster.folder / "one") or job.poll() is not None, "a task")
    kill(cluster.workers[0])
    check(job.wait() == 0, "the job ends with exit code 0 although a worker was killed")
    check(is_running_a_task(cluster.folder / "one"), "that worker left a task unfinished")


def follow_the_manual(cluster):
    """Its commands pack the environment, which the other checks use too."""
    (cluster.folder / "exports").mkdir()
    shutil.copy(SAMPLE_INPUTS[-1], cluster.folder / "exports")
    (commands,) = re.findall(r"```console\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = ENVIRONMENT | {"MASTER": cluster.url, "PYTHON": sys.executable, "PATH": path}
    complete(["bash", "-ec", f"cd '{cluster.folder}'\n{commands}"], cluster.folder / "manual.log", environment)
    check((cluster.folder / "out/LATEST").exists(), "the manual's commands publish a run")


def main():
    folder = workplace("cluster")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    bare = folder / "bare" / "bin" / "python"
    complete([bare, "-c", "import tollspark"], folder / "bare.log", _WORKER_ENVIRONMENT, code=1)
    _WORKER_ENVIRONMENT["TOLLSPARK_PYTHON"] = str(bare)

    complete([*TOLLSPARK, "run", *SAMPLE_INPUTS, "--output", folder / "local"], folder / "local.log")
    expected = results(latest(folder / "local"))

    with ExitStack() as stack:
        cluster = Cluster(folder, stack)
        follow_the_manual(cluster)
        said = complete([*cluster.submit(bare), "doctor"], folder / "doctor.log", code=2)
        check("has no tollspark" in said, "without the archive, `doctor` finds that the executors have no tollspark")

        archive = folder / "dist" / "tollspark-env.tar.gz"
        run = [
            *cluster.submit("./environment/bin/python", "--archives", f"{archive}#environment"),
            "run",
            *SAMPLE_INPUTS,
        ]
        complete([*run, "--output", folder / "whole"], folder / "whole.log")
        check(results(latest(folder / "whole")) == expected, "the packed job gives local mode's scores and shares")
        run_and_kill_a_worker(cluster, [*run, "--output", folder / "killed"], stack)
        check(results(latest(folder / "killed")) == expected, "and it still gives local mode's scores and shares")


if __name__ == "__main__":
    main()
