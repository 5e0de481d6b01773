"""python -m benchmarks.speed.peer POSTS OUTPUT [MODEL]: what a user would write in place of `tollspark score`.

With a pickled linear MODEL it scores each post, and without one it only copies. It writes each post's text either way.
"""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import HashingVectorizer

from tollspark.session import spark_session

WORDS = HashingVectorizer(ngram_range=(1, 2), n_features=1 << 18, dtype=np.float32)


def main(source: str, output: str, model_file: str | None = None) -> None:
    model = pickle.loads(Path(model_file).read_bytes()) if model_file else None

    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            texts = batch["text"]
            found = model.predict_proba(WORDS.transform(texts.to_pylist()))[:, -1] if model else np.zeros(len(texts))
            yield batch.append_column("score", pa.array(found, pa.float64()))

    posts = spark_session().read.parquet(source).select("collection", "id", "created_at", "text")
    schema = "collection string, id string, created_at timestamp, text string, score double"
    posts.mapInArrow(score, schema).write.mode("overwrite").parquet(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
