"""Inputs, output and cache on a real S3 server, on loopback. Run: python -m tests.drills.s3 [PATH_OF_WEED]

The server is SeaweedFS's `weed`. PySpark from pip has no connector for `s3://`, so all goes through `pyarrow.fs`.
"""

import json
import os
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
from pyarrow import fs

from tests.drills.common import (
    ENVIRONMENT,
    SAMPLE,
    SAMPLE_INPUTS,
    TOLLSPARK,
    check,
    free_ports,
    is_listening,
    kill,
    latest,
    results,
    start,
    wait_for,
    workplace,
)
from tests.sample_run import QUICK, tollspark

KEY, SECRET, OUTPUT = "drill", "only-for-this-drill", "s3://drill/out"
FILE_POSTS = 100_000
TARGETS = ["--targets", "s3://drill/in/targets.csv"]
RUN = ["run", "--sources", "s3://drill/in/sour*.csv", *TARGETS, "--output", OUTPUT, *QUICK]


def start_server(weed, folder):
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [user]}))
    (folder / "data").mkdir()
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=keys.json", "-s3.port.iceberg=0", "-dir=data"]
    options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=40"]
    options += [f"-{name}={port}" for name, port in ports.items()]
    return start([weed, "server", *options], folder / "server.log"), ports["s3.port"]


@contextmanager
def s3_server(weed, folder):
    """Yields the store, with an empty bucket `drill`, and the environment for jobs. This process gets it too."""
    server, port = start_server(weed, folder)
    access = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    os.environ.update(access)
    try:
        wait_for(lambda: is_listening(port), "the server")
        store = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, endpoint_override=access["AWS_ENDPOINT_URL"], allow_bucket_creation=True
        )
        store.create_dir("drill")
        yield store, ENVIRONMENT | access
    finally:
        kill(server)


def main(weed="weed"):
    folder = workplace("s3")
    with s3_server(weed, folder) as (store, environment):
        for name in ("sources.csv", "targets.csv"):
            fs.copy_files(str(SAMPLE / name), f"drill/in/{name}", destination_filesystem=store)
        drill(folder, store, environment)
        large_files(folder, store)


def drill(folder, store, environment):
    from tollspark.store.output import Output, find_run

    def command(*arguments):
        if (result := tollspark(*arguments)).code:
            sys.exit(f"FAILED: {arguments[0]}: {result.err}")
        return result.out

    def fetched(output):
        copy = folder / f"copy-{time.monotonic_ns()}"
        for table in ("scores", "shares", "trends"):
            (copy / table).mkdir(parents=True)
            for number, part in enumerate(find_run(output).parts(table)):
                fs.copy_files(part.removeprefix("s3://"), f"{copy}/{table}/{number}", source_filesystem=store)
        return results(copy)

    command("run", *SAMPLE_INPUTS, "--output", folder / "local", *QUICK)
    expected, output = results(latest(folder / "local")), Output(OUTPUT)

    job = start([*TOLLSPARK, *RUN], folder / "killed.log", environment)
    wait_for(lambda: output.files.children(f"{OUTPUT}/cache/v1") or job.poll() is not None, "the ingest", 0.5)
    kill(job)
    check(output.latest() is None and len(output.files.children(f"{OUTPUT}/_running")) == 1, "a kill publishes nothing")
    command(*RUN)
    check(fetched(OUTPUT) == expected, "the next run gives the scores, shares and trends of local files")
    check(output.run_ids() == output.published() and not output.running(), "and clears away the killed one")
    digests = find_run(OUTPUT).manifest.inputs["targets"].digests.values()
    check(all(digest.startswith("etag:") for digest in digests), "inputs are told by their ETags")

    command("score", "--run", OUTPUT, *TARGETS, "--output", "s3://drill/scored")
    check(fetched("s3://drill/scored") == expected, "`score` reproduces the run")

    job = start([*TOLLSPARK, *RUN], folder / "second.log", environment)
    wait_for(lambda: output.running() or job.poll() is not None, "the other run", 0.5)
    command(*RUN, "--set", "output.text=false")  # Its samples of the scores are drawn as a large run's are.
    check(job.wait() == 0 and len(output.published()) == 3, "two runs at once are both published")
    check(command("runs", "list", OUTPUT).count("published") == 2, "`runs list` shows the history")
    before = fetched(OUTPUT)
    command("runs", "prune", OUTPUT, "--set", "retention.keep_runs=1")
    wait_for(lambda: len(output.run_ids()) == 1, "the server to forget emptied folders", 0.5)
    check(output.run_ids() == [output.latest()] and fetched(OUTPUT) == before, "`runs prune` leaves the latest whole")

    command("purge", OUTPUT, "--id", gone := before["scores"][0]["id"])
    rest = [row for row in before["scores"] if row["id"] != gone]
    check(fetched(OUTPUT)["scores"] == rest, "`purge` removes a post")
    left = store.get_file_info(fs.FileSelector("drill/out/cache", allow_not_found=True, recursive=True))
    check(not any("/targets-" in entry.path and "/posts-" in entry.path for entry in left), "and its cached piece")


def large_files(folder, store):
    """Files that are scored in the pass that reads them. The second night's file repeats some posts of the first."""
    from tollspark.store.output import find_run

    posts = pd.read_csv(SAMPLE / "targets.csv", dtype=str).sample(3 * FILE_POSTS, replace=True, random_state=0)
    posts["id"] = [f"p{number}" for number in range(len(posts))]
    posts["text"] += " " + posts["id"]
    (feed := folder / "feed").mkdir()

    def scored(targets, output):
        if (result := tollspark("score", "--run", folder / "local", "--targets", targets, "--output", output)).code:
            sys.exit(f"FAILED: score: {result.err}")
        run = find_run(str(output))
        rows = pa.Table.from_batches(run.batches("scores")).drop_columns("run_id").sort_by("id")
        return rows, run.manifest.counts, {path.rsplit("/", 1)[1] for path in run.parts("scores")}

    for night, start_at in enumerate((0, 2 * FILE_POSTS - 10)):
        part = posts[start_at : start_at + 2 * FILE_POSTS]
        part.to_parquet(file := feed / f"{night}.parquet", index=False, compression=None, use_dictionary=False)
        fs.copy_files(str(file), f"drill/feed/{file.name}", destination_filesystem=store)
        *remote, names = scored("s3://drill/feed", "s3://drill/large")
        *local, _ = scored(feed, folder / f"large-{night}")
        check(remote == local and len(names) > night, f"night {night + 1} of large files equals a local one")


if __name__ == "__main__":
    main(*sys.argv[1:])
