"""Tables of Spark's catalog as inputs, and the results as its views."""

import pytest

import tollspark
from tests.pipeline.team import scores, summary
from tollspark.core.errors import InputError
from tollspark.fs.files import file_system
from tollspark.inputs.paths import resolve
from tollspark.inputs.planning import plan_files
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.store.output import find_run


@pytest.fixture
def database(spark, tmp_path):
    spark.sql(f"CREATE DATABASE social LOCATION '{tmp_path.as_uri()}'")
    yield "social"
    spark.sql("DROP DATABASE social CASCADE")


def test_a_table_and_a_temporary_view_give_the_scores_of_their_files(team, spark, database):
    spark.read.csv(str(team.folder / "sources.csv"), header=True).write.saveAsTable("social.labelled")
    spark.read.parquet(str(team.target("tram"))).createOrReplaceTempView("tram")
    config = team.first.manifest.config | {"sources": [], "targets": []}
    config["output"] = config["output"] | {"database": database}
    tollspark.run("table://social.labelled", ["table://tram", team.target("kettle")], team.out, config=config)
    run = find_run(str(team.out))
    assert scores(run) == scores(team.first)
    assert {row["model_status"] for row in summary(run).values()} == {"kept"}
    assert spark.table("social.tollspark_scores").where(f"run_id = '{run.id}'").count() == 140
    assert spark.table("social.tollspark_summary").count() == 2


def test_a_changed_row_is_noticed_and_the_order_of_rows_is_not(spark):
    def digest(*rows):
        spark.sql(f"SELECT * FROM VALUES {', '.join(rows)} AS t(a, b)").createOrReplaceTempView("posts")
        return file_system("table://posts").digest("table://posts")

    same, moved = "('x', 'y')", ("('z', NULL)", "(NULL, 'z')")
    assert digest(same, moved[0]) == digest(moved[0], same) != digest(same, moved[1])


def test_columns_are_told_by_content_and_a_missing_table_is_named(spark):
    row = "named_struct('feedback', 'it boils very fast') AS form, '13/02/2026' AS date"
    spark.sql(f"SELECT {row}").createOrReplaceTempView("survey")
    (plan,) = plan_files(resolve([InputSpec.parse("table://survey")]), "targets", InputSettings())
    assert (plan.columns["text"], plan.day_first, plan.collection) == ("form.feedback", True, "survey")
    with pytest.raises(InputError, match="cannot read table:"):
        resolve([InputSpec.parse("table://no.such")])
