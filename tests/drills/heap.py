"""Ingests 600 MB of copies of one post with a heap of 600 MB. Exits with 0 only if they are merged into one."""

import os
import subprocess
import sys
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq

COPIES = 100_000


def main():
    with tempfile.TemporaryDirectory() as folder:
        posts = pa.table({"id": ["one"] * COPIES, "text": ["so it goes " * 550] * COPIES})
        pq.write_table(posts, f"{folder}/in.parquet", row_group_size=1000)
        command = [sys.executable, "-m", "tollspark", "ingest", f"{folder}/in.parquet", "--output", f"{folder}/out"]
        subprocess.run(command, env=os.environ | {"TOLLSPARK_DRIVER_MEMORY": "600m"}, check=True)
        sys.exit(pq.read_table(f"{folder}/out/posts").num_rows != 1)


if __name__ == "__main__":
    main()
