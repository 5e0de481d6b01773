import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from tests.sample_run import tollspark
from tollspark.cli import main
from tollspark.collect.settings import CollectSettings

JOB = Path(__file__).parents[2] / "jobs/collect.py"


@pytest.fixture
def arguments(account, x, tmp_path):
    queries = "".join(
        f'[[collect.queries]]\nname = "{word}s"\nquery = "{word}"\nretweet_originals = true\n'
        for word in ("kettle", "toaster")
    )
    (tmp_path / "x.toml").write_text(f'[collect]\napi_url = "{x.url}"\n{queries}')
    return ["--config", str(tmp_path / "x.toml"), "--output", str(account.output)]


def exit_code(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["collect", *arguments])
    return stopped.value.code


def test_a_killed_job_is_resumed_at_once(account, x, arguments, capsys):
    ids = x.add_many(250)
    job = subprocess.Popen([sys.executable, JOB, *arguments])
    x.on_request = lambda: len(x.requests) == 3 and job.kill()
    x.script = [None, None, "drop"]
    job.wait(60)
    assert len(account.ids()) == 100 and list((account.output / "_locks").iterdir())
    assert exit_code(*arguments) == 0
    assert account.ids() == sorted(ids)
    assert "kettles: 150 new posts; up to date" in capsys.readouterr().out


def test_the_dry_run_gives_a_cost_and_writes_nothing(account, x, arguments, capsys, monkeypatch):
    x.add_many(200)
    assert exit_code(*arguments, "--dry-run") == 0
    assert "kettles: 200 posts to fetch, $1.000 (up to $3.000" in capsys.readouterr().out
    monkeypatch.delenv("X_BEARER_TOKEN")
    assert exit_code(*arguments, "--dry-run") == 0
    assert "kettles: not counted" in capsys.readouterr().out
    assert not account.output.exists() and x.billed == 2


@pytest.mark.parametrize(
    ("script", "code"), [([(400, {})], 3), ([(400, {})] * 2, 2), ([(401, {})], 2), ([(402, {})], 3)]
)
def test_exit_codes(x, arguments, capsys, script, code):
    x.script = list(script)
    assert exit_code(*arguments) == code
    assert f"HTTP {script[0][0]}" in capsys.readouterr().err


def test_a_spent_budget_is_not_a_failure(x, arguments, capsys):
    assert exit_code(*arguments, "--set", "collect.budget_usd=0.1") == 0
    assert "collect.budget_usd" in capsys.readouterr().err and x.requests == []


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([{"name": "a"}], "either"),
        ([{"name": "a", "query": "q", "archive": True}], "start_time"),
        ([{"name": "a", "ids": "f", "end_time": "2026-01-01"}], "id list"),
        ([{"name": "a", "query": "q", "start_time": "2026-01-02", "end_time": "2026-01-01"}], "before"),
        ([{"name": "a", "query": "q"}, {"name": "A", "query": "r"}], "rename"),
    ],
)
def test_contradictory_queries_are_refused(queries, message):
    with pytest.raises(ValidationError, match=message):
        CollectSettings(queries=queries)


def test_the_token_may_not_travel_unencrypted():
    with pytest.raises(ValidationError, match="https"):
        CollectSettings(api_url="http://example.invalid")


def test_ingest_reads_what_was_collected(spark, account, x, tmp_path):
    ids = x.add_many(30)
    account.run({"name": "tea/kettles"})
    assert tollspark("ingest", account.output, "--output", tmp_path / "clean").code == 0
    posts = pq.read_table(tmp_path / "clean/posts")
    assert set(posts["collection"].to_pylist()) == {"tea/kettles"}
    assert sorted(posts["id"].to_pylist()) == sorted(ids)
