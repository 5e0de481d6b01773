"""The job over Spark Connect, against real servers from the installed PySpark. Run: python -m tests.drills.connect

It needs the `connect` extra. A process can hold only one kind of session, so each kind gets a process of its own.
"""

import sys

from tests.drills.common import (
    ENVIRONMENT,
    SAMPLE,
    SAMPLE_INPUTS,
    SPARK_SUBMIT,
    TOLLSPARK,
    check,
    complete,
    free_ports,
    is_listening,
    kill,
    latest,
    results,
    start,
    wait_for,
    workplace,
)
from tests.sample_run import QUICK

SERVER = "org.apache.spark.sql.connect.service.SparkConnectServer"


def main():
    folder, (port,) = workplace("connect"), free_ports(1)

    def run(name, **variables):
        command = [*TOLLSPARK, "run", *SAMPLE_INPUTS, "--output", folder / name, *QUICK]
        complete(command, folder / f"{name}.log", ENVIRONMENT | variables)
        return results(latest(folder / name))

    expected = run("classic")
    check(run("local", SPARK_REMOTE="local[2]") == expected, "SPARK_REMOTE=local[2] gives classic Spark's results")

    settings = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port}
    settings |= {"ui.enabled": "false", "sql.shuffle.partitions": 4}
    options = [part for key, value in settings.items() for part in ("--conf", f"spark.{key}={value}")]
    server = start([SPARK_SUBMIT, "--master", "local[2]", "--class", SERVER, *options], folder / "server.log")
    try:
        wait_for(lambda: is_listening(port) or server.poll() is not None, "the server")
        client = [sys.executable, "-m", "tests.drills.connect", folder, f"sc://127.0.0.1:{port}"]
        print(complete(client, folder / "client.log", ENVIRONMENT | {"JAVA_HOME": str(folder / "no-java")}), end="")
    finally:
        kill(server)
    check(results(latest(folder / "api")) == expected, "the Python API gives them on a server, from a DataFrame")
    check(results(latest(folder / "scored")) == expected, "`score` reproduces them there, from a catalog view")


def as_a_client(folder, url):
    import warnings
    from contextlib import nullcontext
    from unittest.mock import patch

    from pyspark.sql import SparkSession

    import tollspark
    from tests.sample_run import tollspark as command

    warnings.simplefilter("ignore")
    spark = SparkSession.builder.remote(url).config("spark.sql.session.timeZone", "Asia/Tokyo").getOrCreate()
    posts = spark.read.csv(str(SAMPLE / "targets.csv"), header=True, multiLine=True, escape='"')
    config = tollspark.open_run(f"{folder}/classic").manifest["config"]
    run = tollspark.run(SAMPLE / "sources.csv", posts, f"{folder}/api", config=config)
    check(spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo", "the caller's settings are put back")

    name = run.collections[0]
    scores = run.dataframe(spark).where(f"collection = '{name}'")
    scored = tollspark.SentimentTransformer(f"{folder}/api", name).transform(scores.select("text", "label"))
    rows = scored.collect()
    check(rows and all(row.label == row.sentiment.label for row in rows), "the transformer agrees with the run")

    posts.createOrReplaceTempView("mentions")
    score = ["score", "--run", f"{folder}/api", "--targets", "table://mentions", "--output"]
    check((done := command(*score, f"{folder}/scored")).code == 0, f"`score` ends well{done.err * bool(done.code)}")
    # One machine always shares its disks, so the driver's mark is put where the executors will not find it.
    with patch("tollspark.spark.preflight.marked", lambda path: nullcontext(f"{path}/missing")):
        refused = command(*score, f"{folder}/unshared")
    check(refused.code == 2 and "must be shared" in refused.err, "an unshared folder is named before any work")


if __name__ == "__main__":
    as_a_client(*sys.argv[1:]) if len(sys.argv) > 1 else main()
