import re
import shlex
import subprocess
from pathlib import Path

import tollspark
from tests.sample_run import TARGETS, TRUTH, read_csv, write_csv
from tests.sample_run import tollspark as command

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def fill_in(sheet):
    labels = {row["id"]: row["label"] for row in read_csv(TRUTH)}
    by_text = {row["text"].lstrip("'"): labels[row["id"]] for row in read_csv(TARGETS)}
    write_csv(sheet, [row | {"label": by_text.get(row["text"].lstrip("'"), "")} for row in read_csv(sheet)])


def test_the_tutorials_commands_lead_from_no_labels_to_a_nightly_job(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # An ordinary export has no column that names its collection.
    write_csv("mentions.csv", [{name: row[name] for name in row if name != "collection"} for row in read_csv(TARGETS)])
    Path("nightly.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    for program, *words in map(shlex.split, "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()):
        if program != "tollspark":
            subprocess.run([program, *words], check=True)
            continue
        result = command(*words)
        assert result.code == 0, result.err
        if words[0] == "sample":
            fill_in("to-label.csv")

    first, labelled, nightly = (tollspark.open_run(run) for run in sorted(tmp_path.glob("out/runs/*")))
    assert first.scale == ["negative", "neutral", "positive"] and "model-written" in first.manifest["warnings"][0]
    truth = {row["id"]: row["label"] for row in read_csv(TRUTH)}
    assert sum(truth[row["id"]] == row["label"] for row in first.table("scores").to_pylist()) > 0.75 * len(truth)
    before, after = (
        (shares["high"] - shares["low"]).mean()
        for shares in (run.table("shares").to_pandas() for run in (first, labelled))
    )
    assert after < before
    (row,) = nightly.table("summary").to_pylist()
    assert (row["collection"], nightly.history("shares")["n_posts"]) == ("mentions", nightly.table("shares")["n_posts"])
    assert row["model_status"] == "kept" and row["n_given_labels"] > 40 and "no_sources" in row["warnings"]
