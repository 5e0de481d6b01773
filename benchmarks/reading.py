"""Show that the driver's memory does not grow with the input: ingest a small and a large JSON Lines file.

    python benchmarks/reading.py --folder SCRATCH [--small-mb 200] [--large-mb 2000] [--heap 1g]

Each size runs in a fresh process, in local mode. The JVM figures include Spark's executor, which shares that
process: "live heap" is the most that any garbage collection left behind, while the resident size also shows how much
of the allowed heap the JVM chose to use.
"""

import argparse
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

MB = 1 << 20
FIGURES = ("Python driver MB", "JVM live heap MB", "JVM resident MB", "largest worker MB", "seconds")


def write_posts(path: Path, megabytes: int) -> int:
    """Flattened API v2 posts with made-up words. Returns how many."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(20_000)]
    count = size = 0
    with path.open("w") as file:
        while size < megabytes * MB:
            post_id = str(1_800_000_000_000_000_000 + count)
            post = {
                "id": post_id,
                "text": " ".join(chance.choices(words, k=chance.randint(5, 40))),
                "created_at": f"2026-03-{1 + count % 28:02}T{count % 24:02}:{count % 59:02}:00.000Z",
                "lang": "en",
                "author_id": str(chance.getrandbits(60)),
                "edit_history_tweet_ids": [post_id],
                "public_metrics": {"retweet_count": 0, "reply_count": 1, "like_count": count % 50, "quote_count": 0},
            }
            size += file.write(json.dumps(post) + "\n")
            count += 1
    return count


def watch(peaks: dict[str, float], done: threading.Event) -> None:
    while not done.wait(0.1):
        for child in psutil.Process().children(recursive=True):
            try:
                figure = "JVM resident MB" if child.name() == "java" else "largest worker MB"
                peaks[figure] = max(peaks.get(figure, 0), child.memory_info().rss / MB)
            except psutil.Error:
                continue


def measure(path: Path) -> dict[str, float]:
    from tollspark.inputs.paths import resolve
    from tollspark.inputs.settings import InputSettings, InputSpec
    from tollspark.pipeline.ingest import ingest
    from tollspark.session import spark_session

    log = path.with_suffix(".gc")
    os.environ["JAVA_TOOL_OPTIONS"] = f"-Xlog:gc:file={log}"
    spark = spark_session()
    peaks: dict[str, float] = {}
    done = threading.Event()
    watcher = threading.Thread(target=watch, args=(peaks, done), daemon=True)
    watcher.start()
    start = time.monotonic()
    found = ingest(spark, resolve([InputSpec.parse(str(path))]), "targets", InputSettings(), f"{path}.out")
    seconds = time.monotonic() - start
    done.set()
    watcher.join()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peaks | {
        "posts": found.counts.kept,
        "seconds": seconds,
        "Python driver MB": resident / MB,
        "JVM live heap MB": max(map(int, re.findall(r"M->(\d+)M", log.read_text()))),
    }


def run(folder: Path, megabytes: int, heap: str) -> dict[str, float]:
    scratch = Path(tempfile.mkdtemp(dir=folder))
    try:
        written = write_posts(scratch / "posts.jsonl", megabytes)
        command = [sys.executable, __file__, "--folder", str(scratch), "--measure"]
        environment = os.environ | {"TOLLSPARK_DRIVER_MEMORY": heap}
        answer = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    finally:
        shutil.rmtree(scratch)
    figures = json.loads(answer.stdout.splitlines()[-1])
    if figures["posts"] != written:
        raise SystemExit(f"{written:,} posts were written, but {figures['posts']:,} were kept")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, required=True, help="with room for twice the large file")
    parser.add_argument("--small-mb", type=int, default=200)
    parser.add_argument("--large-mb", type=int, default=2000)
    parser.add_argument("--heap", default="1g")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.folder / "posts.jsonl")))
        return
    arguments.folder.mkdir(parents=True, exist_ok=True)
    small, large = (run(arguments.folder, size, arguments.heap) for size in (arguments.small_mb, arguments.large_mb))
    print(f"{'':20}{arguments.small_mb:>9} MB{arguments.large_mb:>9} MB   ratio")
    for figure in ("posts", *FIGURES):
        print(f"{figure:20}{small[figure]:12,.0f}{large[figure]:12,.0f}{large[figure] / small[figure]:8.2f}")


if __name__ == "__main__":
    main()
