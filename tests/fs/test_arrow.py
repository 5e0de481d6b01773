"""Object stores without a connector. A local folder stands in for the bucket; `tests.drills.s3` uses a real server."""

from datetime import UTC, datetime

import pytest
from pyarrow import fs

from tollspark.fs.arrow import ArrowFiles
from tollspark.fs.files import file_system
from tollspark.fs.hadoop import has_connector
from tollspark.spark.parts import PART, ROW
from tollspark.spark.tables import read_table, write_table


@pytest.fixture
def files(spark, tmp_path, monkeypatch):
    for folder in ("a/deep", "table", "split/n=0", "split/n=1"):  # Unlike a bucket, a disk needs them.
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setattr("tollspark.fs.arrow.open_store", lambda _: (fs.LocalFileSystem(), str(tmp_path)))
    return file_system("s3://bucket/a")


def test_a_connector_stays_in_charge(spark, files):
    assert isinstance(files, ArrowFiles)
    own = spark.newSession()
    own.conf.set("fs.s3.impl", "org.apache.hadoop.fs.LocalFileSystem")
    assert has_connector(own, "s3") and not has_connector(spark, "s3")


def test_objects_appear_whole_and_are_found(files):
    paths = ["s3://bucket/a/1 [x].csv", "s3://bucket/a/deep/2.csv"]
    for path in paths:
        files.write(path, b"one\ntwo\n")
    with pytest.raises(KeyError), files.create(paths[0]) as stream:
        stream.write(b"half")
        raise KeyError
    with pytest.raises(FileExistsError), files.create(paths[0], overwrite=False):
        pass
    with files.open(paths[0]) as stream:
        assert (stream.readline(), files.read("S3://bucket//a/1 [x].csv")) == (b"one\n", b"one\ntwo\n")
    assert [info.path for info in files.glob("s3://bucket/a/**/*.csv")] == paths
    assert [info.path for info in files.glob("s3://bucket/*/*.csv")] == paths[:1]
    files.delete("s3://bucket/a")
    assert files.children("s3://bucket/a") == []
    with pytest.raises(FileNotFoundError):
        files.read(paths[0])


def test_a_table_goes_round_the_jvm_and_keeps_its_columns(spark, files):
    schema = "`a.b` string, at timestamp, p array<float>"
    rows = spark.createDataFrame([("x", datetime(2026, 3, 1, tzinfo=UTC), [0.5]), (None, None, None)], schema)
    write_table(rows.limit(0), "s3://bucket/table", append=True)
    assert read_table(spark, "s3://bucket/table").schema == rows.schema
    write_table(rows, "s3://bucket/table", append=True)
    assert set(map(repr, read_table(spark, "s3://bucket/table").collect())) == set(map(repr, rows.collect()))

    write_table(spark.range(5).selectExpr("id", "id % 2 AS n").coalesce(1), "s3://bucket/split", append=True, by="n")
    assert [row.id for row in read_table(spark, "s3://bucket/split/n=1", schema="id long").collect()] == [1, 3]


def test_rows_that_name_their_place_in_another_table_keep_it(spark, files):
    write_table(spark.createDataFrame([("posts-1.parquet", 7)], [PART, ROW]), "s3://bucket/table", append=True)
    assert list(map(tuple, read_table(spark, "s3://bucket/table").collect())) == [("posts-1.parquet", 7)]


def test_a_base_that_ends_with_a_slash_and_a_glob_that_lists_only_below_its_prefix(tmp_path, monkeypatch):
    """Arrow gives Azure's containers so, and credentials often allow listing only below one prefix."""
    (tmp_path / "team/feed").mkdir(parents=True)
    (tmp_path / "team/feed/1.csv").touch()
    monkeypatch.setattr("tollspark.fs.arrow.open_store", lambda _: (fs.LocalFileSystem(), f"{tmp_path}/"))
    files, listed = ArrowFiles(root := "abfs://box@account"), []
    monkeypatch.setattr(files, "children", lambda folder: listed.append(folder) or ArrowFiles.children(files, folder))
    assert [info.path for info in files.glob(f"{root}/team/feed/*.csv")] == [f"{root}/team/feed/1.csv"]
    assert listed == [f"{root}/team/feed"]
