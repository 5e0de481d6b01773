"""Two commands on one folder. The second is started at a chosen step of the first, so no test depends on luck."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from tests.sample_run import tollspark
from tests.store.nights import day, night, unfinished_night, write_run
from tollspark.core.errors import InputError
from tollspark.fs import lease
from tollspark.fs.local import LocalFiles
from tollspark.pipeline import prune
from tollspark.pipeline.ingest import Destination
from tollspark.pipeline.purge import RunsFolder, purge_folders
from tollspark.pipeline.purge_search import PostMatcher
from tollspark.store.output import Output

POSTS = {("tram", str(number)): 0 for number in range(4)}
PRUNE = ("--set", "retention.keep_runs=1", "--drop-posts")


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.setattr(prune, "last_copies", lambda *_: {})  # It takes Spark, and every night has every post.
    monkeypatch.setattr(lease, "_BACK_OFF_SECONDS", (0, 0.03))
    output = Output(str(tmp_path / "out"))
    for number in range(3):
        night(output, POSTS, day(number))
    return output


def ids_in(output):
    return {row["id"] for run_id in output.run_ids() for row in output.run(run_id).rows("scores")}


def before_first(monkeypatch, owner, name, intrude):
    """Call `intrude` just before the first call of a method, and give a list that then holds its result."""
    method, results = getattr(owner, name), []

    def intruded(*arguments):
        monkeypatch.setattr(owner, name, method)
        results.append(intrude())
        return method(*arguments)

    monkeypatch.setattr(owner, name, intruded)
    return results


def test_two_purges_never_overlap_on_a_store_that_cannot_create_a_file_exclusively(output, monkeypatch):
    together, create, seen = threading.Barrier(2, timeout=60), LocalFiles.create, set()

    @contextmanager
    def like_an_object_store(files, path, overwrite=True):
        if not overwrite and files.info(path):
            raise FileExistsError(path)
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait()
        with create(files, path) as stream:
            yield stream

    def slow_scan(*arguments):
        with suppress(threading.BrokenBarrierError):
            overlapped.append(scanning.wait())
        scan(*arguments)

    scan, scanning, overlapped = RunsFolder.scan, threading.Barrier(2, timeout=0.3), []
    monkeypatch.setattr(LocalFiles, "create", like_an_object_store)
    monkeypatch.setattr(RunsFolder, "scan", slow_scan)
    with ThreadPoolExecutor(2) as threads:
        ended = {one: threads.submit(list, purge_folders([output.folder], {one})) for one in ("1", "2")}
    assert overlapped == []
    assert all(one.exception() is None or "being written" in str(one.exception()) for one in ended.values())
    assert ids_in(output) == {"0", "3", *(post for post, one in ended.items() if one.exception())}


@pytest.mark.parametrize(
    "second", [("purge", "--id", "2"), ("runs", "prune", *PRUNE), ("runs", "rollback"), ("labels", "drop", "--all")]
)
@pytest.mark.parametrize(
    ("first", "owner", "step"),
    [
        (("purge", "--id", "1"), PostMatcher, "remove"),
        (("runs", "prune", *PRUNE), Output, "remove"),
        (("runs", "rollback"), Output, "point_latest_at"),
    ],
)
def test_a_second_change_to_the_runs_is_refused(output, monkeypatch, first, owner, step, second):
    results = before_first(monkeypatch, owner, step, lambda: tollspark(*second, output.folder))
    assert tollspark(*first, output.folder).code == 0
    assert (results[0].code, "being written" in results[0].err) == (2, True)
    assert tollspark(*second, output.folder).code == 0 or "no earlier" in tollspark(*second, output.folder).err


def test_a_job_that_starts_during_a_purge_waits_and_copies_no_purged_post(output, monkeypatch):
    arrived = threading.Event()

    def carry_over():
        with output.new_run() as run:
            rows = output.run(output.latest()).rows("scores")
            write_run(run, {("tram", row["id"]): 0 for row in rows})
            output.publish(run)
        arrived.set()

    def start():
        job = threads.submit(carry_over)
        assert arrived.wait(60)
        return job

    sleep = time.sleep
    monkeypatch.setattr(lease.time, "sleep", lambda _: (arrived.set(), sleep(0.01)))
    with ThreadPoolExecutor(1) as threads:
        jobs = before_first(monkeypatch, PostMatcher, "remove", start)
        assert tollspark("purge", "--id", "1", output.folder).code == 0
    assert (jobs[0].exception(), len(output.published()), ids_in(output)) == (None, 4, {"0", "2", "3"})


def test_a_job_that_waits_too_long_gives_up_and_leaves_nothing(output, monkeypatch):
    monkeypatch.setattr("tollspark.store.output._WAIT_SECONDS", 0)
    with output.lock.held(), pytest.raises(InputError, match="being written"):
        night(output, POSTS)
    assert (len(output.run_ids()), output.running()) == (3, [])


def test_pruning_leaves_the_runs_that_a_running_job_may_read(output):
    with unfinished_night(output, POSTS):
        result = tollspark("runs", "prune", output.folder, *PRUNE)
        assert (result.code, "job is running" in result.out, len(output.published())) == (0, True, 3)


def test_a_job_does_not_undo_a_rollback_by_publishing_what_it_took_from_the_withdrawn_run(output):
    _, good, bad = earlier = output.published()
    with pytest.raises(InputError, match=f"{bad} was withdrawn"), output.new_run() as run:
        write_run(run, POSTS, earlier_runs=earlier)
        assert tollspark("runs", "rollback", output.folder).code == 0
        output.publish(run)
    assert (output.latest(), output.run_ids()) == (good, earlier)


def test_an_ingest_cannot_start_during_a_purge(tmp_path):
    LocalFiles().write(f"{tmp_path}/_manifest.json", b'{"kind": "tollspark ingest", "format_version": 1}')
    purging = purge_folders([str(tmp_path)], {"1"})
    next(purging)
    with pytest.raises(InputError, match="being written"), Destination(str(tmp_path), []):
        pass
    assert list(purging) == []
    with Destination(str(tmp_path), []):
        assert "is running" in tollspark("purge", "--id", "1", tmp_path).err
