"""The manual's examples, as they are written. Each page goes on from the files of those before it.

`tests/api` runs the Python page, and the cluster drill runs the commands that need a cluster.
"""

import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import tollspark
from tests.collect.fake_x import TOKEN, FakeX
from tests.llm.server import serving
from tests.pipeline.feed import holders
from tests.pipeline.test_alerts import hook  # noqa: F401
from tests.sample_run import SOURCES, TARGETS, TRUTH, read_csv, write_csv
from tests.sample_run import tollspark as command
from tollspark.collect.settings import CollectSettings

ROOT = Path(__file__).parents[2]
POSTS, LABELS = read_csv(TARGETS), {row["id"]: row["label"] for row in read_csv(TRUTH)}
BY_TEXT = {row["text"].lstrip("'"): LABELS[row["id"]] for row in POSTS}
TRIED = "tutorial inputs collecting labelling language-model encoders listening results deployment nightly python"


def blocks(page):
    return re.findall(r"```(sh|toml|python)\n(.*?)```", (ROOT / f"{page}.md").read_text(), re.DOTALL)


def follow(page):
    names = {}
    for kind, block in blocks(page):
        if kind == "python":
            exec(block, names)
        elif named := re.match(r"# (\S+\.toml)\n", block):
            Path(named[1]).write_text(block)
        for program, *words in map(shlex.split, os.path.expandvars(block).splitlines() if kind == "sh" else ()):
            if program == "pip":
                assert words == ["install", "."]
            elif program != "tollspark":
                subprocess.run([program, *words], check=True)
            else:
                result = command(*words)
                assert result.code == 0, (words, result.err)
            if words[0] == "sample":
                sheet = read_csv("to-label.csv")
                write_csv("to-label.csv", [row | {"label": BY_TEXT.get(row["text"].lstrip("'"), "")} for row in sheet])
    return names


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    # An ordinary export has no column that names its collection.
    rows = [{name: row[name] for name in row if name != "collection"} | {"views": len(row["text"])} for row in POSTS]
    write_csv(folder / "mentions.csv", rows)
    write_csv(folder / "checked.csv", [{"id": key, "label": label} for key, label in LABELS.items()])
    (folder / "deleted.txt").write_text(POSTS[0]["id"])
    (folder / "labelled").mkdir()
    shutil.copy(SOURCES, folder / "labelled")
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def latest(table, output="out"):
    return tollspark.open_run(output).table(table).to_pandas()


def test_no_page_has_examples_that_are_not_tried_or_extras_that_do_not_exist():
    pages = list((ROOT / "docs").glob("*.md"))
    assert {page.stem for page in pages if blocks(f"docs/{page.stem}")} == set(TRIED.split())
    named = {extra for page in pages for extra in re.findall(r"`(\w+)`\s+extra", page.read_text())}
    assert named < tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys()


def test_the_tutorial_leads_from_no_labels_to_a_nightly_job_with_an_alert(hook):  # noqa: F811
    follow("README")
    follow("docs/tutorial")
    first, _, labelled, nightly = map(tollspark.open_run, sorted(Path("out/runs").iterdir()))
    assert first.scale == ["negative", "neutral", "positive"] and "model-written" in first.manifest["warnings"][0]
    assert sum(LABELS[row["id"]] == row["label"] for row in first.table("scores").to_pylist()) > 0.75 * len(LABELS)
    before, after = (run.table("shares").to_pandas().eval("high - low").mean() for run in (first, labelled))
    assert after < before
    (row,) = nightly.table("summary").to_pylist()
    assert (row["collection"], nightly.history("shares")["n_posts"]) == ("mentions", nightly.table("shares")["n_posts"])
    assert row["model_status"] == "kept" and row["n_given_labels"] > 40 and "no_sources" in row["warnings"]
    assert len(hook.messages) == 2 and "Nothing new to act on" in hook.messages[1]


def test_inputs_labelling_and_deployment():
    for page in ("inputs", "labelling", "deployment"):
        follow(f"docs/{page}")
    assert all(map(os.path.exists, ["clean/posts", "tollspark.toml", "evaluation/measures.parquet"]))


def test_collecting(monkeypatch):
    (x := FakeX()).add_many(12, "kettle lang:en -is:retweet")  # It takes a query as plain text.
    monkeypatch.setenv("X_BEARER_TOKEN", TOKEN)
    monkeypatch.setattr(CollectSettings, "api_url", property(lambda _: x.url, lambda *_: None), raising=False)
    follow("docs/collecting")
    x.close()
    assert x.billed and holders(Path("collected"), next(iter(x.posts)))


def test_the_language_model(monkeypatch):
    with serving(lambda text: BY_TEXT.get(text, "neutral")) as server:
        monkeypatch.setenv("URL", server.url)
        monkeypatch.setenv("MODEL", "m")
        answer = follow("docs/language-model")["answer"]
    assert "llm" in set(latest("scores")["scored_by"])
    assert answer(["a refund", "b"], type("Question", (), {"kind": "sentiment"})) == ["negative", None]


def test_the_accurate_mode(encoder, monkeypatch):
    monkeypatch.setattr("tollspark.core.settings.RECOMMENDED_MODEL", encoder)
    follow("docs/encoders")
    assert tollspark.open_run("accurate").manifest["config"]["encoder"]["model"] == encoder


def test_listening_results_and_upkeep():
    follow("docs/listening")
    assert set(latest("mentions")["theme"]) >= {"battery"}
    assert len(follow("docs/results")["scores"]) == len(POSTS)
    assert all(map(os.path.exists, ["shareable.html", "todo.xlsx", "trends.csv"]))
    follow("docs/nightly")
    assert holders(Path("out"), POSTS[0]["text"]) == holders(Path("clean"), POSTS[0]["text"]) == []
