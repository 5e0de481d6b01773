"""The scoring stage, Parquet to Parquet, beside other ways to score the same posts in the same Spark session."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression as SparkLogisticRegression
from pyspark.ml.feature import HashingTF, NGram, SQLTransformer, Tokenizer
from pyspark.sql import DataFrame
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.corpora import load
from benchmarks.speed.corpus import Generator
from benchmarks.speed.measure import verdict
from tollspark import pipeline
from tollspark.config import load_config
from tollspark.inputs.paths import resolve
from tollspark.inputs.settings import InputSpec
from tollspark.progress import Progress
from tollspark.request import Request
from tollspark.session import spark_session
from tollspark.stages.posts import load_posts
from tollspark.stages.scoring import model_reader, score_posts
from tollspark.store.cache import Cache
from tollspark.store.output import Output, find_run

Scorer = Callable[[DataFrame], DataFrame]
_COLUMNS = ["collection", "id", "created_at", "text"]


def _in_arrow(predict: Callable[[list[str]], np.ndarray]) -> Scorer:
    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield batch.append_column("score", pa.array(predict(batch["text"].to_pylist()), pa.float64()))

    schema = "collection string, id string, created_at timestamp, text string, score double"
    return lambda posts: posts.select(_COLUMNS).mapInArrow(score, schema)


def _empty_pass(posts: DataFrame) -> DataFrame:
    posts = posts.select(_COLUMNS)
    return posts.mapInArrow(lambda batches: batches, posts.schema)


def _hashing_vectorizer(training: pd.DataFrame) -> Scorer:
    words = HashingVectorizer(ngram_range=(1, 2), n_features=1 << 18, dtype=np.float32)
    model = LogisticRegression(tol=0.01).fit(words.transform(training["text"]), training["label"])
    return _in_arrow(lambda texts: model.predict_proba(words.transform(texts))[:, -1])


def _mllib(training: pd.DataFrame) -> Scorer:
    """Words and word pairs, like the scikit-learn peer, with the cheapest tokeniser and no IDF.

    With more features than training fills, MLlib stores its weights sparsely and scores many times slower.
    """
    stages = [
        Tokenizer(inputCol="text", outputCol="words"),
        NGram(n=2, inputCol="words", outputCol="pairs"),
        SQLTransformer(statement="SELECT *, concat(words, pairs) AS terms FROM __THIS__"),
        HashingTF(inputCol="terms", outputCol="features", numFeatures=1 << 15),
        SparkLogisticRegression(maxIter=5, regParam=0.01),
    ]
    rows = [(text, float(label + 1)) for text, label in zip(training["text"], training["label"], strict=True)]
    model = Pipeline(stages=stages).fit(spark_session().createDataFrame(rows, "text string, label double"))
    return lambda posts: model.transform(posts.select(_COLUMNS)).select(*_COLUMNS, "probability")


def _vader() -> Scorer:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    analyzer = SentimentIntensityAnalyzer()
    return _in_arrow(lambda texts: np.array([analyzer.polarity_scores(text)["compound"] for text in texts]))


def _tollspark(data: Path, work: Path, targets: Path, sizes: dict[str, int]) -> Scorer:
    """The stage as a job runs it, with a model adapted to these posts from the product collections."""
    if Output(str(work / "model")).latest() is None:
        sources, some = (
            resolve([InputSpec(path=str(path))]) for path in (data / "products.parquet", targets / "0.parquet")
        )
        config = load_config(None, ["transfer.validate_on_sources=false", "output.report=false"])
        pipeline.run(spark_session(), Request(config, str(work / "model"), some, sources), Progress())
    run = find_run(str(work / "model"))
    entries = run.manifest.models
    ids, read = {name: entry.model_id for name, entry in entries.items()}, [(run, entry) for entry in entries.values()]
    return lambda posts: score_posts(posts, run.id, ids, model_reader(spark_session(), read), run.scale, sizes=sizes)


def scoring(data: Path, work: Path, scale: float) -> None:
    n_posts, spark = int(5_000_000 * scale), spark_session()
    targets = work / f"scoring-{n_posts}"
    if not targets.exists():
        Generator(data).write_targets(targets, n_posts, {"large": 1.0})
    inputs = resolve([InputSpec(path=str(targets))])
    posts = load_posts(spark, Cache(str(work / "cache")), inputs, "targets", load_config().input).frame
    training = load(data, "products").head(20_000)

    def rate(scorer: Scorer, share: float = 1.0) -> float:
        """Posts a second, after a small pass that warms up the JVM and the workers."""
        for frame, count in ((posts.sample(min(share, 40_000 / n_posts), 0), 0), (posts, n_posts)):
            if count and share < 1:
                frame = posts.sample(share, 0).localCheckpoint()
                count = frame.count()
            start = time.monotonic()
            scorer(frame).write.parquet(str(work / "scored"))
            elapsed = time.monotonic() - start
            shutil.rmtree(work / "scored")
        return count / elapsed

    rates = {
        "tollspark": rate(_tollspark(data, work, targets, {"large": n_posts})),
        "empty mapInArrow": rate(_empty_pass),
        "HashingVectorizer in mapInArrow": rate(_hashing_vectorizer(training)),
        "Spark MLlib": rate(_mllib(training)),
        "VADER in mapInArrow, on a twentieth": rate(_vader(), 0.05),
    }
    print(f"Scoring {n_posts:,} posts")
    for name, per_second in rates.items():
        print(f"  {name:38} {per_second:10,.0f} posts/s")
    peer = max(rates["HashingVectorizer in mapInArrow"], rates["Spark MLlib"])
    print(f"  speed against the faster peer: {verdict(rates['tollspark'] / peer, 4, at_least=True)}")
    print(f"  time against the empty pass: {verdict(rates['empty mapInArrow'] / rates['tollspark'], 2.5)}")
