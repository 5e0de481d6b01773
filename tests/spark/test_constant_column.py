import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tollspark.spark.parts import with_first_column

OLD, NEW = "20260301T120000Z-19cab3e7d42f5a1", "20260302T000000Z-19cb000000000aa"


def file_of(value, compression):
    table = pa.table({"run_id": [value] * 50, "text": [f"{OLD} is post {n}" for n in range(50)]})
    pq.write_table(table, stream := io.BytesIO(), 20, compression=compression, write_statistics=["run_id"])
    return table, stream.getvalue()


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_only_that_column_changes_and_filters_find_it(compression):
    changed = with_first_column(file_of(OLD, compression)[1], OLD, NEW)
    assert pq.read_table(io.BytesIO(changed), filters=[("run_id", "==", NEW)]) == file_of(NEW, compression)[0]


@pytest.mark.parametrize(("held", "old", "new"), [(OLD, OLD, NEW + "0"), ("ab" * 16, "ab" * 16, NEW), (NEW, OLD, OLD)])
def test_another_length_a_compressed_value_and_another_value_are_left_to_the_caller(held, old, new):
    assert with_first_column(file_of(held, "snappy")[1], old, new) is None
