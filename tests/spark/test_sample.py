"""Samples and overlaps of collections so large that tasks thin them first, against brute force."""

import numpy as np
import pandas as pd

from tollspark.config import load_config
from tollspark.inputs.paths import resolve
from tollspark.inputs.settings import InputSpec
from tollspark.spark import tables
from tollspark.spark.posts import Choice, load_posts
from tollspark.spark.sample import draw_samples, find_overlap
from tollspark.store.cache import Cache
from tollspark.text.features import text_keys
from tollspark.training.sample import sample_order


def first_keys(texts, count):
    keys = np.unique(text_keys(texts))
    return keys[np.argsort(sample_order(keys, 0))][:count].tolist()


def test_thinning_changes_neither_the_samples_nor_the_overlap(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SMALL_BYTES", 0)
    config, cache = load_config(None, ["sampling.collection_posts=20", "seed=0"]), Cache(str(tmp_path / "cache"))
    texts = [f"post {n}" for n in range(1200)]

    def ingested(role, **collections):
        rows = [(name, n, text, n % 2) for name, own in collections.items() for n, text in enumerate(own)]
        pd.DataFrame(rows, columns=["collection", "id", "text", "label"]).to_parquet(
            path := tmp_path / f"{role}.parquet"
        )
        return load_posts(spark, cache, resolve([InputSpec.parse(str(path))]), role, config.input, Choice())

    targets = ingested("targets", both=texts[:300] * 2, other=texts[600:900], small=texts[:5])
    sources = ingested("sources", both=texts)
    of_targets = draw_samples(cache, targets, config.method())
    of_sources = draw_samples(cache, sources, config.method(), targets)
    found = {name: cache.load(one.ref).keys.tolist() for name, one in of_targets.sampled().items()}
    wanted = {"both": texts[:300], "other": texts[600:900], "small": texts[:5]}
    assert found == {name: first_keys(own, 20) for name, own in wanted.items()}
    trained = cache.load(of_sources.sampled()["both"].ref).keys.tolist()
    assert trained == first_keys(texts[300:], 20)
    shared = sorted({*trained} & {*text_keys(texts[600:900]).tolist()})
    assert shared and find_overlap(cache, sources, of_sources, targets, 0).keys == {"other": {"both": shared}}
