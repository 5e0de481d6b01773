"""Limits of docs/reference.md, just past their values. Others are tried beside their code, at a smaller scale."""

import gzip
import os

import pytest

from tests.inputs.conftest import staged
from tests.sample_run import tollspark
from tollspark.collect.hydrate import read_id_list
from tollspark.config import load_config
from tollspark.core.errors import InputError
from tollspark.core.spreadsheets import require_xlsx_room
from tollspark.training.labels import require_few
from tollspark.training.outside import read_scores


def saved(path, content, size=None):
    path.write_bytes(content.encode())
    if size:
        os.truncate(path, size)
    return path


def test_a_record(tmp_path):
    (path := tmp_path / "posts.csv.gz").write_bytes(gzip.compress(b"id,text\n0,a\n1," + b"a" * (64 << 20), 1))
    with pytest.raises(InputError, match="over 64 MB"):
        staged(path)


@pytest.mark.parametrize(("n_lines", "is_one"), [(5000, True), (5001, False)])
def test_the_lines_of_a_record(tmp_path, n_lines, is_one):
    text = "\n".join(["a line"] * n_lines)
    found = staged(saved(tmp_path / "posts.csv", "id,text\n" + "0,a\n" * 500 + f'1,"{text}"\n'))
    assert (text in found.texts) == is_one and found.counts.read == (501 if is_one else 5501)


def test_nesting(tmp_path):
    lines = [f'{{"id": 1, "text": "a", "more": {"[" * depth}{"]" * depth}}}\n' for depth in (1, 500, 100_000)]
    found = staged(saved(tmp_path / "posts.jsonl", "".join(lines)))
    assert (len(found.posts), [reason for _, reason, _ in found.rejects]) == (2, ["invalid_json"])


def test_a_text(tmp_path):
    found = staged(saved(tmp_path / "posts.csv", f"id,text\n1,{'a' * 1_000_000}\n2,{'a' * 1_000_001}\n"))
    assert (list(map(len, found.texts)), found.counts.repairs) == ([1_000_000] * 2, {"text_truncated": 1})


def test_collections(spark, tmp_path):
    path = saved(tmp_path / "posts.csv", "collection,id,text\n" + "".join(f"c{n},{n},a\n" for n in range(2001)))
    result = tollspark("run", "--targets", path, "--output", tmp_path / "out")
    assert result.code == 2 and "the limit is 2,000" in result.err


def test_a_list_of_ids_to_purge(tmp_path):
    result = tollspark("purge", "--ids", saved(tmp_path / "ids", "1\n", (200 << 20) + 1), tmp_path)
    assert result.code == 2 and "200 MB" in result.err


def test_a_list_of_ids_to_collect(tmp_path):
    with pytest.raises(InputError, match="over 100 MB"):
        read_id_list(str(saved(tmp_path / "ids", "1\n", (100 << 20) + 1)))


def test_labels_beside_their_texts(tmp_path):
    saved(tmp_path / "train_text.txt", "good\n")
    saved(tmp_path / "train_labels.txt", "1\n", (16 << 20) + 1)
    with pytest.raises(InputError, match="over 16 MB"):
        staged(tmp_path, role="sources")


def test_a_csv_file_behind_a_hadoop_uri(mount, tmp_path):
    saved(tmp_path / "posts.csv", "id,text\n" + "1,a few words\n" * 500_000, (256 << 20) + 1)
    result = tollspark("ingest", f"{mount}/posts.csv", "--output", tmp_path / "out")
    assert result.code == 2 and "most 256 MB" in result.err


def test_a_table_of_scores(tmp_path):
    with pytest.raises(InputError, match="over 200,000 rows"):
        read_scores(str(saved(tmp_path / "long.csv", "id,score\n" + "1,1\n" * 200_001)))
    with pytest.raises(InputError, match="over 500 MB"):
        read_scores(str(saved(tmp_path / "large.csv", "id,score\n1,1\n", 500_000_001)))


@pytest.mark.parametrize(("check", "limit"), [(require_few, 100_000), (require_xlsx_room, 1_048_575)])
def test_labels_and_rows(check, limit):
    check(limit)
    with pytest.raises(InputError, match=f"{limit:,}"):
        check(limit + 1)


@pytest.mark.parametrize(
    ("key", "most", "more"),
    [
        ("input.scale", list(range(11)), list(range(12))),
        ("sampling.collection_posts", 100_000, 100_001),
        ("sampling.pooled_posts", 2_000_000, 2_000_001),
        ("toll.max_posts", 100_000, 100_001),
    ],
)
def test_settings(key, most, more):
    load_config(None, [f"{key}={most}"])
    with pytest.raises(InputError, match=key.split(".")[1]):
        load_config(None, [f"{key}={more}"])
