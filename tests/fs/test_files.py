"""Both back ends keep one contract. `viewfs://` stands for the Hadoop file systems."""

import errno
import hashlib
import io
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pytest

from tests.synthetic import posts
from tollspark.core.errors import InputError
from tollspark.fs.files import file_system
from tollspark.spark.executor import Executor
from tollspark.store.cache import Cache
from tollspark.training.sample import Sample, Sampled
from tollspark.training.targets import profile_task


@pytest.fixture(params=["local", "hadoop"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("mount")


@pytest.mark.parametrize("size", [0, 1000, 2500])
def test_a_file_is_replaced_whole_and_leaves_nothing_behind(root, tmp_path, monkeypatch, size):
    monkeypatch.setattr("tollspark.fs.hadoop._CHUNK", 1000)
    files, path, content = file_system(root), f"{root}/a b/[1].bin", random.Random(0).randbytes(size)
    files.write(path, b"old")
    files.write(path, content)
    assert (files.read(path), files.digest(path)) == (content, hashlib.sha256(content).hexdigest())
    with files.open(path) as stream:
        stream.seek(size // 2)
        assert stream.read() == content[size // 2 :]
    assert [(child.path, child.size) for child in files.children(f"{root}/a b")] == [(path, size)]
    assert [child.name for child in (tmp_path / "a b").iterdir()] == ["[1].bin"]
    assert files.glob(f"{root}/a*/*.bin") == [files.info(path)]
    files.delete(f"{root}/a b")
    assert files.children(root) == []


def test_only_one_of_several_writers_creates_a_file_that_must_be_new(root, tmp_path):
    files, path, together = file_system(root), f"{root}/new/file", threading.Barrier(4, timeout=60)

    def create(content):
        with suppress(FileExistsError):
            with files.create(path, overwrite=False) as stream:
                stream.write(content)
                together.wait()
            return content

    with ThreadPoolExecutor(4) as threads:
        assert list(filter(None, threads.map(create, [b"a", b"b", b"c", b"d"]))) == [files.read(path)]
    assert os.listdir(tmp_path / "new") == ["file"]


def test_a_stream_that_fails_leaves_the_old_file_and_one_that_ends_can_be_moved(root, tmp_path):
    files = file_system(root)
    files.write(f"{root}/a/file", b"old")
    with pytest.raises(ZeroDivisionError), files.create(f"{root}/a/file") as stream:
        stream.write(b"half" * 100_000)
        stream.write(bytes(1 // 0))
    assert [path.read_bytes() for path in (tmp_path / "a").iterdir()] == [b"old"]
    with files.create(f"{root}/b/file") as stream, io.TextIOWrapper(stream) as text:
        text.write("new")
    files.replace(f"{root}/b/file", f"{root}/a/file")
    assert (files.read(f"{root}/a/file"), files.children(f"{root}/b")) == (b"new", [])


def test_a_disk_without_hard_links_still_refuses_to_overwrite(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    files, path = file_system(str(tmp_path)), str(tmp_path / "file")
    with files.create(path, overwrite=False) as stream:
        stream.write(b"first")
    with pytest.raises(FileExistsError), files.create(path, overwrite=False) as stream:
        stream.write(b"second")
    assert files.read(path) == b"first"


def test_what_is_missing_is_empty_or_not_found(root):
    files, path = file_system(root), f"{root}/missing"
    files.delete(path)
    assert (files.info(path), files.children(path), files.glob(f"{path}/*")) == (None, [], [])
    for read in (files.read, files.open, files.digest):
        with pytest.raises(FileNotFoundError):
            read(path)


def test_a_failed_write_is_an_os_error(root):
    files = file_system(root)
    files.write(f"{root}/file", b"")
    with pytest.raises(OSError, match="file"):
        files.write(f"{root}/file/below", b"")


def test_a_full_disk_names_the_file_and_leaves_its_old_content(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "LATEST").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*LATEST"):
        file_system(str(tmp_path)).write(str(tmp_path / "LATEST"), b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_scheme_without_a_connector_is_refused(spark):
    with pytest.raises(InputError, match="connector"):
        file_system("nosuchscheme:///data")


def test_executors_compute_the_same_from_a_cache_that_python_cannot_open(spark, mount, tmp_path):
    stored = []
    for cache in (Cache(f"{mount}/hadoop"), Cache(str(tmp_path / "local"))):
        samples = [Sample.of(pa.chunked_array([posts(20, topic)[0]]), posts(20, topic)[1]) for topic in "abc"]
        tasks = [profile_task(Sampled(cache.add_value(sample), 20), 2) for sample in samples]
        assert Executor(spark).run(tasks, cache) == []
        stored.append([cache.read(task.result) for task in tasks])
    assert stored[0] == stored[1]
    assert len(set(stored[0])) == 3


def test_two_stars_match_any_depth(root):
    files, paths = file_system(root), [f"{root}/feed/{name}.csv" for name in ("a", "b/c", "b/d/e")]
    for path in paths:
        files.write(path, b"")
    assert [info.path for info in files.glob(f"{root}/feed/**/*.csv")] == paths


def test_a_databricks_volume_keeps_its_bare_path(monkeypatch):
    path = "/Volumes/team/posts"
    assert file_system(path).uri(path) == f"file://{path}"
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    assert file_system(path).uri(path) == path
