"""A team's folder of tiny inputs, and its nightly command."""

import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.synthetic import posts
from tollspark import cli
from tollspark.store.output import Output, find_run

QUICK = (
    "--set",
    "transfer.validate_on_sources=false",
    "--set",
    "selection.n_sources=2",
    "--set",
    "output.report=false",
)
FIRST_DAY = datetime(2026, 3, 1, 12, tzinfo=UTC)


def exit_code(*arguments):
    with pytest.raises(SystemExit) as end:
        cli.main(list(map(str, arguments)))
    return end.value.code


def scores(run, collection=None):
    rows = [row for row in run.rows("scores") if collection in (None, row["collection"])]
    return {(row["collection"], row["id"]): row | {"run_id": None, "post_key": None} for row in rows}


def summary(run):
    return {row["collection"]: row for row in run.rows("summary")}


class Team:
    def __init__(self, folder):
        self.folder, self.out, self._saved = folder, folder / "out", folder.with_name("saved")
        folder.mkdir()
        self.output = Output(str(self.out))
        self.write_sources()
        for name in ("kettle", "tram"):
            self.write_target(name)

    def write_sources(self, flip_first_label=False):
        lines = ["collection,id,text,label"]
        for name in ("phone", "hotel"):
            texts, labels = posts(80, name)
            labels[0] ^= flip_first_label
            lines += [f"{name},{n},{text},{label}" for n, (text, label) in enumerate(zip(texts, labels, strict=True))]
        (self.folder / "sources.csv").write_text("\n".join(lines))

    def write_target(self, name, n_posts=70, topic=None, text_column="text", **shape):
        """Ten posts a day."""
        columns = {
            "id": [str(n) for n in range(n_posts)],
            text_column: posts(n_posts, topic or name, **shape)[0],
            "created_at": [FIRST_DAY + timedelta(days=n // 10) for n in range(n_posts)],
        }
        pq.write_table(pa.table(columns), self.target(name))

    def target(self, name):
        return self.folder / f"{name}.parquet"

    def arguments(self, targets=("kettle", "tram")):
        paths = [part for name in targets for part in ("--targets", self.target(name))]
        return ["--sources", self.folder / "sources.csv", *paths, "--output", self.out, *QUICK]

    def run(self, *options, targets=("kettle", "tram"), code=0):
        """The run that this made, if any."""
        before = set(self.output.run_ids())
        assert exit_code("run", *self.arguments(targets), *options) == code
        made = set(self.output.run_ids()) - before
        return self.output.run(made.pop()) if made else None

    def score(self, run, *targets):
        paths = [part for name in targets for part in ("--targets", self.target(name))]
        assert exit_code("score", "--run", run.folder, *paths, "--output", self.folder / "scored") == 0
        return scores(find_run(str(self.folder / "scored")))

    def query(self, sql):
        with duckdb.connect() as database:
            return database.execute((self.out / "views/duckdb.sql").read_text()).execute(sql).fetchall()

    def save(self):
        shutil.copytree(self.folder, self._saved)

    def restore(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self._saved, self.folder)
