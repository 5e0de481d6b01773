"""The shortcuts for large files, taken on tiny ones: scoring while reading, and reusing the last night's work."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.team import exit_code, scores
from tollspark.stages.ingest import direct_write
from tollspark.stages.ingest.saved_pieces import identity
from tollspark.stages.score import early, run
from tollspark.stages.score.ready import ReadyScores
from tollspark.store.output import find_run


def insisting(scorer, written):
    """Only the posts whose id repeats, which Spark writes, may be left for the scoring stage."""
    ready = ReadyScores(scorer, written)

    def take(posts, name, scores):
        assert ready(posts, name, scores) == (identity(name) is not None)
        return identity(name) is not None

    return take


def test_the_shortcuts_are_taken_and_change_nothing(team):
    feed, posts = team.folder / "feed", pq.read_table(team.target("tram"))
    blank = pa.Table.from_pylist([{"id": "blank", "text": ""}], posts.schema)
    feed.mkdir()
    for name, rows in {"b": posts[:30], "c": pa.concat_tables([posts[25:50], blank]), "d": posts[50:60]}.items():
        pq.write_table(rows, feed / f"{name}.parquet")

    def night(output):
        arguments = ["--targets", f"tram={feed}", "--output", team.folder / output, "--set", "input.max_reject_share=1"]
        assert exit_code("score", "--run", team.out, *arguments) == 0
        found = find_run(str(team.folder / output))
        return scores(found), found.manifest.counts, [row | {"run_id": None} for row in found.rows("rejects")]

    def inodes():
        return {path.stat().st_ino for path in team.folder.glob("quick/cache/v1/targets-*/pieces/rest-*")}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(direct_write, "MIN_BYTES", 0)
        patch.setattr(early, "MIN_BYTES", 0)
        patch.setattr(run, "ReadyScores", insisting)
        assert night("quick")[0] == {key: row for key, row in scores(team.first, "tram").items() if int(key[1]) < 60}
        before = inodes()
        pq.write_table(posts[55:], feed / "a.parquet")  # It comes first, and repeats some posts of another file.
        quick = night("quick")
        assert len(before) == 3 and len(inodes() - before) == 1
    assert quick == night("plain") and (len(quick[0]), len(quick[2])) == (70, 1)
