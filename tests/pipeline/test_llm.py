"""A language model's answers, over several nights of one folder."""

import pyarrow.parquet as pq
import pytest

from tests.llm.server import serving
from tests.pipeline.feed import holders
from tests.pipeline.team import scores, summary
from tests.sample_run import tollspark
from tests.synthetic import posts
from tollspark.store.answers import StoredAnswers

CALM, ANGRY = (0.5, 0.5), (0.9, 0.1)
TRUTH = {
    text: str(label)
    for n_posts, shares, seed in [(70, CALM, 0), (100, ANGRY, 1)]
    for text, label in zip(*posts(n_posts, "kettle", shares, seed), strict=True)
}


def night(team, server, n_posts, *options, model="m"):
    """The run, and the texts that it asked about."""
    server.requests.clear()
    settings = [f"llm.url={server.url}", f"llm.model={model}", f"llm.posts={n_posts}"]
    run = team.run(*(word for one in settings for word in ("--set", one)), *options, targets=["kettle"])
    return run, [text for text in server.texts if text in TRUTH]


def answered(run):
    return {row["text"]: str(row["label"]) for row in run.rows("scores") if row["scored_by"] == "llm"}


def test_each_new_post_is_paid_for_once_and_its_answer_stands(team, monkeypatch):
    monkeypatch.setenv("TOLLSPARK_LLM_KEY", "sk-secret")
    faults = []
    with serving(lambda text: TRUTH.get(text, "positive"), lambda *_: faults[0] if faults else None) as server:
        first, asked = night(team, server, 40)
        assert answered(first) == {text: TRUTH[text] for text in asked} and len(asked) == len(answered(first)) == 40
        assert (summary(first)["kettle"]["refit_reason"], first.manifest.llm.posts) == ("teacher_changed", 40)
        drawn = [row["created_at"] for row in StoredAnswers(team.output).newest() if row["random"]]
        assert (len(drawn), len(set(drawn))) == (16, 7)

        raised, more = night(team, server, 45)
        assert len(more) == 5 and answered(raised).keys() == {*asked, *more}
        assert summary(raised)["kettle"]["model_status"] == "kept"
        assert team.score(raised, "kettle") == scores(raised)

        old = pq.read_table(team.target("kettle"))
        team.write_target("kettle", n_posts=100, shares=ANGRY, seed=1)
        new = pq.read_table(team.target("kettle")).to_pydict()
        new |= {"id": [f"{number}" for number in range(70, 170)]}
        pq.write_table(
            old.from_pydict({name: old[name].to_pylist() + new[name] for name in new}), team.target("kettle")
        )
        faults.append("wrong key")
        down, _ = night(team, server, 45)
        assert answered(down) == answered(raised) and "status 401" in " ".join(down.manifest.warnings)

        faults.clear()
        grown, later = night(team, server, 45)
        assert len(later) == 45 and set(later) <= set(new["text"])
        assert summary(grown)["kettle"]["refit_reason"] == "more_answers"
        again, _ = night(team, server, 45)
        assert server.requests == [] and scores(again) == scores(grown)
    assert holders(team.out, "sk-secret") == []

    assert " m" in tollspark("labels", "list", team.out).out
    post = next(row for row in again.rows("scores") if row["text"] == later[0])
    assert tollspark("purge", "--id", post["id"], "--collection", "kettle", "--run", again.id, team.out).code == 0
    assert holders(team.out, later[0]) == []
    assert tollspark("labels", "drop", team.out, "--by", "m").code == 0
    assert list(StoredAnswers(team.output).newest()) == []


def test_another_model_shows_as_no_swing(team):
    with serving(lambda text: TRUTH.get(text, "positive")) as server:
        night(team, server, 70)
        team.write_target("kettle", n_posts=60, seed=2)
        table = pq.read_table(team.target("kettle"))
        later = [time.replace(month=4) for time in table["created_at"].to_pylist()]
        pq.write_table(table.set_column(2, "created_at", [later]), team.target("kettle"))
        server.label = lambda text: "0"
        run, _ = night(team, server, 70, model="gloomy")
    (negative, _), history = run.rows("shares"), run.rows("history/shares")
    assert negative["share"] == 1 and negative["change_low"] <= 0
    assert negative["change"] == pytest.approx(0, abs=0.15) and history[0]["share"] > 0.85


def test_a_dry_run_says_what_would_be_asked_and_a_wrong_key_stops_a_real_one(team):
    with serving(fault=lambda *_: "wrong key") as server:
        command = ["run", *team.arguments(), "--set", f"llm.url={server.url}", "--set", "llm.model=m"]
        assert "100 posts would go to m at" in tollspark(*command, "--dry-run", "--set", "llm.run_posts=100").out
        assert server.requests == []
        refused = tollspark(*command)
    assert (refused.code, server.texts) == (2, ["Good."]) and "TOLLSPARK_LLM_KEY" in refused.err
