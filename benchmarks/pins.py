"""Pins results, to show that a change of the code moves none.

    python -m benchmarks.pins DATA_FOLDER PINS_FOLDER [CASE]...

A case that PINS_FOLDER lacks is saved there. Any other is run again and compared: ids, labels and shares must be
identical. Keep the folder outside the repository, since it is derived from the data.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.corpora import tweets
from tollspark import open_run

COLUMNS = {
    "scores": ["collection", "id", "post_key", "label", "status", "scored_by", "theme", "text_key"],
    "shares": ["collection", "label", "n_posts", "share", "low", "high"],
    "history/trends": ["collection", "day", "label", "n_posts", "share", "change"],
    "summary": ["collection", "status", "model_status", "n_given_labels"],
}
Commands = Iterator[list[object]]


def fold(folder: Path, posts: pd.DataFrame, held: pd.Series, *options: str) -> Commands:
    posts.loc[~held, ["collection", "id", "text", "label"]].to_parquet(folder / "sources.parquet")
    posts.loc[held, ["collection", "id", "text"]].to_parquet(folder / "targets.parquet")
    yield ["run", "--sources", "sources.parquet", "--targets", "targets.parquet", "--output", "out", *options]


def sibling(data: Path, folder: Path) -> Commands:
    posts = tweets(data)
    return fold(folder, posts, posts["collection"].isin(["United", "JetBlue", "US Airways"]))


def semeval2016(data: Path, folder: Path) -> Commands:
    posts = pd.read_parquet(data / "semeval2016.parquet")
    return fold(folder, posts, posts["split"] == "2016test")


def encoder(data: Path, folder: Path) -> Commands:
    posts = pd.read_parquet(data / "airlines.parquet").groupby("collection").head(200)
    options = "--accurate", "--set", "starter.join=false"
    return fold(folder, posts, posts["collection"] == "United", *options)


def dirty_feed(data: Path, folder: Path) -> Commands:
    """Overlapping exports with and without ids, an edit, a broken line, labels, a purge and a corrected time zone."""
    posts = pd.read_parquet(data / "airlines.parquet").query("collection == 'Southwest'").head(900)
    posts = posts.assign(id=posts["id"] + "-post", created_at=posts["created_at"].dt.tz_localize(None))
    posts[:40][["id"]].assign(collection="real", label=posts["label"].map({-1: "neg", 0: "neu", 1: "pos"})).to_csv(
        folder / "labels.csv", index=False
    )
    command = ["run", "--targets", "real", "--targets", "numbered", "--targets", "nameless", "--output", "out"]
    for night, extra in enumerate([["--labels", "labels.csv"], [], ["--set", "input.time_zone=America/Chicago"]]):
        rows = posts[250 * night : 250 * night + 400][["id", "created_at", "text"]].copy()
        rows.iloc[0, -1] += " (edited)" * night
        for name, own in (
            ("real", rows),
            ("numbered", rows.assign(id=range(400))),
            ("nameless", rows.drop(columns="id")),
        ):
            (folder / name).mkdir(exist_ok=True)
            (folder / name / f"{night}.csv").write_text(own.to_csv(index=False) + "broken\n")
        yield [*command, *extra]
        yield ["purge", "--id", posts["id"].iloc[night + 5], "out"]


CASES = {case.__name__: case for case in (sibling, semeval2016, encoder, dirty_feed)}


def results(data: Path, name: str) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        for words in CASES[name](data, Path(scratch)):
            command = [sys.executable, "-m", "tollspark", *map(str, words)]
            subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        run = open_run(f"{scratch}/out")
        return {
            table: run.table(table, own).to_pandas().sort_values(own[:3], ignore_index=True)
            for table, own in COLUMNS.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("pins", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments, moved = parser.parse_args(), []
    arguments.pins.mkdir(parents=True, exist_ok=True)
    for name in arguments.cases or CASES:
        for table, rows in results(arguments.data.resolve(), name).items():
            path = arguments.pins / f"{name}-{table.replace('/', '-')}.parquet"
            if not path.exists():
                rows.to_parquet(path)
                print(f"{name} {table}: {len(rows):,} rows saved", flush=True)
                continue
            is_same = pd.read_parquet(path).to_csv() == rows.to_csv()
            print(f"{name} {table}: {len(rows):,} rows, {'identical' if is_same else 'MOVED'}", flush=True)
            moved += [name] * (not is_same)
    sys.exit(bool(moved))


if __name__ == "__main__":
    main()
