"""The contract of `run` and `score`, through the command line."""

import json
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import synthetic
from tests.sample_run import QUICK, SOURCES, TARGETS, tollspark
from tollspark.analysis.tables import schemas
from tollspark.model.batch import Batch
from tollspark.spark.annotators import Sentiment, groups_of
from tollspark.spark.sample import order
from tollspark.store.models import Models
from tollspark.store.output import find_run
from tollspark.training.sample import sample_order

STARS = [1, 2, 4, 5]
SETTINGS = (*QUICK, "--set", "sampling.collection_posts=80", "--set", "input.keep_columns=a.b", "--set", "seed=3")
ODD_TEXTS = ["https://example.com/only", "La verdad es que no me gusta nada el servicio de esta tienda"]
RESULTS = ["collection", "id", "label", "score", "confidence", "status", "model_id"]


def collection(name, n_posts, seed, shares=(0.25,) * 4):
    texts, ranks = synthetic.posts(n_posts, name, shares, seed)
    frame = pd.DataFrame({"collection": name, "id": map(str, range(n_posts)), "text": texts})
    return frame.assign(text="the " + frame["text"], label=[STARS[rank] for rank in ranks], **{"a.b": seed})


def latest(output):
    return output / "runs" / (output / "LATEST").read_text().strip()


def scores(output, columns=RESULTS):
    return pd.read_parquet(latest(output) / "scores").sort_values(["collection", "id"], ignore_index=True)[columns]


@pytest.fixture(scope="module")
def posts():
    odd = pd.DataFrame({"collection": "007", "id": ["link", "spanish"], "text": ODD_TEXTS, "label": 1, "a.b": 0})
    sources = [collection("phones", 200, 1), collection("no fives", 30, 2, (0.3, 0.3, 0.4, 0))]
    return pd.concat([*sources, collection("007", 600, 3), odd, collection("a/b", 30, 4)], ignore_index=True)


@pytest.fixture(scope="module")
def output(spark, posts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    posts.to_parquet(folder / "posts.parquet")
    both = ["--sources", folder / "posts.parquet", "--targets", folder / "posts.parquet"]
    result = tollspark("run", *both, "--target-collections", "{007,a/b}", "--output", folder / "out", *SETTINGS)
    assert result.code == 0, result.err
    assert "007" in result.out
    return folder / "out"


def test_every_target_post_gets_a_fitting_row(output, posts):
    rows = pd.read_parquet(latest(output) / "scores").merge(posts, on=["collection", "id"], suffixes=("", "_given"))
    assert len(rows) == 632
    probabilities = np.stack(rows["probabilities"])
    assert (rows["label"] == np.array(STARS)[rows["label_rank"]]).all()
    assert (rows["confidence"] == probabilities[np.arange(len(rows)), rows["label_rank"]]).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(rows["score"], probabilities @ np.linspace(-1, 1, 4), atol=1e-5)
    assert (np.floor((rows["polarity"] + 1) * 2) == rows["label_rank"]).all()
    assert np.corrcoef(rows["label"], rows["label_given"])[0, 1] > 0.4
    assert (rows["a.b"] == rows["a.b_given"]).all()
    status = rows.set_index("id")["status"]
    assert (status["link"], status["spanish"]) == ("no_known_words", "unsupported_language")


def test_shares_and_counts_add_up(output):
    shares = pd.read_parquet(latest(output) / "shares")
    totals = shares.groupby("collection")[["n_posts", "share", "share_counted"]].sum()
    np.testing.assert_allclose(totals, [[601, 1, 1], [30, 1, 1]])
    assert ((shares["low"] <= shares["share"]) & (shares["share"] <= shares["high"])).all()
    counts = json.loads((latest(output) / "manifest.json").read_text())["counts"]
    assert (counts["sources"]["kept"], counts["targets"]["kept"]) == (230, 632)
    for role in counts.values():
        assert 862 == role["read"] == role["kept"] + role["rejected"] + role["merged"] + role["filtered"]


@pytest.mark.parametrize("table", schemas(pa.int64()))
def test_every_reader_sees_the_documented_table(spark, output, table):
    folder, expected = latest(output) / table, schemas(pa.int64())[table]
    read = pq.read_table(folder)
    assert read.select(expected.names).schema == expected
    assert (
        duckdb.read_parquet(f"{folder}/*.parquet").columns
        == spark.read.parquet(str(folder)).columns
        == read.schema.names
    )


def test_labels_of_targets_their_order_their_files_and_their_company_change_nothing(output, posts, tmp_path):
    is_target = posts["collection"].isin(["007", "a/b"])
    posts[~is_target].sample(frac=1, random_state=0).to_parquet(tmp_path / "sources.parquet")
    # The newcomer holds source posts, which only its own model must go without.
    newcomer = posts[posts["collection"] == "phones"].head(150).assign(collection="newcomer")
    targets = pd.concat([posts[is_target], newcomer]).sample(frac=1, random_state=1)
    targets["label"] = random.Random(0).choices(STARS, k=len(targets))
    (tmp_path / "targets").mkdir()
    for part in range(3):
        targets[part::3].to_parquet(tmp_path / f"targets/{part}.parquet")
    inputs = ["--sources", tmp_path / "sources.parquet", "--targets", tmp_path / "targets"]
    result = tollspark("run", *inputs, "--output", tmp_path / "out", *SETTINGS, "--set", "run.adapt_on=executors")
    assert result.code == 0, result.err
    pd.testing.assert_frame_equal(scores(tmp_path / "out").query("collection != 'newcomer'"), scores(output))
    models = find_run(str(tmp_path / "out")).manifest.models
    assert models["007"].left_out == 0 < models["newcomer"].left_out
    assert models["007"].pooled_id != models["newcomer"].pooled_id


def test_score_reproduces_run_and_falls_back_on_the_pooled_model(output, tmp_path):
    inputs = ["--targets", output.parent / "posts.parquet", "--target-collections", "{007,a/b,phones}"]
    result = tollspark("score", "--run", output, *inputs, "--output", tmp_path / "out")
    assert result.code == 0, result.err
    assert "no model for phones" in result.err
    pd.testing.assert_frame_equal(scores(tmp_path / "out").query("collection != 'phones'"), scores(output))
    shares = [pd.read_parquet(latest(folder) / "shares").head(8)["share"] for folder in (output, tmp_path / "out")]
    pd.testing.assert_series_equal(*shares)
    assert "pooled_model" in pd.read_parquet(latest(tmp_path / "out") / "summary")["warnings"].iloc[-1]


def test_scoring_from_one_matrix_agrees_with_the_run(output, posts):
    run, expected = find_run(str(output)), scores(output)
    ids = {name: entry.model_id for name, entry in run.manifest.models.items()}
    texts = expected.merge(posts, on=["collection", "id"], how="left")["text"]
    batch, groups = Batch(texts.tolist()), groups_of(pa.chunked_array([expected["collection"].tolist()]))
    found = Sentiment(ids, run.scale).annotate(batch, groups, Models(run.read_model, merged=[ids["007"]]), {})
    assert found["label"].to_pylist() == expected["label"].tolist()
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-5)


def test_numpy_and_spark_agree_on_the_sample_order(spark):
    keys = np.random.default_rng(0).integers(2**63, size=20)
    rows = spark.range(1).selectExpr(f"explode(array({', '.join(map(str, keys))})) AS text_key").select(order(7))
    assert [row[0] for row in rows.collect()] == sample_order(keys, 7).tolist()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--sources", "nowhere.csv", "--targets", TARGETS], "nowhere.csv"),
        (["--sources", SOURCES], "no targets"),
        (["--sources", SOURCES, "--targets", TARGETS, "--set", "input.columns.text=body"], "body"),
        (["--sources", SOURCES, "--targets", TARGETS, "--target-collections", "nothing*"], "tivoka_watch"),
        (["--sources", "one_class.csv", "--targets", TARGETS], "positive"),
        (["--sources", SOURCES, "--targets", TARGETS, "--set", "selection.n_source=2"], "selection.n_sources"),
    ],
)
def test_bad_input_gets_one_paragraph_and_publishes_nothing(spark, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one_class.csv").write_text("text,label\nlove it,positive\ngreat stuff,positive\n")
    result = tollspark("run", *arguments, "--output", "out")
    assert result.code == 2
    assert named in result.err
    assert result.err.strip().splitlines()[-1].startswith("Error: ")
    assert not list(tmp_path.glob("out/LATEST")) + list(tmp_path.glob("out/runs/*"))
