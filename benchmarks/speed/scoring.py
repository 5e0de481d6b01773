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
from tollspark.core.progress import Progress
from tollspark.execution.executor import Executor, transformed
from tollspark.inputs.paths import resolve
from tollspark.inputs.settings import InputSpec
from tollspark.session import spark_session
from tollspark.stages.ingest.posts import load_posts
from tollspark.stages.request import Request
from tollspark.stages.score.scorer import ENCODING, Scorer, model_reader
from tollspark.store.cache import Cache
from tollspark.store.output import Output, find_run

Transform = Callable[[DataFrame], DataFrame]
Write = Callable[[str], object]
_COLUMNS = ["collection", "id", "created_at", "text"]


def _in_arrow(predict: Callable[[list[str]], np.ndarray]) -> Transform:
    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield batch.append_column("score", pa.array(predict(batch["text"].to_pylist()), pa.float64()))

    schema = "collection string, id string, created_at timestamp, text string, score double"
    return lambda posts: posts.select(_COLUMNS).mapInArrow(score, schema)


def _empty_pass(posts: DataFrame) -> DataFrame:
    posts = posts.select(_COLUMNS)
    return posts.mapInArrow(lambda batches: batches, posts.schema)


def _hashing_vectorizer(training: pd.DataFrame) -> Transform:
    words = HashingVectorizer(ngram_range=(1, 2), n_features=1 << 18, dtype=np.float32)
    model = LogisticRegression(tol=0.01).fit(words.transform(training["text"]), training["label"])
    return _in_arrow(lambda texts: model.predict_proba(words.transform(texts))[:, -1])


def _mllib(training: pd.DataFrame) -> Transform:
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


def _vader() -> Transform:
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
    return Scorer(run.id, ids, model_reader(Executor(spark_session()), read), run.scale, sizes)


def _to_parquet(transform: Transform) -> Callable[[DataFrame], Write]:
    return lambda posts: transform(posts).write.parquet


def _seconds(write: Write, work: Path) -> float:
    start = time.monotonic()
    write(str(work / "scored"))
    elapsed = time.monotonic() - start
    shutil.rmtree(work / "scored")
    return elapsed


def scoring(data: Path, work: Path, scale: float) -> None:
    n_posts, spark = int(5_000_000 * scale), spark_session()
    targets = work / f"scoring-{n_posts}"
    if not targets.exists():
        Generator(data).write_targets(targets, n_posts, {"large": 1.0})
    inputs = resolve([InputSpec(path=str(targets))])
    posts = load_posts(spark, Cache(str(work / "cache")), inputs, "targets", load_config().input)
    training, scorer = load(data, "products").head(20_000), _tollspark(data, work, targets, {"large": n_posts})
    few = posts.frame.sample(40_000 / n_posts, 0).localCheckpoint()

    def rate(writer: Callable[[DataFrame], Write], frame: DataFrame = posts.frame) -> float:
        """Posts a second, after a small pass that warms up the JVM and the workers."""
        _seconds(writer(few), work)
        return frame.count() / _seconds(writer(frame), work)

    def through_spark(frame: DataFrame) -> Write:
        return transformed(frame, scorer.transform).write.options(**ENCODING.spark_options).parquet

    ours = {
        "tollspark through mapInArrow, as on HDFS": rate(through_spark),
        "tollspark on local files": n_posts
        / _seconds(
            lambda folder: Executor(spark).transform(scorer.transform, f"{posts.folder}/posts", folder, ENCODING), work
        ),
    }
    empty = rate(_to_parquet(_empty_pass))
    peers = {
        "HashingVectorizer in mapInArrow": rate(_to_parquet(_hashing_vectorizer(training))),
        "MLlib": rate(_to_parquet(_mllib(training))),
    }
    vader = rate(_to_parquet(_vader()), posts.frame.sample(0.04, 0).localCheckpoint())
    print(f"Scoring {n_posts:,} posts")
    for name, speed in (ours | {"empty mapInArrow": empty} | peers | {"VADER, on 4% of them": vader}).items():
        print(f"  {name:42} {speed:10,.0f} posts/s")
    for name, speed in ours.items():
        print(f"  {name}: speed against the faster peer {verdict(speed / max(peers.values()), 4, at_least=True)}")
        print(f"  {name}: time against the empty pass {verdict(empty / speed, 2.5)}")
