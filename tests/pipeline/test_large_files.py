"""Files that are pieces of their own, here tiny ones: what a later night reuses, also after a purge."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.pipeline.feed import holders
from tests.pipeline.team import exit_code, scores
from tollspark.spark import pieces
from tollspark.store.output import find_run


@pytest.fixture
def feed(team, monkeypatch):
    """Three files, of which two overlap, and one has a reject."""
    monkeypatch.setattr(pieces, "MIN_BYTES", 1)
    posts, folder = pq.read_table(team.target("tram")), team.folder / "feed"
    blank = pa.Table.from_pylist([{"id": "blank", "text": ""}], posts.schema)
    folder.mkdir()
    for name, rows in {"b": posts[:30], "c": pa.concat_tables([posts[25:50], blank]), "d": posts[50:60]}.items():
        pq.write_table(rows, folder / f"{name}.parquet")
    return folder


def night(team, feed, output, *options):
    arguments = ["--targets", f"tram={feed}", "--output", output, "--set", "input.max_reject_share=1", *options]
    assert exit_code("score", "--run", team.out, *arguments) == 0
    found = find_run(str(output))
    assert {row["run_id"] for row in found.rows("scores")} == {found.id}
    return scores(found), found.manifest.counts["targets"], found


def first_posts(team, count):
    return {key: row for key, row in scores(team.first, "tram").items() if int(key[1]) < count}


def cached_pieces(output):
    return {path.parent for path in output.glob("cache/v1/targets-*/posts-*")}


def mark_scores(output):
    """Scores that are copied, and not computed, then show it."""
    for path in find_run(str(output)).parts("scores"):
        rows = pq.ParquetFile(path).read()
        place = rows.schema.get_field_index("lang")
        pq.write_table(rows.set_column(place, "lang", pa.repeat("copied", len(rows))), path)


def copied(rows):
    return {int(key[1]) for key, row in rows.items() if row["lang"] == "copied"}


@pytest.mark.parametrize("is_hadoop", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_night_parses_and_scores_only_the_new_file(team, feed, mount, tmp_path, is_hadoop):
    (tmp_path / "feed").symlink_to(feed)
    root, out = mount if is_hadoop else tmp_path, tmp_path / "out"
    found, counts, run = night(team, f"{root}/feed", f"{root}/out")
    assert found == first_posts(team, 60)
    assert (counts.read, counts.merged, [row["position"] for row in run.rows("rejects")]) == (66, 5, ["row 26"])
    before = cached_pieces(out)
    mark_scores(out)
    for checksum in out.glob("runs/*/scores/.*.crc"):
        checksum.unlink()
    # It comes first, and repeats some posts of another file.
    pq.write_table(pq.read_table(team.target("tram"))[55:], feed / "a.parquet")
    found, counts, run = night(team, f"{root}/feed", f"{root}/out")
    assert (len(before), len(cached_pieces(out) - before), counts.merged) == (3, 1, 10)
    assert copied(found) == {*range(25), *range(30, 55)}
    plain = [{key: row | {"lang": None} for key, row in rows.items()} for rows in (found, first_posts(team, 70))]
    assert plain[0] == plain[1]
    assert run.rows("shares")[0]["share"] == team.first.rows("shares")[2]["share"]


def test_posts_come_back_when_their_copies_leave_and_the_tables_need_no_stored_text(team, feed):
    out, options = team.folder / "quick", ("--set", "output.text=false", "--set", "output.report=true")
    night(team, feed, out, *options)
    mark_scores(out)
    (feed / "c.parquet").unlink()
    found, _, run = night(team, feed, out, *options)
    assert (len(found), copied(found)) == (40, set(range(50, 60)))
    with_text = night(team, feed, team.folder / "cold", *options[2:])[2]
    words = [[row["word"] for row in one.rows("diagnostics/words")] for one in (run, with_text)]
    assert words[0] and words[0] == words[1]


def test_a_purge_costs_only_the_piece_that_held_the_post(team, feed):
    posts = pq.read_table(team.target("tram"))
    (text,) = posts.filter(pc.field("id") == "55")["text"].to_pylist()
    team.run("--targets", f"tram={feed}", "--set", "input.max_reject_share=1", targets=())
    before, sources = cached_pieces(team.out), set(team.out.glob("cache/v1/sources-*/*"))
    assert exit_code("purge", "--id", "55", "--collection", "tram", team.out) == 0
    assert holders(team.out, text) == []
    assert (len(before), len(cached_pieces(team.out))) == (3, 2)
    before = cached_pieces(team.out)
    mark_scores(team.out)
    run = team.run("--targets", f"tram={feed}", "--set", "input.max_reject_share=1", targets=())
    assert holders(team.out, text) == []
    assert (run.manifest.computed, run.manifest.counts["targets"].reasons["filtered"]) == ({}, {"purged": 1})
    assert before < cached_pieces(team.out) and sources == set(team.out.glob("cache/v1/sources-*/*"))
    assert copied(scores(run)) >= {*range(25), *range(30, 50)}


def test_a_cache_that_was_away_during_a_purge_does_not_bring_the_post_back(team, feed):
    out = team.folder / "quick"
    night(team, feed, out)
    (out / "cache").rename(team.folder / "away")
    assert exit_code("purge", "--id", "55", out) == 0
    (team.folder / "away").rename(out / "cache")
    assert night(team, feed, out)[0].keys() == first_posts(team, 60).keys() - {("tram", "55")}
