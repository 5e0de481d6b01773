"""The shortcuts for large files, taken on tiny ones: scoring while reading, and reusing the last night's work."""

import hashlib
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.team import exit_code, scores
from tollspark.fs.local import LocalFiles
from tollspark.spark import direct_write, early_scores, score
from tollspark.spark.direct_write import identity
from tollspark.spark.posts import StoredTable
from tollspark.spark.score import ReadyScores
from tollspark.store.cache import Cache, Ref
from tollspark.store.output import find_run


def insisting(scorer, written):
    """Only the posts whose id repeats, which Spark writes, may be left for the scoring stage."""
    ready = ReadyScores(scorer, written)

    def take(posts, name, scores):
        assert ready(posts, name, scores) == (identity(name) is not None)
        return identity(name) is not None

    return take


@pytest.fixture
def feed(team):
    """Three files, of which two overlap, and one has a reject."""
    posts, folder = pq.read_table(team.target("tram")), team.folder / "feed"
    blank = pa.Table.from_pylist([{"id": "blank", "text": ""}], posts.schema)
    folder.mkdir()
    for name, rows in {"b": posts[:30], "c": pa.concat_tables([posts[25:50], blank]), "d": posts[50:60]}.items():
        pq.write_table(rows, folder / f"{name}.parquet")
    return folder


def night(team, feed, output, large=True):
    arguments = ["--targets", f"tram={feed}", "--output", output, "--set", "input.max_reject_share=1"]
    with pytest.MonkeyPatch.context() as patch:
        if large:
            patch.setattr(direct_write, "MIN_BYTES", 1)
            patch.setattr(early_scores, "MIN_BYTES", 0)
            patch.setattr(score, "ReadyScores", insisting)
        assert exit_code("score", "--run", team.out, *arguments) == 0
    found = find_run(str(output))
    assert {row["run_id"] for row in found.rows("scores")} == {found.id}
    return scores(found), found.manifest.counts, [row | {"run_id": None} for row in found.rows("rejects")]


def first_posts(team, count):
    return {key: row for key, row in scores(team.first, "tram").items() if int(key[1]) < count}


def test_the_shortcuts_are_taken_and_change_nothing(team, feed):
    def inodes():
        return {path.stat().st_ino for path in team.folder.glob("quick/cache/v1/targets-*/pieces/rest-*")}

    assert night(team, feed, team.folder / "quick")[0] == first_posts(team, 60)
    before = inodes()
    # It comes first, and repeats some posts of another file.
    pq.write_table(pq.read_table(team.target("tram"))[55:], feed / "a.parquet")
    quick = night(team, feed, team.folder / "quick")
    assert len(before) == 3 and len(inodes() - before) == 1
    assert quick == night(team, feed, team.folder / "plain", large=False)
    assert (len(quick[0]), len(quick[2])) == (70, 1)


def test_behind_a_hadoop_uri_the_posts_are_scored_as_they_are_read(team, feed, mount, tmp_path):
    (tmp_path / "feed").mkdir()
    for path in feed.iterdir():  # Spark has a hidden column of this name.
        pq.write_table(
            (posts := pq.read_table(path)).append_column("_metadata", posts["id"]), tmp_path / "feed" / path.name
        )
    found, counts, rejects = night(team, f"{mount}/feed", f"{mount}/out")
    assert found == first_posts(team, 60)
    assert (counts["targets"].read, counts["targets"].merged) == (66, 5)
    assert [row["position"] for row in rejects] == ["row 26"]


def test_a_part_that_is_carried_over_is_hashed_once_and_still_checked(team, feed, monkeypatch):
    output, hashed, digest = team.folder / "quick", [], LocalFiles.digest
    night(team, feed, output)
    pq.write_table(pq.read_table(team.target("tram"))[55:], feed / "a.parquet")
    monkeypatch.setattr(LocalFiles, "digest", lambda files, path: hashed.append(os.stat(path)) or digest(files, path))
    night(team, feed, output)
    assert len({(one.st_ino, one.st_mtime_ns) for one in hashed}) == len(hashed)
    (folder,) = output.glob("cache/v1/targets-*")
    cache, key = Cache(str(output / "cache")), find_run(str(output)).manifest.inputs["targets"].fingerprint
    assert cache.load(Ref(StoredTable, key)).digests == {
        f"/{path.relative_to(folder)}": hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("[!._]*.parquet")
    }
