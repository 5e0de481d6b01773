"""One run with subjects, and every command that reads it."""

import itertools
import json
import shutil

import pandas as pd
import pytest

from tests.sample_run import QUICK, read_csv, tollspark
from tollspark import SentimentTransformer, open_run
from tollspark.store.output import find_run

BRANDS = ["Orvale", "Tivoka", "Brenn", "Quillo", "Zemra"]
PRAISE, BLAME = ["is great", "is lovely", "works well"], ["is awful", "is terrible", "works badly"]
BOTH = "Orvale is great but the Tivoka is awful"


@pytest.fixture(scope="module")
def output(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("subjects")
    sources = []
    for (good, bad), praise, blame in itertools.product(itertools.permutations(BRANDS[2:], 2), PRAISE, BLAME):
        for text in (f"{good} {praise} but the {bad} {blame}", f"{bad} {blame} but the {good} {praise}"):
            sources += [(text, good, "positive"), (text, bad, "negative")]
    pd.DataFrame(sources, columns=["text", "brand", "label"]).to_csv(folder / "sources.csv", index=False)
    targets = [("1", BOTH), ("1", BOTH), ("2", "the tvk is lovely"), ("3", "the shop is awful"), ("", f"{BOTH} too")]
    targets += [("4", "Tivoka works well but the Orvale is terrible")]
    pd.DataFrame(targets, columns=["id", "text"]).to_csv(folder / "kettles.csv", index=False)
    (folder / "labels.csv").write_text("id,subject,label\n4,tvk,negative\n")
    result = tollspark(
        "run", "--sources", folder / "sources.csv", "--targets", folder / "kettles.csv", "--output", folder / "out",
        "--labels", folder / "labels.csv", *QUICK, "--set", "input.columns.subject=brand",
        "--set", 'input.subjects={Orvale = [], Tivoka = ["tvk"]}',
    )  # fmt: skip
    assert result.code == 0, result.err
    return folder / "out"


def by_post(output):
    return {(row["source_id"], row["subject"]): row for row in find_run(str(output)).rows("scores")}


def test_each_subject_has_a_row_and_counts_count_records(output):
    run, rows = find_run(str(output)), by_post(output)
    assert len(rows) == len({row["id"] for row in rows.values()}) == 8
    assert (rows["2", "Tivoka"]["id"], rows["3", None]["id"]) == ("2", "3")
    assert [(rows["1", name]["label"], rows["1", name]["other_subjects"]) for name in BRANDS[:2]] == [
        ("positive", "Tivoka"),
        ("negative", "Orvale"),
    ]
    targets, sources = run.manifest.counts["targets"], run.manifest.counts["sources"]
    assert (targets.read, targets.kept, targets.merged) == (6, 5, 1)
    assert sources.read == sources.kept == 216 and "conflicting_copies" not in sources.repairs
    assert [key for key, row in rows.items() if row["scored_by"] == "given"] == [("4", "Tivoka")]
    shares = pd.DataFrame(run.rows("subject_shares"))
    assert shares.groupby("subject")["n_posts"].sum().to_dict() == {"Orvale": 3, "Tivoka": 4}


def test_explain_the_model_and_the_transformer_agree_with_the_scores(output, spark):
    rows = [by_post(output)["1", name] for name in BRANDS[:2]]
    scores = pytest.approx([row["score"] for row in rows], abs=1e-5)
    model = open_run(output).model("kettles")
    assert model.predict([BOTH, BOTH], subjects=["Orvale", "tvk"])["score"].to_pylist() == scores
    frame = spark.createDataFrame([(BOTH, name) for name in BRANDS[:2]], "text string, about string")
    scored = SentimentTransformer(output, "kettles", subjectCol="about").transform(frame)
    assert [row.sentiment.score for row in scored.collect()] == scores
    for post in (("--id", "1"), ("--text", BOTH)):
        told = [tollspark("explain", "--run", output, *post, "--subject", name, "--json") for name in BRANDS[:2]]
        assert [json.loads(one.out)["score"] for one in told] == scores


def test_the_labeller_sees_the_subject(output, tmp_path):
    assert tollspark("sample", "--run", output, "--output", tmp_path / "s.csv").code == 0
    assert sorted(row["subject"] for row in read_csv(tmp_path / "s.csv") if row["text"] == BOTH) == BRANDS[:2]


def test_purge_removes_every_row_of_a_post(output, tmp_path):
    copy, derived = shutil.copytree(output, tmp_path / "out"), by_post(output)[None, "Orvale"]["id"].split("~")[0]
    result = tollspark("purge", copy, "--id", "1", "--id", derived)
    assert result.code == 0, result.err
    assert {post for post, _ in by_post(copy)} == {"2", "3", "4"}
