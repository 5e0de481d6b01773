"""Exports of one feed, scored night after night with a saved run's models, which is quicker than training."""

import os
from datetime import datetime, timedelta
from itertools import count

import duckdb
import pyarrow.parquet as pq

from tests.sample_run import tollspark, write_csv
from tests.synthetic import word
from tollspark.store.output import find_run

START = datetime(2026, 3, 1)


def real_id(number):
    return str(10**18 + 7919 * number)


def text_of(number, edit=0):
    return " ".join(["the", word("post", number), word("edit", number, edit), word("end", number % 3)])


def post(number, **changes):
    """Six posts a day, whose times name no zone."""
    return {"id": real_id(number), "text": text_of(number), "date": str(START + timedelta(hours=4 * number))} | changes


def numbered(posts, first=1):
    return [one | {"id": number} for number, one in enumerate(posts, first)]


def without(column, posts):
    return [{name: value for name, value in one.items() if name != column} for one in posts]


def holders(folder, text):
    """The files that hold this text, in any column."""

    def content(path):
        is_table = path.suffix == ".parquet"
        return str(pq.ParquetFile(path).read().to_pylist()).encode() if is_table else path.read_bytes()

    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in content(path)]


class Feed:
    def __init__(self, folder, models):
        self.folder, self.out, self._models, self._clock = folder, folder / "out", models, count(1)

    def export(self, name, posts):
        """Each is newer than the last, whatever the disk's clock can tell apart."""
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        os.utime(write_csv(path, posts), (moment := 10**9 + next(self._clock), moment))
        return path

    def night(self, *targets, settings=(), code=0):
        options = [part for one in targets for part in ("--targets", one)]
        options += [part for one in settings for part in ("--set", one)]
        result = tollspark("score", "--run", self._models, *options, "--output", self.out)
        assert result.code == code, result.err
        return result

    def purge(self, *options, code=0):
        result = tollspark("purge", *options, self.out)
        assert result.code == code, result.err
        return result

    def prune(self):
        assert tollspark("runs", "prune", self.out, "--set", "retention.keep_runs=1").code == 0

    @property
    def latest(self):
        return find_run(str(self.out))

    def query(self, sql):
        with duckdb.connect(config={"threads": 1}) as database:
            return database.execute((self.out / "views/duckdb.sql").read_text()).execute(sql).fetchall()

    def texts(self):
        return sorted(text for (text,) in self.query("SELECT text FROM tollspark_current"))

    def counts(self):
        """The posts in the current view, and those in the history."""
        return self.query("SELECT (SELECT count(*) FROM tollspark_current), sum(n_posts) FROM tollspark_shares")[0]
