import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.in_memory import learn_in_memory
from tests import synthetic
from tests.sample_run import SOURCES, read_csv
from tollspark.core.scale import STARTER_SCALE
from tollspark.core.settings import Method
from tollspark.training.sources import starter_posts

ROWS = read_csv(SOURCES)
TEXTS, RANKS = [row["text"] for row in ROWS], np.array([STARTER_SCALE.rank_of(row["label"]) for row in ROWS])


def test_the_starter_set_is_large_and_has_every_class_everywhere_and_no_near_copies():
    collections = starter_posts()
    texts = [text for own, _ in collections.values() for text in own]
    assert len(collections) >= 20 and len(set(texts)) == len(texts) >= 6000
    assert min(np.bincount(ranks, minlength=3).min() / len(ranks) for _, ranks in collections.values()) >= 0.2
    rows = TfidfVectorizer(ngram_range=(2, 2)).fit_transform([text for text in texts if len(text.split()) >= 8])
    alike = (rows @ rows.T).tocoo()
    assert alike.data[alike.row != alike.col].max() < 0.9


@pytest.fixture(scope="module")
def joins(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("cache"))

    def joins(texts, ranks, **settings):
        method = Method(transfer={"validate_on_sources": False, "adapt": False}, **settings)
        learned = learn_in_memory({"own": (texts, ranks)}, {"target": ["fine"]}, max(ranks) + 1, method, folder)
        return len(learned["target"].model.diagnostics["selection"]["similarities"]) > 1

    return joins


def test_it_joins_sentiment_sources_unless_told_not_to(joins):
    assert joins(TEXTS, RANKS)
    assert joins([text for text, rank in zip(TEXTS, RANKS, strict=True) if rank != 1], RANKS[RANKS != 1] // 2)
    assert not joins(TEXTS, RANKS, starter={"join": False})


def test_it_joins_no_labels_that_mean_something_else(joins):
    assert not joins(TEXTS, 2 - RANKS)
    assert not joins(TEXTS, np.random.default_rng(0).permutation(RANKS))
    assert not joins(TEXTS, 2 * RANKS)
    assert not joins(*synthetic.posts(200, "cars", (1 / 3,) * 3))
