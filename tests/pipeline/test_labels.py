"""Labels stay on their posts, and keep their meaning, from night to night."""

import pytest

from tests.pipeline.team import scores, summary
from tests.sample_run import read_csv, tollspark, write_csv
from tollspark.spark import pieces
from tollspark.store.labels import StoredLabels


def given(run):
    return {row["text"]: row["label"] for row in run.rows("scores") if row["scored_by"] == "given"}


def night(team, *options, code=0):
    return team.run(*options, targets=["kettle"], code=code)


def test_labels_for_row_numbers_land_on_no_other_post(team, capsys):
    texts = {key[1]: row["text"] for key, row in scores(team.first, "kettle").items()}
    labels, sheet = (
        write_csv(team.folder / "labels.csv", [{"id": n, "label": n % 2} for n in range(4)]),
        team.folder / "s.csv",
    )
    assert (
        tollspark(
            "sample",
            "--run",
            team.out,
            "--output",
            sheet,
            "--target-collections",
            "kettle",
            "--random",
            3,
            "--informative",
            0,
        ).code
        == 0
    )
    assert given(night(team, "--labels", labels)) == {texts[str(n)]: n % 2 for n in range(4)}

    team.write_target("kettle", seed=1)
    write_csv(sheet, [row | {"label": 1} for row in read_csv(sheet)])
    second = night(team, "--labels", labels, "--labels", sheet)
    assert given(second) == {}
    stored = {row["text"] for row in StoredLabels(team.output).current()}
    assert stored == {*(texts[str(n)] for n in range(4)), *(row["text"] for row in read_csv(sheet))}

    row = {"id": 40, "label": 1}
    assert night(team, "--labels", write_csv(labels, [row]), code=2) is None
    assert "Add a `text` column" in capsys.readouterr().err
    text = scores(second)["kettle", "40"]["text"]
    assert given(night(team, "--labels", write_csv(labels, [row | {"text": text}]))) == {text: 1}


def test_a_later_file_says_what_it_changes_and_keeps_the_draw(team):
    labels = team.folder / "labels.csv"
    night(team, "--labels", write_csv(labels, [{"id": n, "label": 0} for n in range(3)]), "--set", "labels.random=true")
    run = night(team, "--labels", write_csv(labels, [{"id": n, "label": n % 2} for n in range(1, 4)]))
    assert "--labels changes 1 stored labels: 1 of kettle from 0 to 1." in run.manifest.warnings
    stored = sorted((row["id"], row["label"], row["random"]) for row in StoredLabels(team.output).current())
    assert stored == [("0", "0", True), ("1", "1", True), ("2", "0", True), ("3", "1", False)]


def test_a_renumbered_scale_changes_the_numbers_and_nothing_else(team, monkeypatch):
    monkeypatch.setattr(pieces, "MIN_BYTES", 1)
    before = night(team, "--labels", write_csv(team.folder / "labels.csv", [{"id": n, "label": 1} for n in range(4)]))
    after = night(team, "--set", "input.scale=[1, 2]", "--set", "input.label_map={0 = 1, 1 = 2}")
    assert {key: row["label"] + 1 for key, row in scores(before).items()} == {
        key: row["label"] for key, row in scores(after).items()
    }
    assert summary(after)["kettle"]["net_sentiment"] == pytest.approx(summary(before)["kettle"]["net_sentiment"])
    assert sum(row["n_posts"] for row in after.rows("history/shares")) == sum(
        row["n_posts"] for row in before.rows("history/shares")
    )
