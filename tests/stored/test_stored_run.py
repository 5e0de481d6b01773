"""Runs stored by earlier releases open whole, and their models still give the same scores.

Each folder here is the output of one release on the bundled sample. Never regenerate one: add a folder when a format
version changes.
"""

import csv
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tollspark
from tests.sample_run import TARGETS
from tests.sample_run import tollspark as command
from tollspark.store.output import Output
from tollspark.store.tables import schemas

STORED = sorted(Path(__file__).parent.glob("v*"))


@pytest.fixture(params=STORED, ids=lambda folder: folder.name)
def output(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "out")


def test_there_is_a_stored_run():
    assert STORED


def test_its_tables_open_and_its_models_repeat_its_scores(output):
    run = tollspark.open_run(output)
    assert Output(str(output)).collections_of(run.id) == run.collections
    assert {name for name in schemas(pa.string()) if run.table(name).num_rows == 0} == {"rejects"}
    for name, stored in run.table("scores").to_pandas().groupby("collection"):
        now = run.model(name).predict(stored["text"].tolist()).to_pandas()
        assert now["label"].tolist() == stored["label"].tolist()
        assert now["status"].tolist() == stored["status"].tolist()
        np.testing.assert_allclose(np.stack(now["probabilities"]), np.stack(stored["probabilities"]), atol=1e-5)


def test_tonight_can_score_with_it_in_its_own_folder(spark, output):
    before = tollspark.open_run(output)
    result = command("score", "--run", output, "--targets", TARGETS, "--output", output)
    assert result.code == 0, result.err
    after = tollspark.open_run(output)
    assert after.id > before.id
    np.testing.assert_allclose(after.table("shares")["share"], before.table("shares")["share"], atol=1e-5)
    with duckdb.connect() as database, TARGETS.open(encoding="utf-8") as posts:
        database.execute((output / "views/duckdb.sql").read_text())
        ((n_rows,),) = database.sql("SELECT count(*) FROM tollspark_history").fetchall()
        assert n_rows == 2 * len(list(csv.DictReader(posts)))
