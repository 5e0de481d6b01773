"""What a power cut could lose is on the disk before anything names it."""

import os
from pathlib import Path

import pytest

from tests.store.nights import write_run
from tollspark.store.output import Output


@pytest.fixture
def steps(monkeypatch):
    """In order, the inode of all that is flushed and the new path of all that is renamed."""
    steps, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda one: (steps.append(os.fstat(one).st_ino), fsync(one)))
    monkeypatch.setattr(os, "replace", lambda old, new: (steps.append(str(new)), replace(old, new)))
    return steps


@pytest.mark.parametrize("held_back", [False, True])
def test_a_run_is_on_the_disk_before_it_is_named(tmp_path, steps, held_back):
    output = Output(str(tmp_path / "out"))
    with output.new_run() as run:
        (part := Path(run.path("rejects/day=1/part-0.parquet"))).parent.mkdir(parents=True)
        part.write_text("as Spark writes it")
        write_run(run, {("tram", "1"): 0}, held_back=held_back)
        if not held_back:
            output.publish(run)
    if held_back:
        output.point_latest_at(run.id)

    def inodes(*paths):
        return {os.stat(path).st_ino for path in paths}

    named = run.path("manifest.json"), output.path(f"index/{run.id}.parquet"), output.path("LATEST")
    manifest, entry, latest = map(steps.index, named)
    assert inodes(*Path(run.folder).rglob("*"), run.folder, output.path("runs")) <= set(steps[:manifest])
    assert inodes(run.folder) <= set(steps[manifest:entry])
    assert inodes(output.path("index"), output.folder) <= set(steps[entry:latest])
    assert inodes(output.folder) <= set(steps[latest:])
