"""TOLL alone, with 5 classes and 6 members, on real tweets."""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from benchmarks.corpora import load
from benchmarks.speed.measure import measure, verdict
from tollspark.core.settings import MemberSettings
from tollspark.learn.pivots import words_of
from tollspark.learn.toll import TOLL
from tollspark.model.decisions import expected_rank
from tollspark.training.sample import Collection
from tollspark.training.word_classifier import train_classifier


def toll(data: Path, work: Path, scale: float) -> None:
    """In a process of its own, whose peak memory includes loading the data and training the members."""
    report = work / "toll.txt"
    peak = measure(sys.executable, "-m", __name__, data, report).python_mb
    print(f"{report.read_text()}  peak memory, GB: {verdict(peak / 1000, 1)}")


def _time(data: Path) -> str:
    posts = load(data, "semeval2016")
    is_target = posts["split"] == "2016test"
    target, sources = Collection.of(posts["text"][is_target].tolist()[:20_000]), posts[~is_target]
    parts = [Collection.of(part["text"].tolist(), part["label"] + 2) for part in (sources[n::6] for n in range(6))]
    members = [train_classifier([part], 5, MemberSettings())[0] for part in parts]
    scores = np.array([expected_rank(member.log_odds(target.rows)) for member in members])
    rows, seconds = normalize(words_of(target.rows)), {}
    for n_posts in (200, 2000, 20_000):  # The first compiles.
        start = time.monotonic()
        TOLL(n_classes=5, band=0.4).fit(rows[:n_posts], scores[:, :n_posts])
        seconds[n_posts] = time.monotonic() - start
    return (
        f"TOLL on 20,000 posts, seconds: {verdict(seconds[20_000], 10)}\n"
        f"  against {seconds[2000]:.2f} s on 2,000: {verdict(seconds[20_000] / seconds[2000], 15)}\n"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        Path(sys.argv[2]).write_text(_time(Path(sys.argv[1])))
