import gzip
import hashlib
import json
import random
import re
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

from tests.sample_run import tollspark
from tollspark.cli import main
from tollspark.config import load_config
from tollspark.core.counts import Counts, Ingested
from tollspark.core.errors import InputError
from tollspark.fs.files import file_system
from tollspark.inputs.cleaning import REJECT_SCHEMA, Rules
from tollspark.inputs.paths import resolve
from tollspark.inputs.settings import POST_COLUMNS, InputSettings, InputSpec
from tollspark.pipeline.ingest import Destination, ingest
from tollspark.spark import pieces, readers, settle, tables
from tollspark.spark.request import Request
from tollspark.spark.roles import read_targets
from tollspark.store.cache import Cache

REPEATS = [
    {"id": "1", "text": "alone", "label": 1},
    *(
        {"id": "2", "text": "outvoted", "label": label, "lang": lang}
        for label, lang in ((0, "de"), (1, None), (1, "en"))
    ),
    *({"id": "3", "text": "tied", "label": label} for label in (0, 1)),
    *(
        {"id": "4", "text": f"shared {text}", "label": 0, "created_at": f"2026-01-0{day}"}
        for text, day in ("a1", "b2", "b2")
    ),
    *({"id": "1.82303E+18", "text": text, "label": 0} for text in ("ruined a", "ruined b")),
    *({"text": "no id", "label": 1, "created_at": day} for day in ("2026-01-01", "2026-01-01", "2026-01-02")),
    {"id": "5", "text": "first version", "label": 1},
    {"id": "6", "text": "second version", "label": 1, "edit_history_tweet_ids": ["5", "6"]},
    {"id": "10", "text": "last version", "label": 1, "edit_history_tweet_ids": ["5", "6", "10"]},
    {"id": "7", "text": "stray", "label": 99},
]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def table(folder, name, *columns):
    rows = pq.read_table(folder / name).to_pylist()
    return sorted((tuple(row[column] for column in columns) for row in rows), key=str)


def run(spark, paths, role, folder, **settings):
    inputs = resolve([InputSpec.parse(str(path)) for path in paths])
    return ingest(spark, inputs, role, InputSettings(max_reject_share=0.5, **settings), str(folder))


def test_repeated_ids_are_settled_whatever_the_order_files_or_role(spark, tmp_path, monkeypatch):
    found = run(spark, [write_lines(tmp_path / "acme.jsonl", REPEATS)], "sources", tmp_path / "s")
    assert table(tmp_path / "s", "posts", "text", "source_id", "label_rank", "lang") == [
        ("alone", "1", 1, None),
        ("last version", "10", 1, None),
        ("no id", None, 1, None),
        ("no id", None, 1, None),
        ("outvoted", "2", 1, "de"),
        ("ruined a", "1.82303E+18", 0, None),
        ("ruined b", "1.82303E+18", 0, None),
        ("shared a", "4", 0, None),
        ("shared b", "4", 0, None),
    ]
    assert table(tmp_path / "s", "rejects", "position", "reason") == [
        ("line 18", "label_off_scale"),
        ("line 5", "conflicting_labels"),
        ("line 6", "conflicting_labels"),
    ]
    assert found.counts.reasons["merged"] == {"copy": 4, "earlier_version": 2}
    assert (found.counts.read, found.counts.rejected, found.collections) == (len(REPEATS), 3, {"acme": 9})
    assert found.counts.repairs == {"label_conflict": 1, "missing_id": 3, "ruined_id": 2, "shared_id": 2}
    as_source = table(tmp_path / "s", "posts", "id", "text", "lang")
    assert len({id for id, *_ in as_source}) == 9

    shuffled = random.Random(0).sample(REPEATS, len(REPEATS))
    for part in range(3):
        write_lines(tmp_path / "acme" / f"{part}.jsonl", shuffled[part::3])
    monkeypatch.setattr(tables, "SMALL_BYTES", 0)
    monkeypatch.setattr(readers, "_LEAST_BYTES", 100)
    run(spark, [tmp_path / "acme"], "targets", tmp_path / "t")
    only_as_target = {("3", "tied", None), ("7", "stray", None)}
    assert set(table(tmp_path / "t", "posts", "id", "text", "lang")) == set(as_source) | only_as_target
    assert {("tied", None), ("stray", "99")} < set(table(tmp_path / "t", "posts", "text", "label"))


@pytest.mark.parametrize("repeats", [True, False])
def test_the_size_of_the_pieces_changes_nothing(spark, tmp_path, monkeypatch, repeats):
    plain = [
        {"id": f"p{n}", "text": f"post {n}" * (n > 0), "label": "Good" if repeats else n, "date": n * 10**8, "a.b": n}
        for n in range(20)
    ]
    records = random.Random(0).sample(plain + (REPEATS if repeats else REPEATS[9:11]), 38 if repeats else 22)
    for part in range(2):
        write_lines(tmp_path / "in" / f"{part}.jsonl", records[part::2])
    write_lines(tmp_path / "in" / "2.jsonl", [{"id": "last", "text": "in a file without repeats", "label": "Good"}])
    results = []
    for smallest in (10**9, 0):
        monkeypatch.setattr(pieces, "MIN_BYTES", smallest)
        found = run(spark, [tmp_path / "in"], "targets", tmp_path / "out [x]", keep_columns=["a.b"])
        parts = list((tmp_path / "out [x]").glob("posts/*.parquet"))
        assert (len(parts) >= 3) == (smallest == 0) or repeats
        (schema,) = {pq.read_schema(part).remove_metadata() for part in parts}
        results.append([found, schema, table(tmp_path / "out [x]", "posts", *POST_COLUMNS, "a.b")])
    assert results[0] == results[1]


def test_only_evidence_merges_posts_and_a_changed_id_keeps_its_former_one(spark, tmp_path):
    def first_release_id(*parts):
        return "h" + hashlib.sha256("\x1f".join(parts).encode()).hexdigest()[:20]

    files = {
        "bare/1.csv": "text,likes\ngood,1\ngood,2\nbad,0\n",
        "bare/2.csv": "text,likes\ngood,7\ngood,8\ngood,9\n",
        "people/1.csv": "author,text,date\nann,good,1970-01-02\nbob,good,1970-01-02\n",
        "people/2.csv": "author,text,date\nbob,good,1970-01-02\n",
        "timed/1.csv": "content,score,at\ngood<br />very,5,2026-03-01\ngood<br />very,5,2026-03-02\n",
        "thread/1.csv": "Post ID,Comment ID,Comment Text\np,a,one\np,b,two\nq,c,three\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    found = run(spark, {tmp_path / name.split("/")[0] for name in files}, "targets", tmp_path / "out")
    assert (found.collections, found.counts.merged) == ({"bare": 4, "people": 2, "thread": 3, "timed": 2}, 3)
    posts = table(tmp_path / "out", "posts", "collection", "id", "former_id")
    assert len({post[:2] for post in posts}) == 11
    assert Counter((name, former or own) for name, own, former in posts) == {
        ("bare", first_release_id("", "", "good")): 3,
        ("bare", first_release_id("", "", "bad")): 1,
        ("people", first_release_id("", "86400000000", "good")): 2,
        ("timed", first_release_id("", "", "good<br />very")): 2,
        ("thread", "p~" + first_release_id("one")[1:]): 1,
        ("thread", "p~" + first_release_id("two")[1:]): 1,
        ("thread", "q"): 1,
    }


def test_sparks_readers_find_what_the_executors_do(spark, tmp_path, mount, monkeypatch):
    folder = tmp_path / "in [1] 50%" / "collection=007"
    write_lines(folder / "a.jsonl", [{"id": 1, "text": "line"}])
    with (folder / "a.jsonl").open("ab") as more:
        more.write(b'{"id": 2, "text": "caf\xe9"}\n{"cut\n')
    (folder / "b.csv.gz").write_bytes(gzip.compress(b'id;text\n3;"two\nlines"\n'))
    for number, unit in ((4, "us"), (6, "ns")):
        columns = {"id": [number, number + 1], "text": [unit, ""], "date": pa.array([0, 0], pa.timestamp(unit, "UTC"))}
        columns["_metadata"] = ["Spark has a hidden column", "of this name"]
        pq.write_table(pa.table(columns), folder / f"{unit}.parquet")
    results = []
    for root, whole_up_to in (tmp_path, 0), (mount, 0), (mount, 10**9):
        monkeypatch.setattr(readers, "_SPLIT_BYTES", whole_up_to)
        found = run(spark, [f"{root}/{folder.parent.name}"], "targets", f"{root}/out [x]")
        posts = table(tmp_path / "out [x]", "posts", *POST_COLUMNS)
        results.append([found.counts, posts, table(tmp_path / "out [x]", "rejects", "position", "reason", "raw")])
    assert results[0] == results[1] == results[2]
    assert (found.collections, found.counts.rejected) == ({"007": 5}, 3)


def test_the_driver_takes_only_so_many_counts(spark, tmp_path, monkeypatch):
    path = write_lines(tmp_path / "posts.jsonl", [{"text": "a", "collection": n} for n in range(30)])
    monkeypatch.setattr(pieces, "_COUNTS_PER_FILE", 20)
    monkeypatch.setattr(pieces, "_MAX_COUNTS", 0)
    with pytest.raises(InputError, match=r"posts\.jsonl.*input\.columns\.collection"):
        run(spark, [path], "targets", tmp_path / "out")


@pytest.mark.parametrize("with_unplannable", [False, True])
def test_broken_inputs_cost_the_others_no_second_parsing(spark, tmp_path, monkeypatch, with_unplannable):
    fine, old = ({"text": "fine", "created_at": day} for day in ("2026-03-01", "2020-01-01"))
    blank = [fine, fine | {"text": " "}, fine | {"text": " "}, old | {"text": " "}]
    records = {"a": [fine], "blank": blank, "b": [fine], "stopped": [old], "unchosen": [fine]}
    paths = [write_lines(tmp_path / f"{name}.jsonl", own) for name, own in records.items()]
    if with_unplannable:
        paths.insert(0, tmp_path / "cut.parquet")
        paths[0].write_bytes(b"PAR1 and no more")
    monkeypatch.setattr(pieces, "MIN_BYTES", 1)
    inputs, config = (
        resolve([InputSpec.parse(str(path)) for path in paths]),
        load_config(None, ["input.since=2026-01-01"]),
    )
    request = Request(config, str(tmp_path / "out"), inputs, target_collections=("[abcs]*",))
    posts, failed = read_targets(spark, Cache(request.cache_folder), request)
    assert (posts.ingested.collections, posts.ingested.emptied) == ({"a": 1, "b": 1}, ["stopped"])
    assert failed.keys() == ({"blank", "cut"} if with_unplannable else {"blank"})
    assert "75.0%" in failed["blank"]
    assert len(list(tmp_path.glob("out/cache/v1/*/families-*"))) == len(records)


def test_a_frame_is_read_as_a_file_is(spark, tmp_path):
    frame = spark.sql(
        "select id, named_struct('body', concat('post ', id)) post, if(id = 0, 'Negative', 'Positive') label, "
        "timestamp_seconds(id) created_at, id * 2 `a.b` from range(0, 2, 1, 2)"
    )
    settings = InputSettings(keep_columns=["a.b"], columns={"text": "post.body"})
    found = ingest(spark, frame, "sources", settings, str(tmp_path))
    assert (found.scale, found.collections) == (["Negative", "Positive"], {"sources": 2})
    assert table(tmp_path, "posts", "id", "text", "label", "created_at", "a.b")[1] == (
        "1", "post 1", "Positive", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), 2,
    )  # fmt: skip
    assert pq.read_table(tmp_path / "posts").column_names == [*POST_COLUMNS, "a.b"]
    assert pq.read_table(tmp_path / "rejects").column_names == REJECT_SCHEMA.names


def test_the_commands_output_reads_back_unchanged(spark, tmp_path, capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["ingest", *map(str, arguments), "--output", str(output), "--set", "input.label_map={0=-1, 1=0}"])
        return stop.value.code

    output = tmp_path / "clean"
    (tmp_path / "a.csv").write_text("id,text,label\n1.8E+18,a &amp;lt; b,0\n2,fine,1\n")
    (tmp_path / "empty.csv").write_text("id,text\n1,\n")
    assert command(tmp_path / "a.csv") == 0
    assert "2 read, 2 kept" in capsys.readouterr().out
    columns = [column for column in POST_COLUMNS if column != "label_rank"]
    first = table(output, "posts", *columns)
    assert table(output, "posts", "text", "label") == [("a &lt; b", "-1"), ("fine", "0")]

    assert command(tmp_path / "empty.csv") == 2
    assert sorted(path.name for path in output.iterdir()) == ["_manifest.json", "posts", "rejects"]
    run(spark, [output], "sources", tmp_path / "again", label_map={"0": -1, "1": 0})
    assert table(tmp_path / "again", "posts", *columns) == first


def test_a_hadoop_folder_keeps_its_tables_until_new_ones_are_whole(mount, tmp_path):
    nothing = Ingested(counts=Counts(), collections={}, scale=None, files=[], warnings=[])

    def write(content):
        with Destination(f"{mount}/clean", []) as destination:
            for name in ("posts", "rejects"):
                file_system(mount).write(f"{destination.workplace}/{name}/part-0", content)
            if content == b"broken":
                raise InputError("refused")
            destination.publish(nothing, InputSettings())

    write(b"first")
    write(b"second")
    with pytest.raises(InputError, match="refused"):
        write(b"broken")
    assert (tmp_path / "clean/posts/part-0").read_bytes() == b"second"
    assert not (tmp_path / "clean/_unfinished_ingest").exists()


def test_a_file_that_is_swapped_while_it_is_read_is_refused_and_nothing_is_cached(spark, tmp_path, monkeypatch):
    path, cache = write_lines(tmp_path / "in.jsonl", [{"id": 1, "text": "ours"}]), Cache(str(tmp_path / "cache"))
    request = Request(load_config(), str(tmp_path / "out"), resolve([InputSpec(path=str(path))]))

    def swapped(*arguments, parse=pieces._parse):
        path.rename(tmp_path / "aside")
        write_lines(path, [{"id": 1, "text": "else"}])
        try:
            return parse(*arguments)
        finally:
            (tmp_path / "aside").replace(path)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"in\.jsonl changed while"):
        patch.setattr(pieces, "_parse", swapped)
        read_targets(spark, cache, request)
    assert [row.text for row in read_targets(spark, cache, request)[0].frame.collect()] == ["ours"]


def test_purged_posts_stay_out_and_their_neighbours_keep_their_ids(spark, tmp_path):
    records = [{"id": "1", "text": "alone"}, {"id": "2", "text": "a"}, {"id": "2", "text": "b"}, {"text": "no id"}]
    path, out = write_lines(tmp_path / "in.jsonl", [*records, {"id": "3", "text": "old"}]), tmp_path / "out"

    def ingested():
        assert tollspark("ingest", path, "--output", out).code == 0
        return dict(table(out, "posts", "text", "id"))

    first = ingested()
    assert tollspark("purge", out, *(f"--id={first[text]}" for text in ("alone", "a", "no id", "old"))).code == 0
    write_lines(path, [*records, {"id": "3", "text": "another post with a used id"}])
    assert ingested() == {"b": first["b"], "another post with a used id": "3"}
    assert json.loads((out / "_manifest.json").read_text())["counts"]["reasons"] == {"filtered": {"purged": 3}}


def test_settling_holds_no_sliding_window_in_memory(spark, capsys):
    """Spark cannot spill one, so a million copies of a post would fill the heap. `tests.drills.heap` shows that."""
    posts = spark.createDataFrame([], from_arrow_schema(Rules("targets", InputSettings()).schema))
    settle.settle(posts, "targets", settle.Tables([0, 1], [9, 9], 2), True, True, True).explain()
    frames = set(re.findall(r"specifiedwindowframe\((\w+), (\w+)\S* (\w+)", capsys.readouterr().out))
    assert frames and {start for _, start, _ in frames} == {"unboundedpreceding"}


def test_a_file_that_spark_would_pass_over_is_refused(mount, tmp_path):
    (tmp_path / "_x.jsonl").write_text('{"text": "a"}')
    result = tollspark("ingest", f"{mount}/_x.jsonl", "--output", tmp_path / "out")
    assert (result.code, "Rename it" in result.err) == (2, True)


def test_spark_reads_another_writers_times_from_before_1900(spark, tmp_path):
    times = pa.table({"at": pa.array([datetime(1850, 1, 1)], pa.timestamp("us"))})
    pq.write_table(times, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert spark.read.parquet(str(tmp_path)).selectExpr("year(at)").first()[0] == 1850
