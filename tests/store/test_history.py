import errno
import json
import os
import random
from pathlib import Path

import pyarrow as pa
import pytest

from tests.pipeline.team import exit_code
from tests.store.nights import day, in_duckdb, in_spark, night, unfinished_night
from tollspark.core.schemas import SCORES, table_schema
from tollspark.fs.local import LocalFiles
from tollspark.store.history import states
from tollspark.store.output import Output
from tollspark.store.run import RUN_VERSION

POSTS = {("tram", "1"): 0, ("tram", "2"): 2}
SCALE = (-1, 0, 1)


@pytest.fixture
def output(tmp_path):
    """Its name would break SQL or a glob that took it unescaped."""
    return Output(str(tmp_path / "team's [out]; ${x}" / "run_id=7"))


def runs(output, verb, *options):
    return exit_code("runs", verb, output.folder, *options)


def keep(n_runs):
    return "--set", f"retention.keep_runs={n_runs}"


def listing(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("feed_everything", [pytest.param(True, marks=pytest.mark.slow), False])
def test_thirty_nights_give_one_current_row_per_post(spark, output, feed_everything):
    generator, seen, published = random.Random(0), [], {}

    def expected():
        rows = {}
        for run_id, (posts, stale) in sorted(published.items()):
            rows |= {key: (*key, run_id, SCALE[rank], key[0] in stale) for key, rank in posts.items()}
        return sorted(rows.values())

    for number in [*range(9), *range(10, 16), 9, *range(16, 30)]:  # Night 9 is missed, and backfilled.
        new = [(name, f"{number}-{n}") for name in ("007", "a/b") for n in range(generator.randint(1, 3))]
        again = [key for earlier, key in seen if earlier < number]
        again = again if feed_everything else generator.sample(again, min(len(again), 2))
        seen += [(number, key) for key in new]
        posts, stale = {key: generator.randrange(3) for key in new + again}, ["007"] * (number % 7 == 1)
        if number % 11 == 5:
            night(output, posts, day(number), scale=("bad", "fair", "good"), held_back=True)
        else:
            published[night(output, posts, day(number), stale=stale)] = posts, stale
        if number == 20:
            assert runs(output, "rollback") == 0
            del published[max(published)]
        with unfinished_night(output, {("007", "unfinished"): 0}, day(number)) as unfinished:
            assert in_duckdb(output) == expected()
            if number == 22:
                assert in_spark(spark, output) == expected()
        output.remove(unfinished.id)

    assert runs(output, "prune", *keep(3)) == 0
    assert in_duckdb(output) == in_spark(spark, output) == expected()
    assert len(output.published()) == (3 if feed_everything else len(published))


def test_pruning_names_the_runs_that_it_spares_and_drops_their_posts_only_when_told(spark, output, capsys):
    only, repeated = night(output, POSTS | {("bus", "1"): 0}, day(0)), night(output, POSTS, day(1))
    held = night(output, {("bus", "1"): 0, ("bus", "2"): 0, ("bus", "3"): 0}, day(2), held_back=True)
    latest, before = night(output, POSTS, day(3)), listing(output.folder)
    assert runs(output, "prune", *keep(1), "--dry-run") == 0
    said = capsys.readouterr().out
    assert listing(output.folder) == before
    assert f"Would remove {repeated}\nKept {only}: it holds 1 post" in said
    assert f"Kept {held}: it holds 2 posts" in said

    assert runs(output, "prune", *keep(1), "--drop-posts") == 0
    assert f"Removed {only}, with 1 post" in capsys.readouterr().out
    assert output.run_ids() == [latest]


def fill_the_disk(monkeypatch, folder):
    """No file can be written until one below the folder has gone."""
    before, create = set(listing(folder)), LocalFiles.create

    def create_if_there_is_room(self, path, overwrite=True):
        if all(map(Path.exists, before)):
            raise OSError(errno.ENOSPC, "No space left on device", path)
        return create(self, path, overwrite)

    monkeypatch.setattr(LocalFiles, "create", create_if_there_is_room)


@pytest.mark.parametrize(("cache", "n_repeated"), [("own", 1), ("own", 0), ("moved", 0), (None, 2)])
def test_pruning_frees_a_full_disk_and_loses_no_post(spark, output, tmp_path, monkeypatch, capsys, cache, n_repeated):
    folder, name = str(tmp_path / "moved") if cache == "moved" else None, f"sample-{'a' * 24}.npz"
    only = night(output, POSTS | {("bus", "1"): 0}, day(0))
    repeated = [night(output, POSTS, day(1 + number)) for number in range(n_repeated)]
    latest = night(output, POSTS, day(5), cache=folder, cache_entries=[name])
    if cache:
        output.files.write(f"{folder or output.path('cache')}/v1/{name}", b"entry")
    before = in_duckdb(output)
    fill_the_disk(monkeypatch, tmp_path)
    assert runs(output, "prune", *keep(1)) == 0
    assert (output.run_ids(), in_duckdb(output)) == ([only, latest], before)
    assert f"Removed {len(repeated)} runs and {int(bool(cache))} cache entries" in capsys.readouterr().out


def test_a_full_disk_costs_a_running_job_nothing(output, monkeypatch):
    for number in (0, 1):
        night(output, POSTS, day(number))
    with unfinished_night(output, POSTS, day(2)):
        output.files.write(output.path(f"cache/v1/sample-{'a' * 24}.npz"), b"entry")
        before = listing(output.folder)
        fill_the_disk(monkeypatch, output.folder)
        assert runs(output, "prune", *keep(1)) == 1
        assert listing(output.folder) == before


def test_pruning_touches_only_what_tollspark_wrote(spark, output):
    entries = {name: f"sample-{digit * 24}.npz" for name, digit in [("old", "a"), ("used", "b"), ("resumable", "c")]}
    old = night(output, POSTS, day(0), cache_entries=[entries["old"]])
    latest = night(output, POSTS, day(1), cache_entries=[entries["used"]])
    ours = [f"cache/v1/{entries['old']}", f"index/.{'0' * 32}.partial"]
    staying = ["notes.txt", "runs/mine/a", f"runs/{old}/notes.txt", f"runs/{old}.zip", "cache/a", "cache/v1/mine.npz"]
    staying.append(f"cache/v1/{entries['used']}")
    for name in ours + staying:
        output.files.write(output.path(name), b"")
        os.utime(output.path(name), (0, 0))
    output.files.write(output.path(resumable := f"cache/v1/{entries['resumable']}"), b"")
    os.utime(output.path(resumable), (2**32, 2**32))

    assert runs(output, "prune", *keep(1)) == 0
    assert [name for name in [*ours, *staying, resumable] if output.files.info(output.path(name))] == [
        *staying,
        resumable,
    ]
    assert os.listdir(output.run(old).folder) == ["notes.txt"]
    assert states(output) == {latest: "latest"}


def test_pruning_spares_young_runs_running_jobs_and_the_cache_they_may_need(output):
    with unfinished_night(output, POSTS, day(0)):
        for number in (1, 2):
            night(output, POSTS, day(number))
        output.files.write(entry := output.path(f"cache/v1/sample-{'a' * 24}.npz"), b"")
        os.utime(entry, (0, 0))
        before = listing(output.folder)
        assert runs(output, "prune", *keep(2), "--drop-posts") == 0
        assert runs(output, "prune", *keep(1), "--set", "retention.keep_days=1", "--drop-posts") == 0
        assert listing(output.folder) == before


def test_pruning_refuses_a_newer_run_before_it_removes_anything(output, capsys):
    ids = [night(output, POSTS, day(number)) for number in range(3)]
    path = Path(output.run(ids[1]).path("manifest.json"))
    path.write_text(json.dumps({"format_version": RUN_VERSION + 1}))
    assert runs(output, "prune", *keep(1), "--drop-posts") == 2
    assert "Upgrade tollspark" in capsys.readouterr().err
    assert output.run_ids() == ids


def test_a_rollback_can_be_undone_and_takes_the_views_to_its_scale(output):
    words, numbers = night(output, POSTS, day(0), scale=("bad", "fair", "good")), night(output, POSTS, day(1))
    assert runs(output, "rollback") == 0
    assert [row[2:4] for row in in_duckdb(output)] == [(words, "bad"), (words, "good")]
    assert runs(output, "rollback", "--to", numbers) == 0
    assert [row[2:4] for row in in_duckdb(output)] == [(numbers, -1), (numbers, 1)]


def test_accepting_a_held_back_first_run_writes_the_views(output):
    held = night(output, POSTS, held_back=True)
    assert output.latest() is None
    assert runs(output, "rollback", "--to", held) == 0
    assert [row[2] for row in in_duckdb(output)] == [held, held]


def test_a_rollback_needs_a_finished_run_to_go_to(output, capsys):
    assert runs(output, "rollback") == 2
    only = night(output, POSTS, day(0))
    with unfinished_night(output, POSTS) as running:
        for options, cause in [([], "no earlier"), (["--to", "../x"], "has no run"), (["--to", running.id], "running")]:
            assert runs(output, "rollback", *options) == 2
            assert cause in capsys.readouterr().err
    assert output.latest() == only


def test_the_list_gives_each_runs_state(output, capsys):
    ids = [night(output, POSTS, day(number), held_back=number == 1) for number in range(4)]
    runs(output, "rollback")
    capsys.readouterr()
    with output.new_run() as running:
        assert runs(output, "list") == 0
    lines = capsys.readouterr().out.splitlines()[2:]
    expected = zip([*ids, running.id], ["published", "held", "latest", "withdrawn", "running"], strict=True)
    assert [tuple(line.split()[:2]) for line in lines] == list(expected)
    assert "gates.max_share_change" in lines[1]


def test_an_earlier_releases_post_that_moved_between_rows_counts_once(spark, output):
    for first in range(2):
        run = output.run(night(output, POSTS, day(first)))
        rows = [
            {"collection": "tram", "id": str(n), "source_id": str(n), "text_key": n - first, "label_rank": 0}
            for n in range(1, 4)
        ]
        run.write_table("scores", rows, table_schema(SCORES, pa.int64()))
    query = "SELECT text_key FROM tollspark_current"
    assert in_duckdb(output, query) == in_spark(spark, output, query) == [(0,), (1,), (2,), (3,)]
