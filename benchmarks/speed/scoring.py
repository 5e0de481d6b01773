"""`tollspark score` as a whole command, start-up included, beside a Spark script that scores the same posts."""

import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.corpora import load
from benchmarks.speed.corpus import Generator
from benchmarks.speed.measure import Measured, fresh, manifest, measure, tollspark, verdict
from benchmarks.speed.peer import WORDS


def _posts(data: Path, work: Path, n_posts: int) -> Path:
    if not (folder := work / f"scoring-{n_posts}").exists():
        Generator(data).write_targets(folder, n_posts, {"large": 1.0})
    return folder


def _score(data: Path, work: Path, *arguments: object) -> Measured:
    """With a model that was adapted to such posts from the product collections, and into an empty folder."""
    if not (work / "model/LATEST").exists():
        inputs = ["--sources", data / "products.parquet", "--targets", _posts(data, work, 50_000)]
        tollspark("run", *inputs, "--output", work / "model")
    fresh(work / "scored")
    return tollspark("score", "--run", work / "model", "--output", work / "scored", *arguments)


def _peer(data: Path, work: Path, posts: Path, scores: bool = True) -> float:
    if not (model := work / "peer.pickle").exists():
        training = load(data, "products").head(20_000)
        fitted = LogisticRegression(tol=0.01).fit(WORDS.transform(training["text"]), training["label"])
        model.write_bytes(pickle.dumps(fitted))
    return measure(sys.executable, "-m", "benchmarks.speed.peer", posts, work / "peer", *[model] * scores).seconds


def scoring(data: Path, work: Path, scale: float) -> None:
    """10 million Parquet posts, and a tenth of them."""
    n_posts = int(10_000_000 * scale)
    small = _score(data, work, "--targets", _posts(data, work, n_posts // 10))
    ours = _score(data, work, "--targets", posts := _posts(data, work, n_posts))
    stages, peer, empty = (
        manifest(work / "scored")["timings"],
        _peer(data, work, posts),
        _peer(data, work, posts, False),
    )
    print(f"{n_posts:,} posts: tollspark {ours.seconds:.0f} s, scikit-learn {peer:.0f} s, an empty pass {empty:.0f} s")
    print(f"  stages: {stages}")
    print(f"  speed against scikit-learn: {verdict(peer / ours.seconds, 2.5, at_least=True)}")
    print(f"  time against the empty pass: {ours.seconds / empty:.2f}")
    print(f"  time against a tenth of the posts, {small.seconds:.0f} s: {verdict(ours.seconds / small.seconds, 11)}")
    print(f"  the driver's {ours.python_mb:.0f} MB against that: {verdict(ours.python_mb / small.python_mb, 1.2)}")
    print(f"  the JVM, which is the executor too: {ours.jvm_mb:.0f} MB against {small.jvm_mb:.0f} MB")


def listening(data: Path, work: Path, scale: float) -> None:
    """A million posts with 20 keyword themes, a filter and own words, against the same without. The best of three."""
    keywords = "flight bag gate seat service phone app weather car debate store hour plane crew ticket price".split()  # noqa: SIM905
    settings = [f'themes.keywords.{word}=["{word}"]' for word in (*keywords, "battery", "delay", "food", "driver")]
    settings += ['lexicon.words={ sick = "positive", killer = "neutral", "red eye" = "negative" }']
    settings += ['relevance.exclude=["sxsw", "giveaway"]']
    inputs = ["--sources", data / "products.parquet", "--targets", _posts(data, work, 50_000)]
    tollspark("run", *inputs, "--output", fresh(work / "full"), *(part for one in settings for part in ("--set", one)))
    posts = ["--targets", _posts(data, work, n_posts := int(1_000_000 * scale))]
    times = [[_score(data, work, *posts, *run).seconds for run in ([], ["--run", work / "full"])] for _ in range(3)]
    plain, full = map(min, zip(*times, strict=True))
    print(f"{n_posts:,} posts: {plain:.1f} s, and with them {full:.1f} s: {verdict(full / plain, 1.15)}")


def routes(data: Path, work: Path, scale: float) -> None:
    """2 million posts as Parquet, CSV and JSON Lines, behind a Hadoop URI, and through Spark Connect."""
    posts = _posts(data, work, n_posts := int(2_000_000 * scale))
    for kind in ("csv", "jsonl"):
        fresh(work / kind).mkdir()
    for part in posts.iterdir():
        (table := pd.read_parquet(part)).to_csv(work / "csv" / f"{part.stem}.csv", index=False)
        table.to_json(work / "jsonl" / f"{part.stem}.jsonl", orient="records", lines=True, date_format="iso")
    folders = {"Parquet": posts, "CSV": work / "csv", "JSON Lines": work / "jsonl"}
    seconds = {name: _score(data, work, "--targets", folder).seconds for name, folder in folders.items()}
    mount = f"--conf spark.hadoop.fs.viewfs.mounttable.bench.link./work={work.as_uri()} pyspark-shell"
    with mock.patch.dict(os.environ, PYSPARK_SUBMIT_ARGS=mount):
        remote = ["--targets", f"viewfs://bench/work/{posts.name}", "--output", "viewfs://bench/work/scored"]
        seconds["Parquet behind a Hadoop URI"] = _score(data, work, *remote).seconds
    with mock.patch.dict(os.environ, SPARK_REMOTE=f"local[{os.cpu_count()}]"):
        seconds["Parquet through Spark Connect"] = _score(data, work, "--targets", posts).seconds
    print(f"{n_posts:,} posts; scikit-learn takes {(peer := _peer(data, work, posts)):.0f} s on local Parquet")
    for name, own in seconds.items():
        print(f"  {name:30} {own:4.0f} s, {peer / own:.2f} times its speed")
