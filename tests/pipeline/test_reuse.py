import os
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.team import exit_code, scores, summary
from tollspark.model.predictor import TargetModel
from tollspark.store.codec import pack, unpack
from tollspark.store.labels import StoredLabels
from tollspark.store.output import find_run


def cached_posts(team, role):
    (part,) = (team.out / "cache/v1").glob(f"{role}-*/posts-*")
    return part


def test_a_night_with_nothing_changed_keeps_the_models_and_computes_nothing(team):
    ingested = [cached_posts(team, role) for role in ("sources", "targets")]
    run = team.run()
    assert team.first.manifest.computed["targetmodel"] == 2
    assert run.manifest.computed == {}
    assert [cached_posts(team, role) for role in ("sources", "targets")] == ingested
    assert {(row["model_status"], row["model_since"]) for row in run.rows("summary")} == {("kept", team.first.id)}
    assert scores(run) == scores(team.first)
    assert (team.output.latest(), run.manifest.previous_run) == (run.id, team.first.id)
    assert {path.stat().st_nlink for path in team.out.glob("runs/*/models/*")} == {2}


def test_a_new_target_trains_only_its_pairs_and_gets_what_a_cold_run_gives(team):
    team.write_target("bank")
    everyone = ("bank", "kettle", "tram")
    run = team.run("--refit", targets=everyone)
    pairs = [row for row in run.rows("diagnostics/members") if row["collection"] == "bank" and row["member"]]
    computed = dict(run.manifest.computed)
    assert [computed.pop(kind) for kind in ("profile", "selection", "targetmodel")] == [1, 1, 1]
    assert list(computed.values()) == [len(pairs)]
    assert scores(run, "tram") == scores(team.first, "tram")
    assert [summary(run)["tram"][column] for column in ("refit_reason", "labels_changed")] == ["requested", 0]

    cached = scores(run)
    shutil.rmtree(team.out)
    assert scores(team.run(targets=everyone)) == cached


def test_a_changed_label_is_noticed_although_size_and_time_are_the_same(team):
    before = (team.folder / "sources.csv").stat()
    team.write_sources(flip_first_label=True)
    os.utime(team.folder / "sources.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (team.folder / "sources.csv").stat().st_size == before.st_size
    slight = team.run()
    assert scores(slight) == scores(team.first) and "less than refit.source_change" in slight.manifest.warnings[0]
    run = team.run("--set", "refit.source_change=0.005")
    assert {row["refit_reason"] for row in run.rows("summary")} == {"sources_changed"}
    assert run.manifest.alerts.models_replaced == 2
    assert scores(run)["tram", "0"]["score"] != scores(team.first)["tram", "0"]["score"]


def test_damaged_cache_entries_and_models_are_built_again(team):
    def flip_a_bit(path):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)

    harms = [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:-30]), lambda path: path.write_bytes(b"")]
    entries = [path for path in sorted((team.out / "cache/v1").glob("*.npz")) if not path.name.startswith("posts-")]
    for number, path in enumerate(entries):
        harms[number % 3](path)
    flip_a_bit(cached_posts(team, "targets"))
    cached_posts(team, "sources").unlink()
    flip_a_bit(team.out / "runs" / team.first.id / "models" / f"{summary(team.first)['tram']['model_id']}.npz")
    run = team.run()
    assert {name: row["refit_reason"] for name, row in summary(run).items()} == {
        "kettle": None,
        "tram": "model_damaged",
    }
    assert scores(run) == scores(team.first)


def test_a_model_is_replaced_when_its_target_has_grown_or_drifted(team):
    team.write_target("kettle", n_posts=140)
    team.write_target("tram", topic="volcano")
    run = team.run()
    rows = summary(run)
    assert {name: row["refit_reason"] for name, row in rows.items()} == {"kettle": "grown", "tram": "drifted"}
    assert {(row["model_status"], row["model_since"]) for row in rows.values()} == {("replaced", run.id)}

    old = team.score(team.first, "kettle", "tram")
    for name, row in rows.items():
        assert row["labels_changed"] == sum(one["label"] != old[key]["label"] for key, one in scores(run, name).items())
    assert rows["tram"]["labels_changed"] > 0


def test_a_target_keeps_its_model_through_new_posts_and_a_night_off(team):
    team.run(targets=["kettle"])
    assert exit_code("score", "--run", team.out, "--targets", team.target("tram"), "--output", team.out) == 0
    team.write_target("tram", n_posts=100, seed=1)
    shared = {"id": "shared", "text": (team.folder / "sources.csv").read_text().splitlines()[1].split(",")[2]}
    tram = pq.read_table(team.target("tram"))
    pq.write_table(pa.concat_tables([tram, pa.Table.from_pylist([shared], tram.schema)]), team.target("tram"))
    row = summary(team.run())["tram"]
    assert (row["model_status"], row["model_id"]) == ("kept", summary(team.first)["tram"]["model_id"])
    assert row["n_posts"] == 101


def test_labels_given_once_outlive_their_posts_until_they_are_purged(team):
    labels, later = team.folder / "labels.csv", ("--since", "2026-03-02")
    labels.write_text("collection,id,label\ntram,0,1\ntram,1,0\ntram,60,1\n")
    given = team.run("--labels", labels, *later, targets=["tram"])  # Posts 0 and 1 are only in the first run.
    next_night = team.run("--since", "2026-03-03", targets=["tram"])
    assert exit_code("purge", team.out, "--id", "1", "--collection", "tram") == 0
    assert [row["id"] for row in StoredLabels(team.output).current()] == ["0", "60"]
    runs = given, next_night, team.run(targets=["tram"])
    assert runs[-1].manifest.counts["targets"].reasons == {"filtered": {"purged": 1}}
    assert ("tram", "1") not in scores(runs[-1])
    facts = [(row["refit_reason"], row["n_given_labels"]) for run in runs for row in run.rows("summary")]
    assert facts == [("labels_changed", 3), (None, 3), ("labels_changed", 2)]
    assert not [warning for run in runs for warning in run.manifest.warnings if "labels" in warning]


def test_labels_without_texts_keep_their_model_and_a_refit_says_what_it_lacks(team):
    labels, private = team.folder / "labels.csv", ("--set", "output.text=false")
    labels.write_text("collection,id,label\ntram,0,1\ntram,1,0\ntram,60,1\n")
    team.run("--labels", labels, *private, targets=["tram"])
    assert [row["text"] for row in StoredLabels(team.output).current()] == [None] * 3
    kept = summary(team.run("--since", "2026-03-02", *private, targets=["tram"]))["tram"]
    assert (kept["model_status"], kept["n_given_labels"]) == ("kept", 3)
    assert exit_code("labels", "drop", team.out, "--id", "0") == 0
    run = team.run("--since", "2026-03-02", *private, targets=["tram"])
    assert summary(run)["tram"]["n_given_labels"] == 1
    assert any("goes without 1 stored labels" in warning for warning in run.manifest.warnings)


def test_known_shares_refit_their_target_alone_and_set_its_counts(team):
    run = team.run("--set", "known_shares.tram=[20, 80]")
    assert [summary(run)[name]["refit_reason"] for name in ("kettle", "tram")] == [None, "labels_changed"]
    assert [row["n_posts"] for row in run.rows("shares") if row["collection"] == "tram"] == [14, 56]
    team.run("--set", "known_shares.tram=[0.2, 0.2, 0.6]", code=2)


def test_a_model_that_is_replaced_during_a_swing_keeps_the_change_since_the_first_night(team):
    team.write_target("kettle", n_posts=200, shares=(0.92, 0.08))
    assert exit_code("score", "--run", team.out, "--targets", team.target("kettle"), "--output", team.out) == 0
    by_old_model, run = find_run(str(team.out)).rows("shares")[0], team.run(targets=["kettle"])
    assert summary(run)["kettle"]["refit_reason"] == "grown" and by_old_model["change_low"] > 0
    assert run.rows("shares")[0]["change"] == pytest.approx(by_old_model["change"], abs=0.02)
    assert by_old_model["change_low"] < 0.92 - 0.5 < by_old_model["change_high"]


def test_a_model_that_masks_a_negator_is_replaced_once(team):
    path = Path(team.first.model_path(summary(team.first)["tram"]["model_id"]))
    path.write_bytes(pack(replace(unpack(path.read_bytes(), TargetModel), names="tram|not")))
    for reason in "masked_negator", None:
        run = team.run()
        assert [row["refit_reason"] for row in summary(run).values()] == [None, reason]
        assert any("search term" in warning for warning in run.manifest.warnings) == bool(reason)
