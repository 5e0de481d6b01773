"""What Python tasks compute from a table's parts, against Spark's own answers."""

import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from tollspark.inputs.ids import families_of
from tollspark.spark import scans, tables
from tollspark.spark.parts import PART, ROW, parts_in
from tollspark.spark.queries import aggregate_scores, day_number
from tollspark.spark.scans import distinct_counts, repeated_hashes
from tollspark.spark.tables import Table, scan
from tollspark.text.hashes import crc32, hash_numbers, hash_texts

ZONE = "America/New_York"


@pytest.fixture
def rows(tmp_path):
    """Scores in three parts, round a change of the clocks. The ids have every length up to 100 characters."""
    draw, start = random.Random(0), datetime(2026, 3, 7, tzinfo=UTC)
    rows = [
        {
            "collection": draw.choice(["a", "é"]),
            "id": "".join(draw.choices("ab1é😀~", [9, 9, 9, 2, 1, 1], k=n % 101)),
            "status": draw.choice(["ok", "no_known_words"]),
            "label_rank": draw.randrange(2),
            "theme": draw.choice(["x", None]),
            "created_at": draw.choice([None, start + timedelta(hours=draw.randrange(72))]) if n else None,
            "confidence": draw.random(),
            "scored_by": draw.choice(["words", "given"]),
            "_metadata": "a column of the user's",
            "text_key": draw.getrandbits(64) - 2**63,
        }
        for n in range(300)
    ]
    table = pa.Table.from_pylist(rows)
    (tmp_path / "t").mkdir()
    for part in range(3):
        pq.write_table(table[100 * part :][:100], tmp_path / f"t/{part}.parquet", row_group_size=40)
    return table


def test_hashes_are_those_of_spark(spark, tmp_path, rows):
    hashes = (
        F.xxhash64("id"),
        F.xxhash64("text_key", "id"),
        F.crc32(F.col("id").cast("binary")),
        F.xxhash64("collection", F.substring_index("id", "~", 1)),
    )
    expected = spark.read.parquet(str(tmp_path / "t")).select(*hashes).collect()
    ids, keys = rows["id"], hash_numbers(rows["text_key"].to_numpy())
    found = hash_texts(ids), hash_texts(ids, keys), crc32(ids), families_of(rows.to_batches()[0])
    assert sorted(map(tuple, np.transpose(found).tolist())) == sorted(map(tuple, expected))


@pytest.mark.parametrize("route", ["driver", "tasks", "hadoop"])
def test_sums_are_those_of_spark_on_every_route(spark, tmp_path, mount, monkeypatch, rows, route):
    monkeypatch.setattr(tables, "SMALL_BYTES", 10**9 * (route == "driver"))
    table = Table(spark, parts_in(f"{mount if route == 'hadoop' else tmp_path}/t"))
    found = aggregate_scores(table, 2, True, ZONE)
    micros = F.unix_micros("created_at")
    sums = F.count("*"), F.bit_xor(F.xxhash64("text_key", micros)), F.min(micros), F.max(micros)
    days = table.frame.groupBy("collection", day_number(ZONE)).agg(*sums).collect()
    assert len(days) == sum(len(one.extents) for one in found.values()) == 10
    for name, number, count, digest, *span in days:
        extent = found[name].extents[number and (datetime(1970, 1, 1) + timedelta(number)).date()]
        assert (extent.n_posts, extent.digest) == (count, digest)
        assert [time and time.timestamp() * 1e6 for time in (extent.first, extent.last)] == span
    own = [row for row in rows.to_pylist() if row["collection"] == "é"]
    assert found["é"].by_theme == Counter(row["theme"] for row in own)
    assert found["é"].whole.counts.tolist() == np.bincount([row["label_rank"] for row in own]).tolist()
    answered = [row["label_rank"] for row in own if row["scored_by"] == "given"]
    assert found["é"].whole.answered.tolist() == np.bincount(answered).tolist()
    assert found["é"].confidence == pytest.approx(sum(row["confidence"] for row in own), abs=1e-4)


def test_rows_know_their_place_and_dropped_ones_are_left_out(spark, tmp_path, mount, rows):
    (tmp_path / "dropped").mkdir()
    pq.write_table(pa.table({"name": ["1.parquet"] * 2, "row": [0, 41]}), tmp_path / "dropped/part.parquet")
    expected = [(key, f"{n // 100}.parquet", n % 100) for n, key in enumerate(rows["text_key"].to_pylist())]
    schema = pa.schema({"text_key": pa.int64(), PART: pa.string(), ROW: pa.int64()})
    for root in tmp_path, mount:
        parts = parts_in(f"{root}/t")
        parts[1] = replace(parts[1], dropped=tuple(parts_in(f"{root}/dropped")))
        found = scan(Table(spark, parts), schema.names, iter, schema).collect()
        assert sorted(map(tuple, found)) == sorted({*expected} - {expected[100], expected[141]})


@pytest.mark.parametrize("small_bytes", [0, 10**9])
def test_every_repeated_hash_is_found_and_hardly_any_other(spark, tmp_path, monkeypatch, small_bytes):
    monkeypatch.setattr(tables, "SMALL_BYTES", small_bytes)
    monkeypatch.setattr(scans, "_TASK_VALUES", 8000)
    hashes = hash_numbers(np.random.default_rng(0).integers(100_000, size=20_000))
    for number, own in enumerate(np.split(hashes, 4)):
        pq.write_table(pa.table({"hash": own}), tmp_path / f"{number}.parquet")
    values, counts = np.unique(hashes, return_counts=True)
    found = repeated_hashes(Table(spark, parts_in(str(tmp_path))), "hash").has(values)
    assert found[counts > 1].all() and found[counts == 1].sum() <= 3


def test_distinct_values_are_counted_roughly_and_never_far_too_high(spark, tmp_path):
    sizes = {"one": 1, "few": 200, "some": 3000, "many": 100_000}
    for part in range(2):
        columns = np.repeat(list(sizes), list(sizes.values())), np.concatenate([*map(np.arange, sizes.values())])
        pq.write_table(pa.table(columns, ["collection", "key"]), tmp_path / f"{part}.parquet")
    for name, count in distinct_counts(Table(spark, parts_in(str(tmp_path))), "collection", "key").items():
        assert 0.9 * sizes[name] - 1024 <= count <= 1.1 * sizes.pop(name)
    assert not sizes
