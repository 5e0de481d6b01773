"""What themes and events add to a whole run, in CPU seconds of all its processes."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.corpora import load
from benchmarks.speed.corpus import Generator

WITHOUT = "--set", "themes.count=0", "--set", "output.events=false"
LARGE_POSTS, REPEATS = 1_000_000, 2


def cost(data_folder: str) -> pd.DataFrame:
    """On the airline week and on a million generated posts, learning from the starter set alone.

    One cold run fills the cache. The compared runs then fit the themes and judge every day, and yet train and ingest
    nothing, so the share of a `cached` run is the worst case.
    """
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        work, week = Path(scratch), load(data_folder, "airlines")
        week.drop(columns="label").to_parquet(work / "week.parquet")
        Generator(Path(data_folder)).write_targets(work / "large", LARGE_POSTS, {"a": 0.9, "b": 0.05, "c": 0.05})
        for targets in ("week.parquet", "large"):
            job = "--targets", work / targets, "--set", f"run.cache={work}/cache"
            cold = _measure(work, *job, *WITHOUT)
            pairs = [(_measure(work, *job, *WITHOUT), _measure(work, *job)) for _ in range(REPEATS)]
            without, added = (pd.DataFrame(list(side)).min() for side in zip(*pairs, strict=True))
            extra = added["cpu"] - without["cpu"]
            rows.append(
                {"targets": targets, "cold": cold["cpu"], "cached": without["cpu"], "added": extra}
                | {"of cold": extra / cold["cpu"], "of cached": extra / without["cpu"]}
                | {"driver MB without": without["mb"], "driver MB with": added["mb"]}
            )
    return pd.DataFrame(rows)


def _measure(work: Path, *arguments: object) -> dict[str, float]:
    command = [sys.executable, "-m", "tollspark", "run", "--output", tempfile.mkdtemp(dir=work), *map(str, arguments)]
    seconds, peak = {}, 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, job.memory_info().rss)
                seconds |= {one.pid: sum(one.cpu_times()[:2]) for one in (job, *job.children(recursive=True))}
            time.sleep(0.2)
    if job.returncode:
        raise SystemExit(f"{' '.join(command)} ended with code {job.returncode}")
    return {"cpu": sum(seconds.values()), "mb": peak / 1e6}
