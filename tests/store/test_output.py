import errno
import itertools
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.store.nights import day, in_duckdb, night, unfinished_night, write_run
from tollspark.core.errors import InputError
from tollspark.fs import lease
from tollspark.fs.local import LocalFiles
from tollspark.store import history
from tollspark.store.history import unused_weights
from tollspark.store.output import Output

POSTS = {("tram", "1"): 0, ("tram", "2"): 2}


@pytest.fixture
def output(tmp_path):
    return Output(str(tmp_path / "out"))


@pytest.fixture(scope="module")
def dead_pid():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return process.pid


class Killed(BaseException):
    pass


class Failing(LocalFiles):
    """Fails at one change to the files. A kill also stops all later ones, so that nothing can tidy up."""

    def __init__(self, at, error):
        self.left, self.error = at, error

    def replace(self, source, destination):
        self.left -= 1
        self._fail()
        super().replace(source, destination)

    def delete(self, path):
        if isinstance(self.error, Killed):
            self.left -= 1
            self._fail()
        super().delete(path)

    def _fail(self):
        if self.left < 0:
            raise self.error


def interruptions(folder, prepare, act, error):
    """For each change that `act` makes to the files, an output on which it failed there."""
    for at in itertools.count():
        output = Output(str(folder / str(at)))
        prepared, output.files = prepare(output), Failing(at, error)
        try:
            act(output, prepared)
        except type(error):
            yield Output(output.folder), prepared
        else:
            assert at >= 3
            return


def edit_leases(output, **changes):
    for path in Path(output.folder).glob("_*/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_readers_see_the_latest(output):
    assert len(output.run(output.latest()).rows("scores")) == len(POSTS)
    assert [row[2] for row in in_duckdb(output)] == [output.latest()] * len(POSTS)


def assert_tidy(output):
    assert (
        output.run_ids() == output.published() == [path.stem for path in sorted(Path(output.path("index")).iterdir())]
    )
    assert output.files.children(output.path("_running")) == []


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), Killed()])
def test_a_night_that_fails_at_any_write_leaves_a_whole_run(tmp_path, dead_pid, error):
    nights = interruptions(
        tmp_path, lambda out: night(out, POSTS, day(0)), lambda out, _: night(out, POSTS, day(1)), error
    )
    for output, yesterday in nights:
        assert_readers_see_the_latest(output)
        if isinstance(error, OSError):
            assert output.run_ids() == [yesterday]
        seen = output.published()
        edit_leases(output, pid=dead_pid)
        tomorrow = night(output, POSTS, day(2))
        assert output.published() == [*seen, tomorrow]
        assert_tidy(output)


def test_a_rollback_that_is_killed_at_any_step_happened_wholly_or_not_at_all(tmp_path, dead_pid):
    def three_nights(output):
        return [night(output, POSTS, day(number)) for number in range(3)]

    for output, ids in interruptions(tmp_path, three_nights, lambda out, ids: history.roll_back(out, ids[0]), Killed()):
        assert_readers_see_the_latest(output)
        seen = output.published()
        assert seen in (ids, ids[:1])
        edit_leases(output, pid=dead_pid)
        assert [night(output, POSTS, day(3))] == output.published()[len(seen) :]


def test_a_removal_that_is_killed_at_any_step_shows_no_part_of_the_run(tmp_path):
    def two_nights(output):
        return [night(output, POSTS | {("tram", "old"): 1}, day(0)), night(output, POSTS, day(1))]

    for output, (old, _) in interruptions(tmp_path, two_nights, lambda out, ids: out.remove(ids[0]), Killed()):
        output.recover()
        assert len(in_duckdb(output)) == 2 + (old in output.published())
        assert all(output.run(run_id).is_whole() for run_id in output.run_ids())


@pytest.mark.parametrize("older_dies", [False, True])
def test_an_older_run_that_writes_latest_last_does_not_hide_a_newer_one(output, monkeypatch, dead_pid, older_dies):
    night(output, POSTS, day(0))
    write, newer = output.files.write, []

    def overtaken(path, content):
        if not path.endswith("LATEST") or newer:
            write(path, content)
            return
        newer.append(night(Output(output.folder), POSTS, day(2)))
        write(path, content)
        if older_dies:
            edit_leases(output, pid=dead_pid)
        Output(output.folder).recover()  # A third job starts at the worst moment.
        if older_dies:
            raise Killed

    monkeypatch.setattr(output.files, "write", overtaken)
    with suppress(Killed):
        night(output, POSTS, day(1))
    assert (output.latest(), len(output.published())) == (newer[0], 3)
    assert_tidy(output)


@pytest.mark.parametrize("has_links", [True, False])
def test_unchanged_weights_are_stored_once_and_go_with_the_last_run_that_needs_them(tmp_path, monkeypatch, has_links):
    monkeypatch.setattr(LocalFiles, "has_links", has_links)
    output, runs = Output(str(tmp_path)), []
    for weights in ("tuned-0a", "tuned-0a", "tuned-0a", "tuned-0b"):
        with unfinished_night(output, {("tram", "1"): 0}) as run:
            run.manifest.fallback.tuned_id = weights
            run.write_model(weights, weights.encode(), runs[-1] if runs else None)
            output.publish(run)
        runs.append(run)
    assert len({path.stat().st_ino for path in tmp_path.rglob("*.safetensors")}) == 2
    assert runs[1].read_model("tuned-0a") == b"tuned-0a"
    unused = [[file.name for file in unused_weights(output, runs[first:])] for first in (2, 3)]
    assert unused == [[], ["tuned-0a.safetensors"] * (not has_links)]


def test_a_running_job_is_left_alone_and_blocks_nobody(output):
    with unfinished_night(output, POSTS, day(0)) as slow:
        quick = night(output, POSTS, day(1))
        assert (output.running(), output.published()) == ([slow.id], [quick])
        output.publish(slow)
    assert (output.latest(), output.published()) == (quick, [slow.id, quick])


def test_a_job_on_another_host_counts_as_running_until_its_lease_lapses(output, dead_pid):
    with unfinished_night(output, POSTS) as run:
        edit_leases(output, host="elsewhere", pid=dead_pid)
        output.recover()
        assert run.is_whole()
        edit_leases(output, expires=time.time() - 1)
        output.recover()
        assert output.run_ids() == []


def test_a_stalled_job_that_was_cleared_away_cannot_publish_the_rest(output):
    yesterday = night(output, POSTS, day(0))
    with pytest.raises(RuntimeError, match="stalled"), output.new_run() as run:
        edit_leases(output, expires=0)
        output.recover()
        write_run(run, POSTS)
        output.publish(run)
    assert output.run_ids() == [output.latest()] == [yesterday]


def test_a_lease_is_renewed_while_the_job_runs(output, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.01)
    with output.new_run() as run:
        path, deadline = output.path(f"_running/{run.id}.json"), time.monotonic() + 60
        first = output.files.read(path)
        while output.files.read(path) == first and time.monotonic() < deadline:
            time.sleep(0.01)
        assert json.loads(output.files.read(path))["expires"] > json.loads(first)["expires"]


def test_a_newer_releases_lease_or_index_is_refused_and_nothing_is_removed(output):
    entry = output.path(f"index/{night(output, POSTS, day(0))}.parquet")
    with unfinished_night(output, POSTS) as run:
        edit_leases(output, format_version=2, expires=0)
        with pytest.raises(InputError, match="format version 2"):
            output.recover()
        assert run.is_whole()
    pq.write_table(pq.read_table(entry).set_column(0, "format_version", pa.array([2])), entry)
    with pytest.raises(InputError, match="format version 2"):
        night(output, POSTS)


def test_the_next_night_copes_with_changes_made_by_hand(output):
    gone, damaged = (night(output, POSTS, day(number)) for number in range(2))
    shutil.rmtree(output.run(gone).folder)
    Path(output.path(f"index/{damaged}.parquet")).write_bytes(b"PAR1")
    shutil.copytree(output.run(damaged).folder, output.path(f"runs/{damaged}.bak"))
    tonight = night(output, POSTS, day(2))
    assert output.published() == output.run_ids() == [damaged, tonight]
    assert output.collections_of(damaged) == ["tram"]
    assert_readers_see_the_latest(output)


def test_a_kill_on_a_store_that_deletes_before_it_renames_loses_no_run(output, monkeypatch, dead_pid):
    yesterday = night(output, POSTS, day(0))
    with pytest.raises(Killed), monkeypatch.context() as patch:

        def deleted(_):
            output.files.delete(output.path("LATEST"))
            output.files = Failing(-1, Killed())
            raise Killed

        patch.setattr(output, "_point_at", deleted)
        night(output, POSTS, day(1))
    edit_leases(output := Output(output.folder), pid=dead_pid)
    output.recover()
    assert output.published() == [yesterday]
    assert_readers_see_the_latest(output)


def test_a_run_whose_lease_is_gone_for_a_moment_is_not_cleared_away(output, monkeypatch):
    with output.new_run() as run:
        run.files.write(run.model_path("m"), b"model")
        (path,) = Path(output.path("_running")).iterdir()
        held = path.read_bytes()
        path.unlink()
        monkeypatch.setattr("tollspark.store.output.is_local", lambda _: False)
        monkeypatch.setattr("tollspark.store.output.sleep", lambda _: path.write_bytes(held))
        Output(output.folder).recover()
        assert run.files.read(run.model_path("m")) == b"model"
