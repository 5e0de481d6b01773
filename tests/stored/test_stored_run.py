"""What earlier releases stored opens whole, and gives the same scores."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from pyspark.ml import PipelineModel

import tollspark
from tests.sample_run import SOURCES, TARGETS
from tests.sample_run import tollspark as command
from tollspark.store.output import Output

FIRST_TABLES = ("scores", "shares", "summary", "diagnostics/similarities", "diagnostics/members", "diagnostics/words")


def inputs_of(output, home):
    if output.name == "words":
        return ["--sources", SOURCES, "--targets", TARGETS]
    if output.name == "tuned":  # Its labels are stored in it, so they are not given again.
        return ["--config", home / "inputs/encoder.toml", "--set", "labels.random=true"]
    return ["--config", home / f"inputs/{output.name}.toml"]


def scores_of(run):
    return run.table("scores").to_pandas().sort_values(["collection", "id"], ignore_index=True)


def assert_same_scores(now, before, output):
    columns = ["id", "label", "status", "scored_by", "model_id", "text_key"]
    pd.testing.assert_frame_equal(now[columns], before[columns])
    # Processors round a transformer's 8 and 16 bits differently.
    tolerance = 2e-2 if output.name in ("encoder", "outside", "tuned") else 1e-5
    np.testing.assert_allclose(np.stack(now["probabilities"]), np.stack(before["probabilities"]), atol=tolerance)


def test_its_tables_open_and_its_models_repeat_its_scores(output):
    run = tollspark.open_run(output)
    assert Output(str(output)).collections_of(run.id) == run.collections
    assert all(run.table(name).num_rows for name in FIRST_TABLES)
    for name, stored in scores_of(run).query("scored_by in ('words', 'given')").groupby("collection"):
        now = run.model(name).predict(stored["text"].tolist()).to_pandas()
        assert now["label"].tolist() == stored["label"].tolist()
        assert now["status"].tolist() == stored["status"].tolist()
        np.testing.assert_allclose(np.stack(now["probabilities"]), np.stack(stored["probabilities"]), atol=1e-5)


def test_the_api_and_explain_agree_with_its_scores_when_all_views_take_part(output):
    run = tollspark.open_run(output)
    for name, stored in scores_of(run).groupby("collection"):
        now = run.model(name).predict(stored["text"].tolist(), words_only=False).to_pandas()
        assert now[["label", "status"]].values.tolist() == stored[["label", "status"]].values.tolist()
        np.testing.assert_allclose(now["score"], stored["score"], atol=2e-2)
        for post in stored.groupby("scored_by").tail(1).itertuples():
            result = command(
                "explain", "--run", output, "--collection", name, "--text", post.text, "--no-words-only", "--json"
            )
            found = json.loads(result.out)
            assert (found["label"], found["scored_by"]) == (post.label, post.scored_by)
            parts = found["intercept"] + sum(word["contribution"] for word in found["words"]) + found["override"]
            assert parts == pytest.approx(post.score, abs=2e-2)


@pytest.mark.parametrize("output", ["encoder"], indirect=True)
def test_the_transformer_agrees_with_its_scores_when_all_views_take_part(spark, output):
    stored = scores_of(tollspark.open_run(output))
    posts = spark.createDataFrame([(text,) for text in stored["text"]], "text string")
    rows = tollspark.SentimentTransformer(output, "phones", words_only=False).transform(posts).collect()
    np.testing.assert_allclose([row.sentiment.score for row in rows], stored["score"], atol=2e-2)


@pytest.mark.parametrize("output", ["tuned"], indirect=True)
def test_tonight_keeps_the_second_releases_models_and_repeats_its_scores(spark, output, home):
    before = tollspark.open_run(output)
    result = command("run", *inputs_of(output, home), "--output", output)
    assert result.code == 0, result.err
    after = tollspark.open_run(output)
    assert after.id > before.id
    assert set(after.table("summary")["model_status"].to_pylist()) == {"kept"}
    assert_same_scores(scores_of(after), scores_of(before), output)
    assert max(after.table("summary")["share_change"].to_pylist()) < 0.005
    assert np.abs(after.table("shares")["change"]).max() < 0.005
    assert after.table("events")["day"] == before.table("events")["day"]
    assert after.history("shares")["n_posts"] == before.table("shares")["n_posts"]


@pytest.mark.parametrize("output", ["labels"], indirect=True)
def test_tonight_replaces_a_first_release_model_and_keeps_its_labels_without_their_file(spark, output, home):
    before = tollspark.open_run(output)
    result = command("run", "--sources", home / "ingested", "--targets", home / "inputs/phones.csv", "--output", output)
    assert result.code == 0, result.err
    after = tollspark.open_run(output)
    (target,) = after.table("summary").to_pylist()
    assert (target["refit_reason"], after.manifest["counts"]["sources"]["kept"]) == ("overrated_accuracy", 240)
    assert "overrate their accuracy" in result.err
    assert target["share_change"] < 0.02 and np.abs(after.table("shares")["change"]).max() < 0.02
    given, kept = (scores_of(run).query("scored_by == 'given'")[["id", "label"]] for run in (before, after))
    assert len(given) and given.equals(kept)
    assert sum(after.history("shares")["n_posts"].to_pylist()) == sum(before.table("shares")["n_posts"].to_pylist())


@pytest.mark.parametrize("output", ["words", "outside"], indirect=True)
def test_tonight_can_score_with_it_in_its_own_folder(spark, output, home):
    before, targets = tollspark.open_run(output), TARGETS if output.name == "words" else home / "inputs/phones.csv"
    result = command("score", "--run", output, "--targets", targets, "--output", output)
    assert result.code == 0, result.err
    assert_same_scores(scores_of(tollspark.open_run(output)), scores_of(before), output)
    with duckdb.connect() as database:
        database.execute((output / "views/duckdb.sql").read_text())
        assert database.sql("SELECT count(*) FROM tollspark_history").fetchall() == [(2 * len(scores_of(before)),)]


def test_its_spark_pipeline_gives_the_word_models_answers(spark, home):
    answers = pd.read_csv(home / "word_model_answers.csv")
    posts = spark.createDataFrame([(text,) for text in answers["text"]], "text string")
    rows = PipelineModel.load(str(home / "pipeline")).transform(posts).select("sentiment.*").collect()
    assert [row.label for row in rows] == answers["label"].tolist()
    np.testing.assert_allclose([row.score for row in rows], answers["score"], atol=1e-5)
