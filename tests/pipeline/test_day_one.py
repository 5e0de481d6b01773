import pandas as pd
import pytest

import tollspark
from tests.sample_run import QUICK, TARGETS, TRUTH, copy_of_run
from tests.sample_run import tollspark as command


def test_a_run_without_sources_scores_says_so_and_keeps_its_models(spark, tmp_path):
    result = command("run", "--targets", TARGETS, "--output", tmp_path, *QUICK)
    assert result.code == 0 and "model-written" in result.err, result.err
    run = tollspark.open_run(tmp_path)
    assert run.scale == ["negative", "neutral", "positive"] and run.manifest["command"] == "run"
    assert all("no_sources" in codes for codes in run.table("summary")["warnings"].to_pylist())
    scores = run.table("scores").to_pandas().merge(pd.read_csv(TRUTH, dtype=str), on=["collection", "id"])
    assert (scores["label_x"] == scores["label_y"]).mean() > 0.75

    again = tollspark.run(targets=TARGETS, output=tmp_path, config=run.manifest["config"]).table("summary")
    assert set(again["model_status"].to_pylist()) == {"kept"}
    assert all("no_sources" in codes for codes in again["warnings"].to_pylist())


def test_forgotten_sources_are_an_error_where_models_came_from_some(spark, tmp_path):
    output = copy_of_run(tmp_path / "out")
    result = command("run", "--targets", TARGETS, "--output", output, "--refit")
    assert result.code == 2 and "--sources" in result.err
    with pytest.raises(tollspark.InputError, match="no sources"):
        tollspark.run(targets=TARGETS, output=output)


@pytest.mark.parametrize("option", [("--set", "input.scale=[1,2,3,4,5]"), ("--source-collections", "a*")])
def test_options_that_need_sources_are_refused(tmp_path, option):
    result = command("run", "--targets", TARGETS, "--output", tmp_path, *option)
    assert result.code == 2 and "--sources" in result.err
