"""What themes and events add to a whole run."""

import resource
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.corpora import load
from benchmarks.speed.corpus import Generator
from benchmarks.speed.measure import tollspark

WITHOUT = "--set", "themes.count=0", "--set", "output.events=false"
LARGE_POSTS = 1_000_000


def cost(data_folder: str) -> pd.DataFrame:
    """On the airline week and on a million generated posts: a first run, and a run that reuses its models."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        work, week = Path(scratch), load(data_folder, "airlines")
        products = load(data_folder, "products")
        products[~products["collection"].isin(week["collection"])].to_parquet(work / "sources.parquet")
        week.drop(columns="label").to_parquet(work / "week.parquet")
        Generator(Path(data_folder)).write_targets(work / "large", LARGE_POSTS, {"a": 0.9, "b": 0.05, "c": 0.05})
        for targets in ("week.parquet", "large"):
            for themes, options in (("without", WITHOUT), ("with", ())):
                shutil.rmtree(output := work / "out", ignore_errors=True)
                inputs = "--sources", work / "sources.parquet", "--targets", work / targets, "--output", output
                for run in ("first", "next"):
                    before = _cpu_seconds()
                    measured = tollspark("run", *inputs, *options)
                    figures = {"seconds": measured.seconds, "cpu": _cpu_seconds() - before, "mb": measured.python_mb}
                    rows.append({"targets": targets, "run": run, "themes": themes} | figures)
    table = pd.DataFrame(rows).pivot(index=["targets", "run"], columns="themes")
    return table.assign(
        **{f"{name} added": table[name, "with"] / table[name, "without"] - 1 for name in ("seconds", "cpu")}
    )


def _cpu_seconds() -> float:
    """Of finished child processes: the driver's Python, which does most of the added work."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
