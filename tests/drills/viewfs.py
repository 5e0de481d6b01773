"""Input, output and cache on a Hadoop file system that is not `file:`. Run: python -m tests.drills.viewfs

`viewfs://` is a mount table inside the JVM, so Python cannot open it, just as with `hdfs://` or `s3a://`.
"""

import json
import shutil
import sys

from tests.drills.common import SAMPLE, SAMPLE_INPUTS, SPARK_SUBMIT, check, complete, latest, results, workplace

ROOT = "viewfs://drill"
RUN = [
    *("run", "--sources", f"{ROOT}/in/sources.csv", "--targets", f"{ROOT}/in/targets.csv"),
    *("--output", f"{ROOT}/out/nightly", "--set", f"run.cache={ROOT}/cache/work"),
]


def main():
    folder = workplace("viewfs")
    mounts = []
    for name in ("in", "out", "cache"):
        (folder / name).mkdir()
        mounts += ["--conf", f"spark.hadoop.fs.viewfs.mounttable.drill.link./{name}={(folder / name).as_uri()}"]
    for name in ("sources.csv", "targets.csv"):
        shutil.copy(SAMPLE / name, folder / "in")
    complete([SPARK_SUBMIT, "--master", "local[2]", *mounts, __file__, folder], folder / "job.log")

    output, expected = folder / "out" / "nightly", results(latest(folder / "local"))
    nights = json.loads((folder / "nights.json").read_text())
    check(nights["cold"]["scores"] == nights["local"]["scores"], "a cold run gives the scores of local files")
    check(nights["cold"]["computed"] and not nights["refit"]["computed"], "--refit finds everything in the cache")
    check(nights["refit"]["scores"] == nights["cold"]["scores"], "and gives the same scores")
    check(results(latest(folder / "out" / "scored")) == expected, "`score` reproduces them, with shares and trends")
    check(nights["current"] == len(expected["scores"]), "the Spark SQL view has one row per post")
    check(nights["rolled_back"] == nights["cold"]["id"], "`runs rollback` moves LATEST back")
    check([run.name for run in output.glob("runs/*")] == [nights["refit"]["id"]], "`runs prune` removes the older run")
    check(results(latest(output)) == expected, "and leaves the latest whole")
    check(not (output / "cache").exists() and any((folder / "cache").rglob("*.npz")), "the cache is on its own mount")


def inside_spark(folder):
    """All the commands share one JVM, which holds the mount table."""
    from tollspark import cli
    from tollspark.session import spark_session
    from tollspark.store.output import find_run

    def tollspark(*arguments):
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as end:
            if end.code:
                raise

    def night(output, *arguments):
        tollspark(*arguments)
        run = find_run(output)
        scores = spark_session().read.parquet(run.uri("scores")).drop("run_id").collect()
        return {"id": run.id, "computed": run.manifest.computed, "scores": sorted(map(repr, scores))}

    output = f"{ROOT}/out/nightly"
    nights = {
        "cold": night(output, *RUN),
        "refit": night(output, *RUN, "--refit"),
        "local": night(f"{folder}/local", "run", *SAMPLE_INPUTS, "--output", f"{folder}/local"),
    }
    tollspark("score", "--run", output, "--targets", f"{ROOT}/in/targets.csv", "--output", f"{ROOT}/out/scored")
    with open(f"{folder}/out/nightly/views/spark.sql") as views:
        for statement in views.read().split(";")[:-1]:
            spark_session().sql(statement)
    nights["current"] = spark_session().table("tollspark_current").count()
    tollspark("doctor", "--targets", f"{ROOT}/in/targets.csv", "--output", output)
    tollspark("runs", "rollback", output)
    nights["rolled_back"] = find_run(output).id
    tollspark("runs", "rollback", output, "--to", nights["refit"]["id"])
    tollspark("runs", "prune", output, "--set", "retention.keep_runs=1", *RUN[-2:])
    tollspark("runs", "list", output)
    with open(f"{folder}/nights.json", "w") as stream:
        json.dump(nights, stream)


if __name__ == "__main__":
    inside_spark(sys.argv[1]) if len(sys.argv) > 1 else main()
