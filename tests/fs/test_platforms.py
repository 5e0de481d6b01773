"""What object stores, NFS and managed platforms do otherwise than a local disk, played by stand-ins."""

import os
from dataclasses import replace
from types import SimpleNamespace

import click
import pytest

from tollspark import cli
from tollspark.cli.jobs import with_sql_settings
from tollspark.fs.files import file_system
from tollspark.fs.local import LocalFiles
from tollspark.session import callers_session, has_sql_settings
from tollspark.store.cache import Cache
from tollspark.store.history import unused_entries
from tollspark.text.compiled import _private_folder


@pytest.mark.parametrize("folder_time", [0, float("inf")])
def test_a_cached_folder_is_as_old_as_its_files(tmp_path, monkeypatch, folder_time):
    def info(self, path, real=LocalFiles.info):
        return replace(found, modified=folder_time) if (found := real(self, path)) and found.is_folder else found

    monkeypatch.setattr(LocalFiles, "info", info)
    cache = Cache(str(tmp_path))
    cache.files.write(part := f"{cache.folder}/targets-{'0' * 24}-{'0' * 8}/posts/part-0", b"")
    os.utime(part, (1000, 1000))
    assert [len(unused_entries(cache, before=time)) for time in (999, 1001)] == [0, 1]


def test_a_file_whose_absence_was_remembered_is_found(tmp_path, monkeypatch):
    def revalidate(path, flags, real=os.open):
        if path == tmp_path:
            (tmp_path / "new").write_bytes(b"seen")
        return real(path, flags)

    monkeypatch.setattr(os, "open", revalidate)
    assert LocalFiles().read(str(tmp_path / "new")) == b"seen"


def test_an_etag_spares_the_download_and_flat_azure_has_no_atomic_rename(mount):
    files, status = file_system(mount), SimpleNamespace(getEtag=lambda: "abc", getLen=lambda: 7)
    files._system = SimpleNamespace(getFileStatus=lambda _: status, hasPathCapability=lambda *_: False)
    assert (files.digest(f"{mount}/a"), files.atomic_rename) == ("etag:abc:7", True)
    files._scheme = "abfss"
    assert not files.atomic_rename


def test_a_job_script_exits_only_on_failure():
    assert cli.job(["--version"]) is None
    with pytest.raises(SystemExit, match="2"):
        cli.job(["purge", "nowhere"])


def test_a_platforms_own_session_keeps_its_settings_and_the_job_gets_ours(spark):
    theirs = spark.newSession()
    theirs.conf.set("spark.sql.parquet.outputTimestampType", "INT96")
    with click.Context(cli.tollspark):
        assert has_sql_settings(with_sql_settings(theirs)) and callers_session() is theirs
    assert not has_sql_settings(theirs)
    spark.createDataFrame([], "nothing int")  # Makes the shared session the active one again.


def test_kernels_are_kept_only_in_a_folder_that_nobody_else_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = _private_folder()
    assert folder.startswith(str(tmp_path))
    os.chmod(folder, 0o777)
    assert _private_folder() is None
