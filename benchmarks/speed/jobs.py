"""Whole jobs, each run as a user would and from an empty cache."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.corpora import SUITES
from benchmarks.speed.corpus import Generator
from benchmarks.speed.measure import fresh, manifest, measure, tollspark, verdict


def paper_size(data: Path, work: Path, scale: float) -> None:
    """75 collections of 10,000 posts, 4 of them targets; then a night with no change, and one with a new target."""
    generator, n_posts, folder = Generator(data), int(10_000 * scale), fresh(work / "paper-size")
    generator.write_collections(folder / "sources", range(4, 75), n_posts)
    generator.write_collections(folder / "targets", range(4), n_posts)
    job = ["run", "--sources", folder / "sources", "--targets", folder / "targets", "--output", folder / "out"]
    cold, cold_stages = tollspark(*job), manifest(folder / "out")["timings"]
    cached = tollspark(*job)
    script = Path(__file__).with_name("pooled_script.py")
    peer = measure(sys.executable, script, folder / "sources", folder / "targets", folder / "peer.parquet")
    generator.write_collections(folder / "targets", range(75, 76), n_posts)
    grown = tollspark(*job)
    print(f"75 collections of {n_posts:,} posts: cold {cold.seconds:.0f} s, scikit-learn {peer.seconds:.0f} s")
    print(f"  stages: {cold_stages}")
    print(f"  time against scikit-learn: {verdict(cold.seconds / peer.seconds, 3)}")
    print(f"  unchanged night, {cached.seconds:.0f} s, against cold: {verdict(cached.seconds / cold.seconds, 0.25)}")
    print(f"  with one new target: {grown.seconds:.0f} s, computing {manifest(folder / 'out')['computed']}")


def semeval(data: Path, work: Path, scale: float) -> None:
    folder = fresh(work / "semeval")
    folder.mkdir(parents=True)
    sources, targets = next(SUITES["semeval2016"].folds(data))
    sources.to_parquet(folder / "sources.parquet")
    targets.drop(columns="label").to_parquet(folder / "targets.parquet")
    inputs = ["--sources", folder / "sources.parquet", "--targets", folder / "targets.parquet"]
    seconds = tollspark("run", *inputs, "--output", folder / "out").seconds
    print(f"semeval2016, 100 sources and 100 targets, seconds: {verdict(seconds, 120)}")
    print(f"  stages: {manifest(folder / 'out')['timings']}")


def nights(data: Path, work: Path, scale: float) -> None:
    """A first night on 10 million target posts, 90% of them in one collection, and two that each add 1% in a file.

    Before the last, one post is purged.
    """
    generator, n_posts, folder = Generator(data), int(10_000_000 * scale), fresh(work / "nights")
    generator.write_targets(folder / "targets", n_posts, {"large": 0.9, "small": 0.05, "other": 0.05})
    job = ["run", "--sources", data / "products.parquet", "--targets", folder / "targets", "--output", folder / "out"]
    old_file = min((folder / "targets").iterdir())
    first, first_stages = tollspark(*job), manifest(folder / "out")["timings"]
    print(
        f"{n_posts:,} target posts: {first.seconds:.0f} s, Python {first.python_mb:.0f} MB, JVM {first.jvm_mb:.0f} MB"
    )
    print(f"  stages: {first_stages}")
    for night, what in enumerate(("with 1% more", "with 1% more after a purge"), 1):
        if night == 2:
            post = pq.read_table(old_file, columns=["id"])["id"][0].as_py()
            print(f"  purging one post: {tollspark('purge', '--id', post, folder / 'out').seconds:.0f} s")
        added = generator.table(np.full(n_posts // 100, "large"), seed=night).drop_columns("label")
        day = pa.repeat(pc.add(pc.max(added["created_at"]), timedelta(days=night)), len(added))
        pq.write_table(added.set_column(2, "created_at", day), folder / f"targets/new-{night}.parquet")
        later = tollspark(*job)
        print(f"  {what}, {later.seconds:.0f} s, against that: {verdict(later.seconds / first.seconds, 0.333)}")
        print(f"  stages: {manifest(folder / 'out')['timings']}")


def sample(data: Path, work: Path, scale: float) -> None:
    """First with nothing compiled, as just after installing."""
    os.environ["NUMBA_CACHE_DIR"] = str(fresh(work / "compiled"))
    first, again = (tollspark("demo", "--output", fresh(work / "sample")).seconds for _ in range(2))
    del os.environ["NUMBA_CACHE_DIR"]
    print(f"The bundled sample, seconds: first run {verdict(first, 40)}; later runs {verdict(again, 40)}")
