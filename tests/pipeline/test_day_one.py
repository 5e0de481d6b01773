import pytest

import tollspark
from tests.sample_run import TARGETS, copy_of_run
from tests.sample_run import tollspark as command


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
