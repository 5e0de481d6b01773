import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.team import exit_code, scores, summary
from tollspark.fs.local import LocalFiles
from tollspark.model.predictor import TargetModel
from tollspark.pipeline import publish as publishing
from tollspark.training import steps as learning


def test_a_broken_target_goes_stale_while_the_others_are_published(team, capsys):
    team.target("tram").write_bytes(team.target("tram").read_bytes()[:-20])
    run = team.run(code=3)
    tram = summary(run)["tram"]
    assert (tram["status"], tram["scored_in"], summary(run)["kettle"]["status"]) == ("stale", team.first.id, "ok")
    assert "tram.parquet" in tram["error"] == run.manifest.alerts.failed_targets["tram"]
    assert "Failed: tram" in capsys.readouterr().err
    assert scores(run) == scores(team.first)
    assert team.query("SELECT collection, run_id, stale, count(*) FROM tollspark_current GROUP BY ALL ORDER BY 1") == [
        ("kettle", run.id, False, 70),
        ("tram", run.id, True, 70),
    ]


def test_a_target_whose_adaptation_fails_is_named_with_the_cause(team, monkeypatch):
    real = learning.fit_target_model

    def fit_target_model(sample, *others) -> TargetModel:
        if len(sample) == 30:
            raise MemoryError("no room")
        return real(sample, *others)

    monkeypatch.setattr(learning, "fit_target_model", fit_target_model)
    team.write_target("bank", n_posts=30)
    run = team.run(targets=("bank", "tram"), code=3)
    assert summary(run)["bank"]["status"] == "failed"
    assert "no room" in summary(run)["bank"]["error"]
    assert (team.output.latest(), scores(run)) == (run.id, scores(team.first, "tram"))


def test_a_missing_target_goes_stale_also_when_a_glob_names_it(team):
    team.target("tram").unlink()
    run = team.run("--target-collections", "kettle", "--target-collections", "tram", code=3)
    assert {name: row["status"] for name, row in summary(run).items()} == {"kettle": "ok", "tram": "stale"}
    assert "no file or folder" in summary(run)["tram"]["error"]


def test_healthy_targets_survive_the_loss_of_the_one_that_shaped_a_kept_column(team):
    kettle, tram = (pq.read_table(team.target(name)) for name in ("kettle", "tram"))
    pq.write_table(kettle.append_column("likes", pa.array(range(70))), team.target("kettle"))
    pq.write_table(tram.append_column("likes", pa.repeat("7", 70)), team.target("tram"))
    team.write_target("bank")
    options, everyone = ("--set", "input.keep_columns=likes"), ("bank", "kettle", "tram")
    team.run(*options, targets=everyone)

    mostly_blank = pa.table({"id": ["0", "1", "2"], "text": ["fine", " ", " "]})
    pq.write_table(mostly_blank, team.target("tram"))
    run = team.run(*options, targets=everyone, code=3)
    assert [row["status"] for row in summary(run).values()] == ["ok", "ok", "stale"]
    assert {row["likes"] for row in scores(run, "tram").values()} == {7}


def test_a_new_broken_input_is_not_mistaken_for_a_target_that_was_left_out(team):
    team.target("bad").write_bytes(b"PAR1")
    assert list(team.run(targets=("bad", "kettle"), code=3).manifest.alerts.failed_targets) == ["bad"]


def test_a_night_without_posts_is_published_and_costs_no_model(team):
    kettle = pq.read_table(team.target("kettle"))
    pq.write_table(kettle.slice(0, 0), team.target("kettle"))
    team.target("tram").write_bytes(b"")
    quiet = team.run("--set", "output.report=true")
    assert (team.output.latest(), scores(quiet), quiet.manifest.alerts.empty_targets) == (
        quiet.id,
        {},
        ["kettle", "tram"],
    )
    assert team.query("SELECT count(*) FROM tollspark_current") == [(140,)]
    pq.write_table(kettle, team.target("kettle"))
    assert summary(team.run())["kettle"]["model_status"] == "kept"


def test_a_post_whose_id_changes_counts_once_and_is_found_by_either_id(team, spark):
    texts = pq.read_table(team.target("kettle"))["text"]
    posts = pa.table({"text": texts, "date": pa.repeat("2026-03-01", 70), "author": pa.repeat("ann", 70)})
    pq.write_table(posts.drop("author"), team.target("bank"))
    before = team.run(targets=("bank",))
    old = [post_id for _, post_id in scores(before)]
    pq.write_table(posts, team.target("bank"))
    (team.folder / "labels.csv").write_text(f"id,label\n{old[0]},1\n")
    after = team.run("--labels", team.folder / "labels.csv", targets=("bank",))
    new = {row["former_id"]: row for row in scores(after).values()}
    assert new.keys() == set(old) and new[old[0]]["scored_by"] == "given"
    count = "SELECT count(*) FROM tollspark_current WHERE collection = 'bank'"
    for statement in (team.out / "views/spark.sql").read_text().split(";\n")[:-1]:
        spark.sql(statement)
    assert team.query(count) == [tuple(spark.sql(count).first())] == [(len(old),)]
    assert exit_code("purge", team.out, "--id", old[1], "--id", new[old[2]]["id"]) == 0
    assert len(scores(before)) == len(scores(after)) == len(old) - 2


def test_a_feed_that_has_stopped_trips_the_gate(team):
    team.write_target("kettle", n_posts=90)
    run = team.run("--since", "2026-03-08", "--set", "gates.require_new_posts=true", code=4)
    assert run.manifest.alerts.empty_targets == ["tram"]
    assert run.manifest.alerts.gates_failed == ["gates.require_new_posts: tram has no post."]


GATES = [
    *("--set", "gates.max_reject_share=0.005", "--set", "gates.max_share_change=0.25"),
    *("--set", "gates.require_new_posts=true", "--set", "gates.require_same_layout=true"),
]


def test_each_gate_holds_a_run_back_until_it_is_accepted(team, capsys):
    team.write_target("tram", n_posts=80, shares=(0.02, 0.98), text_column="content")
    tram = pq.read_table(team.target("tram"))
    blank = pa.Table.from_pylist([{"id": "blank", "content": " "}, {"id": "void"}], tram.schema)
    pq.write_table(pa.concat_tables([tram, blank]), team.target("tram"))
    run = team.run(*GATES, "--set", "input.columns.text=content", code=4)
    complaints = dict(gate.split(": ", 1) for gate in run.manifest.alerts.gates_failed)
    assert len(run.manifest.alerts.gates_failed) == 4
    assert "1.3%" in complaints["gates.max_reject_share"]
    assert "tram" in complaints["gates.max_share_change"]
    assert "kettle" in complaints["gates.require_new_posts"]
    assert "tram.parquet" in complaints["gates.require_same_layout"]
    assert (
        team.query("SELECT DISTINCT run_id FROM tollspark_history") == [(team.output.latest(),)] == [(team.first.id,)]
    )

    assert exit_code("runs", "rollback", team.out, "--to", run.id) == 0
    assert team.query(f"SELECT count(*) FROM tollspark_current WHERE run_id = '{run.id}'") == [(150,)]


def test_an_ordinary_night_passes_every_gate_and_pruning_then_clears_the_first(team):
    assert any(name.startswith("member-") for name in team.first.manifest.cache_entries)
    for name in ("kettle", "tram"):
        before = pq.read_table(team.target(name))
        team.write_target(name, n_posts=75)
        pq.write_table(pa.concat_tables([before, pq.read_table(team.target(name))[70:]]), team.target(name))
    run = team.run(*GATES)
    assert exit_code("runs", "prune", team.out, "--set", "retention.keep_runs=1") == 0
    assert [folder.name for folder in (team.out / "runs").iterdir()] == [run.id]
    assert {entry.name for entry in (team.out / "cache/v1").iterdir()} == set(run.manifest.cache_entries)


def test_a_backfill_sees_no_later_post_and_displaces_no_later_run(team):
    run = team.run("--as-of", "2026-03-04")
    assert max(row["created_at"] for row in run.rows("scores")).date() == date(2026, 3, 4)
    assert (team.output.published(), team.output.latest()) == ([run.id, team.first.id], team.first.id)
    assert team.query(f"SELECT as_of, count(*) FROM tollspark_history WHERE run_id = '{run.id}' GROUP BY 1") == [
        (date(2026, 3, 4), 80)
    ]
    assert team.query("SELECT DISTINCT run_id FROM tollspark_current") == [(team.first.id,)]


def test_two_runs_at_once_both_publish_whole_results(team, monkeypatch):
    together, publish = threading.Barrier(2, timeout=900), publishing.publish

    def publish_together(*arguments):
        together.wait()
        publish(*arguments)

    monkeypatch.setattr(publishing, "publish", publish_together)
    monkeypatch.setattr("tollspark.cli.terminal.print_results_and_exit", lambda run: None)
    for entry in (team.out / "cache/v1").glob("storedtable-*"):
        entry.unlink()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda _: exit_code("run", *team.arguments()), range(2))) == [0, 0]
    published = team.output.published()
    assert (len(published), team.output.latest()) == (3, max(published))
    assert all(scores(team.output.run(run_id)) == scores(team.first) for run_id in published)


@pytest.mark.parametrize("file", ["cache/v1/targetmodel-", "/models/", "LATEST"])
def test_a_disk_that_fills_up_leaves_yesterdays_run(team, monkeypatch, capsys, file):
    """Each write of publishing fails in turn in tests/store/test_output.py."""
    replace = LocalFiles.replace

    def fill_up(self, source, destination):
        if file in destination:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(self, source, destination)

    next((team.out / "cache/v1").glob("targetmodel-*")).unlink()
    monkeypatch.setattr(LocalFiles, "replace", fill_up)
    team.run("--refit", code=1)
    assert "No space left" in capsys.readouterr().err
    assert team.output.run_ids() == team.output.published() == [team.first.id]
    assert team.query("SELECT run_id, count(*) FROM tollspark_current GROUP BY 1") == [(team.first.id, 140)]


@pytest.mark.parametrize(
    "options",
    [
        ["--output", "{team}"],
        ["--output", "{team}/link"],
        ["--targets", "{team}/out/runs"],
        ["--targets", "{team}/feed", "--output", "{team}/feed/results"],
        ["--targets", "{team}/feed/*", "--output", "{team}/feed/results"],
        ["--set", "run.cache={team}"],
    ],
)
def test_an_output_that_overlaps_an_input_is_refused(team, capsys, options):
    (team.folder / "link").symlink_to(team.folder)
    (team.folder / "feed").mkdir()
    (team.folder / "feed/a.csv").write_text("text\nhello")
    assert team.run(*(option.format(team=team.folder) for option in options), code=2) is None
    assert "overlaps" in capsys.readouterr().err
    assert not (team.folder / "runs").exists()


def test_a_run_of_a_newer_release_is_refused(team, capsys):
    path = team.out / "runs" / team.first.id / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert team.run(code=2) is None
    assert "format version 99" in capsys.readouterr().err
