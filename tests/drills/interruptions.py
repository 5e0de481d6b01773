"""SIGKILL of run, tuning, score, purge and prune at random moments, on local files and on S3.

Run: python -m tests.drills.interruptions [--kills 6] [--seed 0] [--weed PATH] [--skip NAME]. It needs the
encoder extra.
After each kill, every published run must be whole. Starting the command again must give an undisturbed one's result.
"""

import argparse
import io
import itertools
import random
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq

from tests.drills.common import SAMPLE, SAMPLE_INPUTS, TOLLSPARK, check, complete, family, kill, start, workplace
from tests.drills.s3 import s3_server
from tests.encoder import tiny
from tests.sample_run import QUICK, read_csv
from tollspark.fs.files import walk
from tollspark.store.output import Output

# The tiny encoder is tuned within seconds, so it must save its state more often for a restart to resume from it.
OFTEN_SAVING = [
    sys.executable,
    "-c",
    "import tollspark.cli, tollspark.training.tuning as t; t._CHECKPOINT_SECONDS = 0.1; tollspark.cli.main()",
]
SCORES = ["collection", "id", "label", "score", "scored_by"]


def contents(output):
    """The scores and shares of each published run, oldest first. A missing or torn file raises."""

    def rows(run, name, columns):
        assert run.is_whole(), f"{run.folder} is published without its manifest"
        parts = [pq.ParquetFile(io.BytesIO(output.files.read(part))).read(columns) for part in run.parts(name)]
        return sorted(zip(*pa.concat_tables(parts).to_pydict().values(), strict=True))

    runs = map(output.run, output.published())
    return [(rows(run, "scores", SCORES), rows(run, "shares", ["collection", "label", "share"])) for run in runs]


def runs_with_files(output):
    """SeaweedFS lists an emptied folder for a while longer."""
    return [run_id for run_id in output.run_ids() if list(walk(output.files, output.run(run_id).folder))]


class Place:
    """A local folder or a bucket, and the commands that work in it."""

    def __init__(self, root, logs, environment, generator):
        self.root, self.logs, self.environment, self.generator = root, logs, environment, generator
        self._numbers = itertools.count()

    def copy_of(self, earlier):
        output = Output(f"{self.root}/{next(self._numbers)}")
        for path in filter(lambda path: path.is_file(), earlier.rglob("*")):
            if not (name := path.relative_to(earlier).as_posix()).startswith("cache/"):
                output.files.write(output.path(name), path.read_bytes())
        return output

    def finish(self, command):
        complete(command, self.logs / f"{next(self._numbers)}.log", self.environment)

    def watch(self, command, is_working, seconds=None):
        """Kill it within `seconds` of starting work, and return whether it was in time. Without them, time it."""
        job = start(command, log := self.logs / f"{next(self._numbers)}.log", self.environment)
        while job.poll() is None and not is_working(log):
            time.sleep(0.002)
        began = time.monotonic()
        deadline, members = began + (self.generator.uniform(0, seconds) if seconds else 1200), family(job)
        while job.poll() is None and time.monotonic() < deadline and is_working(log):
            time.sleep(0.002)
        if seconds is None:
            worked = time.monotonic() - began
            check(job.wait() == 0, "an undisturbed command ends well")
            return worked
        in_time = job.poll() is None and is_working(log)
        kill(job, members if seconds < 1 else None)  # Finding them takes longer than a short command lasts.
        return in_time


def is_tuning(log):
    return "Tuning" in (log.read_text().splitlines() or [""])[-1]


def drill_job(place, earlier, name, words, n_kills):
    """Each start resumes the last. A kill that comes after the work is done is not counted."""

    def watch(output, seconds=None):
        dead = set(output.files.children(output.path("_running")))

        def is_working(log):
            return is_tuning(log) if name == "tuning" else set(output.files.children(output.path("_running"))) - dead

        return place.watch([*words, output.folder], is_working, seconds)

    seconds = watch(undisturbed := place.copy_of(earlier))
    *before, expected = contents(undisturbed)
    output, n_hits = place.copy_of(earlier), 0
    while n_hits < n_kills:
        # A resumed start has less left to do.
        n_hits += (hit := bool(watch(output, seconds * (0.25 if name == "tuning" else 0.9))))
        found = contents(output)
        assert found[: len(before)] == before and all(run == expected for run in found[len(before) :]), output.folder
        if not hit and name == "tuning":
            place.finish([*words, output.folder])
            assert contents(output)[-1] == expected, output.folder
            output = place.copy_of(earlier)
    place.finish([*words, output.folder])
    check(contents(output)[-1] == expected, f"{name}: after {n_hits} kills, a restart gives the undisturbed result")
    check(runs_with_files(output) == output.published() and not output.running(), "and no dead run is left")
    return n_hits


def drill_maintenance(place, earlier, name, words, n_kills):
    def watch(output, seconds=None):
        return place.watch([*words, output.folder], lambda _: output.lock.is_held(), seconds)

    before = contents(undisturbed := place.copy_of(earlier))[-1]
    seconds, expected, n_hits = watch(undisturbed), contents(undisturbed), 0
    assert expected != contents(Output(str(earlier))), f"{name} changed nothing"
    while n_hits < n_kills:
        n_hits += watch(output := place.copy_of(earlier), seconds)
        for scores, _ in contents(output):
            assert set(expected[-1][0]) <= set(scores) <= set(before[0]), output.folder
        place.finish([*words, output.folder])
        assert contents(output) == expected, output.folder
        assert runs_with_files(output) == undisturbed.published(), output.folder
    check(n_hits == n_kills, f"{name}: after each of {n_hits} kills, all runs were whole, and a restart finished it")
    return n_hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=6, help="of each command in each place")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weed", default="weed")
    parser.add_argument("--skip", action="append", default=[], help="a command, `local` or `s3`")
    arguments, folder = parser.parse_args(), workplace("interruptions")
    earlier, run = folder / "earlier", ["run", *SAMPLE_INPUTS, *QUICK, "--refit"]
    score = [*TOLLSPARK, "score", "--run", earlier, "--targets", SAMPLE / "targets.csv", "--output"]
    complete([*TOLLSPARK, *run, "--output", earlier], folder / "earlier.log")
    for _ in range(3):
        complete([*score, earlier], folder / "earlier.log")
    encoder = tiny.save_model(folder / "encoder")
    ids = [word for row in read_csv(SAMPLE / "targets.csv")[::50] for word in ("--id", row["id"])]
    commands = [
        (drill_maintenance, "purge", [*TOLLSPARK, "purge", *ids]),
        (drill_maintenance, "prune", [*TOLLSPARK, "runs", "prune", "--set", "retention.keep_runs=1"]),
        (drill_job, "score", score),
        (drill_job, "run", [*TOLLSPARK, *run, "--output"]),
        (drill_job, "tuning", [*OFTEN_SAVING, *run, "--set", f"encoder.model={encoder}", "--output"]),
    ]
    commands, n_kills = [one for one in commands if one[1] not in arguments.skip], 0
    with s3_server(arguments.weed, folder) as (_, environment):
        for name, root in (("local", folder / "outputs"), ("s3", "s3://drill")):
            if name in arguments.skip:
                continue
            print(f"On {root}:", flush=True)
            (logs := folder / f"{name}-logs").mkdir()
            place = Place(root, logs, environment, random.Random(arguments.seed))
            n_kills += sum(drill(place, earlier, *command, arguments.kills) for drill, *command in commands)
    print(f"{n_kills} kills")


if __name__ == "__main__":
    main()
