"""SIGKILL at random moments of every stage. Run: python -m tests.drills.kills [--kills 30] [--seed 0]

A chain starts from yesterday's run and an empty cache. The job is killed once in each stage, and each start resumes
the last. The start that ends the chain must give the result of an undisturbed run.
"""

import argparse
import json
import random
import shutil
import threading
import time
from collections import Counter

import duckdb

from tests.drills.common import SAMPLE, TOLLSPARK, check, complete, family, kill, latest, results, start, workplace

LOGGED = ("ingest", "sample", "profile", "validate", "select", "train", "adapt", "score", "summarise", "report")
STAGES = (*LOGGED, "publish")


def command(output, targets, *options):
    return [*TOLLSPARK, "run", "--sources", SAMPLE / "sources.csv", "--targets", targets, "--output", output, *options]


def stages_done(log):
    logged = {words[1] for line in log.read_text().splitlines() if len(words := line.split()) > 1}
    return len(logged.intersection(LOGGED))


class Job:
    """One start, watched from outside: by its claim, its log and its manifest."""

    def __init__(self, output, log):
        self.output, self.log, self._earlier = output, log, set(output.glob("_running/*.json"))
        # --refit makes every start pass through all the stages, also when a kill came after publishing.
        self.process = start(command(output, SAMPLE / "targets.csv", "--refit"), log)
        self._members = None
        self._wait(self._claims)
        self.run = output / "runs" / self._claims().pop().stem

    def reach(self, stage):
        if stage == "publish":
            self.reach(LOGGED[-1])
            self._members = family(self.process)  # Publishing is over sooner than they can be found.
            self._wait((self.run / "manifest.json").exists, pause=0.001)
        else:
            self._wait(lambda: stages_done(self.log) >= LOGGED.index(stage))

    def linger(self, stage, seconds):
        """No longer than the stage lasts, since a resumed one is shorter than the one that was timed."""
        if stage == "publish":
            time.sleep(seconds)
        else:
            deadline = time.monotonic() + seconds
            self._wait(lambda: time.monotonic() > deadline or stages_done(self.log) > LOGGED.index(stage))

    def kill(self):
        """Returns the stage that it was in."""
        kill(self.process, self._members)
        if (self.run / "manifest.json").exists():
            return "publish" if self._claims() else "finished"
        return LOGGED[min(stages_done(self.log), len(LOGGED) - 1)]

    def time_stages(self):
        starts = []
        for stage in STAGES:
            self.reach(stage)
            starts.append(time.monotonic())
        self._wait(lambda: not self._claims(), pause=0.001)
        ends = [*starts[1:], time.monotonic()]
        return {stage: end - begin for stage, begin, end in zip(STAGES, starts, ends, strict=True)}

    def _claims(self):
        return set(self.output.glob("_running/*.json")) - self._earlier

    def _wait(self, condition, pause=0.02):
        while not condition():
            if self.process.poll() is not None and not condition():
                raise SystemExit(f"FAILED: the job ended by itself; see {self.log}")
            time.sleep(pause)


class Reader(threading.Thread):
    """Keeps reading through LATEST and through the DuckDB view, and notes anything that is not a whole run."""

    def __init__(self, output, whole):
        super().__init__(daemon=True)
        self.output, self.whole, self.reads, self.faults, self.done = output, whole, 0, [], threading.Event()
        self._database = duckdb.connect(config={"threads": 1})

    def run(self):
        while not self.done.wait(1):
            self.look(through_view=False)

    def look(self, through_view=True):
        self.reads += 1
        try:
            assert results(latest(self.output)) in self.whole, "LATEST names a partial run"
            json.loads((latest(self.output) / "manifest.json").read_text())
            if through_view:
                self._database.execute((self.output / "views" / "duckdb.sql").read_text())
                seen = self._database.sql("SELECT run_id, count(*) FROM tollspark_current GROUP BY 1").fetchall()
                assert seen == [(latest(self.output).name, len(results(latest(self.output))["scores"]))], seen
        except Exception as error:
            self.faults.append(repr(error))


def chain(folder, name, whole, seconds, generator):
    output = folder / name
    shutil.copytree(folder / "yesterday", output, ignore=shutil.ignore_patterns("cache"))
    for view in (output / "views").glob("*.sql"):
        view.write_text(view.read_text().replace(str(folder / "yesterday"), str(output)))
    reader, hits = Reader(output, whole), []
    reader.start()
    for stage in STAGES:
        job = Job(output, folder / f"{name}-{stage}.log")
        job.reach(stage)
        job.linger(stage, generator.uniform(0, 0.8 * seconds[stage]))
        hits.append(job.kill())
        reader.look()
    complete(command(output, SAMPLE / "targets.csv", "--refit"), folder / f"{name}-last.log")
    reader.done.set()
    reader.join()
    reader.look()

    print(f"{name}: killed in {', '.join(hits)}")
    check(not reader.faults, f"all {reader.reads} reads saw a whole run {reader.faults[:1] or ''}")
    check(results(latest(output)) == whole[-1], "the resumed result equals the undisturbed one")
    check(not json.loads((latest(output) / "manifest.json").read_text())["computed"], "no model was trained again")
    runs, indexed = ({path.stem for path in output.glob(f"{part}/2*")} for part in ("runs", "index"))
    check(runs == indexed and not list(output.glob("_running/*.json")), "no dead run is left")
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder, generator = workplace("kills"), random.Random(arguments.seed)

    (folder / "fewer.csv").write_text("".join((SAMPLE / "targets.csv").read_text().splitlines(keepends=True)[:50]))
    complete(command(folder / "yesterday", folder / "fewer.csv"), folder / "yesterday.log")
    # Changes are measured from a target's first night, so this run needs the same past.
    shutil.copytree(folder / "yesterday", folder / "undisturbed", ignore=shutil.ignore_patterns("cache"))
    undisturbed = Job(folder / "undisturbed", folder / "undisturbed.log")
    seconds = undisturbed.time_stages()
    check(undisturbed.process.wait() == 0, "an undisturbed run ends well")
    whole = [results(latest(folder / name)) for name in ("yesterday", "undisturbed")]

    hits, n_chains = Counter(), 0
    while hits.total() < arguments.kills:
        n_chains += 1
        hits.update(hit for hit in chain(folder, f"chain{n_chains}", whole, seconds, generator) if hit != "finished")
    print(f"{hits.total()} kills in {n_chains} chains: {', '.join(f'{stage} {hits[stage]}' for stage in STAGES)}")


if __name__ == "__main__":
    main()
