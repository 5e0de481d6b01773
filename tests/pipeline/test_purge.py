import json
import os
import shutil
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sample_run import copy_of_run, tollspark
from tollspark.core.errors import InputError
from tollspark.fs.hadoop import HadoopFiles
from tollspark.fs.lease import Lease
from tollspark.fs.local import LocalFiles
from tollspark.inputs.purged import keys_of_ids
from tollspark.pipeline.purge_search import PostMatcher, read_ids
from tollspark.store.output import Output, find_run, new_run_id
from tollspark.store.purges import Purge, pending_ids

FILES = LocalFiles()


@pytest.fixture(autouse=True)
def no_flushing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def output(tmp_path):
    """With a second run that is not published."""
    folder = copy_of_run(tmp_path / "out")
    shutil.copytree(find_run(str(folder)).folder, folder / "runs" / new_run_id())
    return folder


def quoted_post(output):
    """One that the report shows, and words that it alone has."""
    run = find_run(str(output))
    scores, page = {row["id"]: row for row in run.rows("scores")}, FILES.read(run.path("report.html")).decode()
    posts = (scores[row["id"]] for row in run.rows("diagnostics/examples"))
    return next(post for post in posts if post["text"] in page)


def holders(folder, text):
    def content(path):
        return str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else path.read_bytes()

    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in content(path)]


def matcher_of(ids):
    return PostMatcher(Purge(n_ids=len(ids), keys=keys_of_ids(ids, [""] * len(ids))))


def records(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("_purges/*.json"))]


def ingested(folder, rows):
    FILES.write(f"{folder}/_manifest.json", b'{"kind": "tollspark ingest", "format_version": 1}')
    (folder / "posts").mkdir()
    pq.write_table(
        pa.Table.from_pylist([row | {"collection": "a", "text_key": len(row["text"])} for row in rows]),
        folder / "posts/part-0.parquet",
    )
    return folder


def posts_and_examples(record):
    return sum(count for name, count in record["removed"].items() if "/scores/" in name or "/examples/" in name)


def test_a_post_leaves_every_run_and_spark_still_reads_the_rest(spark, output):
    post, run = quoted_post(output), find_run(str(output))
    before, schema = run.rows("scores"), spark.read.parquet(run.uri("scores")).schema
    assert {path.suffix for path in holders(output, post["text"])} == {".parquet", ".npz", ".html"}
    result = tollspark("purge", "--id", post["id"], "--id", "404", output)
    assert result.code == 0, result.err
    assert holders(output, post["text"]) == []
    assert run.rows("scores") == [row for row in before if row["id"] != post["id"]]
    assert post["id"] not in {row["id"] for row in run.rows("diagnostics/examples")}
    assert len(list(output.glob("runs/*/report.html"))) == 2
    after = spark.read.parquet(run.uri("scores"))
    assert (after.schema, len(after.collect())) == (schema, len(before) - 1)
    (record,) = records(output)
    assert (record["format_version"], record["n_ids"], posts_and_examples(record)) == (2, 2, 4)
    model_id = run.manifest.models[post["collection"]].model_id
    assert record["models"] == [{"model_id": model_id, "collection": post["collection"], "role": "target"}]
    assert "ids" not in record


def test_a_file_is_rewritten_through_hadoop_too(spark, output):
    run, files = find_run(str(output)), HadoopFiles(spark, output.as_uri())
    before = [row["id"] for row in run.rows("scores")]
    for part in run.parts("scores"):
        matcher_of(before[:3]).remove(files, files.absolute(part))
    assert sorted(row.id for row in spark.read.parquet(run.uri("scores")).collect()) == sorted(before[3:])


def test_a_source_post_names_every_model_and_an_emptied_cache_is_admitted(output):
    manifest = find_run(str(output)).manifest
    for _ in range(2):
        assert tollspark("purge", "--id", "100001", output).code == 0
    first, second = records(output)
    everyone = {entry.model_id for entry in [*manifest.models.values(), manifest.fallback]}
    assert {model["model_id"] for model in first["models"] if model["role"] == "source"} == everyone
    assert (first["unchecked_runs"], len(second["unchecked_runs"])) == ([], 2)


class Killed(BaseException):
    pass


def test_an_interrupted_purge_is_finished_by_the_next_with_the_same_record(output, tmp_path, monkeypatch):
    post, left, n_posts = quoted_post(output), [None], len(find_run(str(output)).rows("scores"))

    def mortal(method):
        def change(files, path, *content):
            if left[0] is not None and "/_maintenance/" not in path and (content or "/cache/" not in path):
                if left[0] == 0:
                    raise Killed
                left[0] -= 1
            method(files, path, *content)

        return change

    for name in ("write", "delete"):
        monkeypatch.setattr(LocalFiles, name, mortal(getattr(LocalFiles, name)))
    for changes in count(1):
        folder, left[0] = shutil.copytree(output, tmp_path / str(changes)), changes
        try:
            tollspark("purge", "--id", post["id"], folder)
            break
        except Killed:
            left[0] = None
        assert pending_ids(str(folder)) == [post["id"]]
        assert len(find_run(str(folder)).rows("scores")) in (n_posts - 1, n_posts)
        (tmp_path / "none").write_text("")
        assert tollspark("purge", "--ids", tmp_path / "none", folder).code == 0
        assert holders(folder, post["text"]) == []
        (record,) = records(folder)
        assert (posts_and_examples(record), len(record["models"]), record["unchecked_runs"]) == (4, 1, [])
        assert len(list(folder.glob("runs/*/report.html"))) == 2
    assert changes > 8


def test_nothing_changes_while_a_job_runs_or_a_folder_is_foreign(output, tmp_path):
    other = ingested(tmp_path / "posts", [{"id": "100331", "text": "secret"}])
    with Lease(FILES, Output(str(output)).path(f"_running/{new_run_id()}.json"), "out").held():
        assert "is writing" in tollspark("purge", "--id", "100331", other, output).err
    assert tollspark("purge", "--id", "100331", other, find_run(str(output)).folder).code == 2
    assert holders(other, "secret")


def test_retweets_found_in_collected_pages_leave_the_other_folders_too(tmp_path):
    retweet = {"id": "2", "text": "RT secret", "referenced_tweets": [{"type": "retweeted", "id": "1"}]}
    page = {"data": [{"id": "1", "text": "secret"}, retweet, {"id": "3", "text": "stays"}]}
    FILES.write(f"{tmp_path}/pages/a/_state.json", b'{"format_version": 1}')
    FILES.write(f"{tmp_path}/pages/a/00000001.jsonl", json.dumps(page | {"tollspark": {"format_version": 1}}).encode())
    rows = [("1~ab", "1", "secret"), ("2", "2", "RT secret"), ("3", "3", "stays")]
    posts = ingested(tmp_path / "in", [dict(zip(("id", "source_id", "text"), row, strict=True)) for row in rows])
    (posts / f"posts/.{'0' * 32}.partial").write_text("secret")
    assert tollspark("purge", "--id", "1", posts, tmp_path / "pages").code == 0
    assert (holders(tmp_path, "secret"), len(holders(tmp_path, "stays"))) == ([], 2)
    assert records(posts / "posts")[0]["removed"] == {"posts/part-0.parquet": 2}


def test_a_cache_loses_its_entries_and_nothing_else(tmp_path):
    for name in (f"v1/embedding-{'a' * 24}.npy", f"_scratch-{'b' * 12}/v1/x", "v1/mine.txt", "mine.txt"):
        FILES.write(f"{tmp_path}/{name}", b"marked")
    assert tollspark("purge", "--id", "1", tmp_path).code == 0
    assert [path.name for path in holders(tmp_path, "marked")] == ["mine.txt"] * 2


def test_rejects_lose_their_content_and_keep_their_row(tmp_path):
    gone = ['{"id":"123","text":"a', "123;text;", '{"did":"did:plc:a","rkey":"3kx"', "t-9,text", "x" * 10_000]
    kept, path = ["1234,text", "t-91,text", None], str(tmp_path / "rejects.parquet")
    pq.write_table(pa.table({"reason": ["broken"] * 8, "raw": gone + kept}), path)
    matcher = matcher_of(["123", "t-9", "at://did:plc:a/app.bsky.feed.post/3kx"])
    assert matcher.find(FILES, path).n_rows == 5
    matcher.remove(FILES, path)
    assert pq.read_table(path)["raw"].to_pylist() == [None] * 5 + kept


def test_a_file_of_many_batches_or_only_purged_rows(tmp_path):
    path, ids = str(tmp_path / "a.parquet"), [str(number) for number in range(150_000)]
    pq.write_table(
        pa.table({"collection": ["a"] * len(ids), "id": ids, "text_key": range(len(ids))}), path, row_group_size=40_000
    )
    for purged, rest in ((ids[::2], ids[1::2]), (ids, [])):
        matcher_of(purged).remove(FILES, path)
        assert pq.read_table(path)["id"].to_pylist() == rest


@pytest.mark.parametrize(
    "content",
    [
        "1871234567890123457\r\n\r\n 12 \r\n".encode("utf-16"),
        b'\xef\xbb\xbfreason;tweet_id\ngone;1871234567890123457\n"a;b";12\n',
        b'{"id":"12","action":"delete","reason":"deleted"}\n{"id":1871234567890123457,"action":"delete"}\n',
    ],
)
def test_ids_in_every_form(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    assert read_ids([str(tmp_path / "ids")], ["at://a/b"]) == {"1871234567890123457", "12", "at://a/b"}


@pytest.mark.parametrize(
    "content", [b"1.87123E+18\n", b'{"id":"1"}\n{"id":', b"1,2\n", b"some words\n", b"\x1f\x8b\x00"]
)
def test_ids_that_could_miss_a_post_are_refused(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    with pytest.raises(InputError):
        read_ids([str(tmp_path / "ids")])


def test_a_purge_that_the_second_release_left_unfinished_is_finished(output):
    post = quoted_post(output)
    FILES.write(
        f"{output}/_purges/pending.json", json.dumps({"format_version": 1, "n_ids": 1, "ids": [post["id"]]}).encode()
    )
    assert pending_ids(str(output)) == [post["id"]]
    assert tollspark("purge", "--id", "404", output).code == 0
    assert holders(output, post["text"]) == []


def test_without_repost_marks_only_copies_and_retweets_go_with_a_post(tmp_path):
    opening = "word " * 25
    texts = [opening + "love it", opening + "love it", f"RT @a: {opening}…", opening + "it is awful"]
    posts = ingested(tmp_path / "in", [{"id": f"p{n}", "text": text} for n, text in enumerate(texts)])
    assert tollspark("purge", "--id", "p0", posts).code == 0
    assert pq.read_table(posts / "posts/part-0.parquet")["id"].to_pylist() == ["p3"]
