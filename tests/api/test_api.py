import json
import pickle
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import PipelineModel
from pyspark.ml.util import DefaultParamsWriter
from pyspark.sql import SparkSession

import tollspark
from tests.sample_run import SOURCES, copy_of_run
from tollspark.api.frames import as_table
from tollspark.spark import tables

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.fixture
def run(tmp_path):
    return tollspark.open_run(copy_of_run(tmp_path / "out"))


def modules_after(code):
    code = f"import json, sys, tollspark\n{code}\nprint(json.dumps(list(sys.modules)))"
    return set(json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout))


def test_importing_loads_nothing_heavy_and_every_public_name_exists():
    assert not modules_after("") & {"numpy", "pyarrow", "pydantic", "pyspark"}
    assert all(getattr(tollspark, name) for name in tollspark.__all__)
    assert not hasattr(tollspark, "nothing")


def test_strings_are_scored_without_spark(run):
    assert "pyspark" not in modules_after(f"tollspark.open_run({run.path!r}).model().predict(['good'])")


def test_a_model_reproduces_the_run(run):
    scores = run.table("scores").to_pandas()
    for name, own in scores.groupby("collection"):
        found = pickle.loads(pickle.dumps(run.model(name))).predict(own.text).to_pandas()
        for column in ("label", "label_rank", "status"):
            assert found[column].tolist() == own[column].tolist()
        for column in ("score", "confidence", "probabilities"):
            np.testing.assert_allclose(found[column].tolist(), own[column].tolist(), atol=1e-6)


def test_missing_texts_and_wrong_arguments(run):
    model = run.model()
    assert model.predict([None, float("nan"), ""])["status"].to_pylist() == ["no_known_words"] * 3
    assert (len(model.predict([])), model.predict([]).schema) == (0, model.predict(["a"]).schema)
    for texts in ("one text", [7], {"text": ["a"]}):
        with pytest.raises(TypeError):
            model.predict(texts)
    for call, advice in [
        (lambda: run.model("tivoka"), "tivoka_watch"),
        (lambda: run.table("diagnostics"), "diagnostics/members"),
        (lambda: run.table("shares", ["mood"]), "no column 'mood'"),
        (lambda: tollspark.run(SOURCES, [], run.path), "no targets"),
        (lambda: tollspark.run(SOURCES, [run.table("scores")], run.path), "one Spark, pandas or Arrow table"),
        (lambda: tollspark.run(SOURCES, pd.DataFrame({"text": ["a"], "Text": ["b"]}), run.path), "two columns"),
        (lambda: tollspark.run(SOURCES, pd.DataFrame({"text": []}), run.path), "is empty"),
        (lambda: model.predict(pd.DataFrame({"body": ["a"]})), "this table has body"),
        (lambda: run.history("scores"), "trends"),
        (lambda: run.compare("tivoka_watch", "orvale"), "orvale_rail"),
    ]:
        with pytest.raises(tollspark.InputError, match=advice):
            call()


def test_a_table_is_scored_by_its_text_column(run):
    model, frame = run.model(), pd.DataFrame({"id": [1, 2, 3], "Text": ["I love it", "awful", None]})
    expected = model.predict(["I love it", "awful", ""])
    assert model.predict(frame) == model.predict(pa.table(frame)) == model.predict(frame["Text"]) == expected


def test_pandas_types_become_ones_that_spark_reads():
    times = pd.to_datetime(["2026-03-02 11:00:00.123456789", None])
    columns = {"text": [7, None], "mixed": ["a", 2.5], "time": times, 4: pd.Categorical(["x", "y"]), "none": None}
    table = as_table(pd.DataFrame(columns, index=pd.Index([2**63 + 1, 5], name="id")), "targets")
    assert table.to_pylist()[0] == {
        "id": str(2**63 + 1),
        "text": 7,
        "mixed": "a",
        "time": datetime(2026, 3, 2, 11, 0, 0, 123456, UTC),
        "4": "x",
        "none": None,
    }
    assert table["mixed"].to_pylist() == ["a", "2.5"]


def test_the_manual_runs_and_leaves_the_callers_session_alone(spark, tmp_path):
    callers = spark.newSession()
    callers.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    callers.conf.set("spark.sql.parquet.outputTimestampType", "INT96")
    before, names = callers.sql("SET").collect(), {"spark": callers, "output": tmp_path / "out"}
    first, *others = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    try:
        exec(first, names)
        assert SparkSession.getActiveSession().conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"
        assert callers.sql("SET").collect() == before
        for example in others:
            exec(example, names)
    finally:
        spark.createDataFrame([], "active int")
    scores = names["run"].table("scores").to_pandas().set_index("id")
    assert scores.created_at["100331"].isoformat() == "2026-03-02T11:39:41+00:00"
    assert (scores.scored_by == "given").sum() == 20


def test_a_saved_pipeline_scores_as_the_model_does(spark, run, tmp_path):
    texts = ["love it", None, "awful strap"]
    PipelineModel([tollspark.SentimentTransformer(run.path, "tivoka_watch", inputCol="a.b")]).save(str(tmp_path / "p"))
    frame = spark.createDataFrame([(text,) for text in texts], "`a.b` string").coalesce(1)
    rows = PipelineModel.load(str(tmp_path / "p")).transform(frame).collect()
    assert [row.sentiment.asDict() for row in rows] == run.model("tivoka_watch").predict(texts).to_pylist()


def answers(spark, stage):
    frame = spark.createDataFrame([("love it",), ("awful strap",)], "text string").coalesce(1)
    return [row.sentiment.asDict() for row in stage.transform(frame).collect()]


def test_a_pipeline_saves_the_model_that_it_used_and_needs_no_run(spark, run, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_PIECE_BYTES", 50_000)
    monkeypatch.setattr(tables, "_PIECES_PER_WRITE", 4)
    expected = run.model("tivoka_watch").predict(["love it", "awful strap"]).to_pylist()
    pipeline, path = PipelineModel([tollspark.SentimentTransformer(tmp_path / "out", "tivoka_watch")]), tmp_path / "p"
    assert answers(spark, pipeline.copy()) == expected
    shutil.rmtree(tmp_path / "out")
    pipeline.save(str(path))
    PipelineModel.load(str(path)).write().overwrite().save(str(path))
    assert answers(spark, PipelineModel.load(str(path))) == expected

    next(path.glob("stages/*/model/*.parquet")).unlink()
    with pytest.raises(tollspark.InputError, match="damaged"):
        PipelineModel.load(str(path))


def test_a_stage_that_was_saved_without_its_model_keeps_the_old_defaults(spark, run, tmp_path):
    manifest = run.manifest
    del manifest["models"]["orvale_rail"]
    Path(run.path, "manifest.json").write_text(json.dumps(manifest))
    texts, stage = ["love it", "awful strap"], tollspark.SentimentTransformer(run.path)
    own, pooled = (model.predict(texts).to_pylist() for model in (run.model("tivoka_watch"), run.model(pooled=True)))
    assert answers(spark, stage) == own != pooled

    stage.clear(stage.words_only), stage.clear(stage.pooled)
    DefaultParamsWriter(stage).save(str(tmp_path / "old"))
    old = tollspark.SentimentTransformer.load(str(tmp_path / "old"))
    assert (answers(spark, old), old.getOrDefault("words_only")) == (pooled, True)
