"""The whole pipeline, without each of its parts in turn, and as conf/paper.toml sets it."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.corpora import SUITES, Fold
from benchmarks.in_memory import learn_in_memory
from benchmarks.papers.protocol import Unit, paper_method
from tollspark.config import load_config
from tollspark.core.settings import Method
from tollspark.model.batch import Batch

ABLATED_SUITES = ("tweets-new", "tweets-sibling", "amazon4")
ARMS = {
    "Default": [],
    "Without selection (random sources)": ["selection.strategy=random"],
    "Without SCL": ["members.representation=none"],
    "Without TOLL": ["toll.enabled=false"],
    "Without MSIDA": ["msida.enabled=false"],
    "Pooled classifier alone": ["transfer.adapt=false"],
}
LITERAL = "conf/paper.toml"


def units(data_folder: Path, cache: Path) -> Iterator[Unit]:
    # Validation would turn the other parts up or down to make up for the missing one.
    methods = {
        arm: load_config(None, ["transfer.validate_on_sources=false", *changes]) for arm, changes in ARMS.items()
    }
    for arm, method in (methods | {LITERAL: paper_method()}).items():
        for suite in ABLATED_SUITES:
            yield f"{suite} {arm}", functools.partial(run_arm, data_folder, suite, arm, method.method(), cache)


def run_arm(data_folder: Path, name: str, arm: str, method: Method, cache: Path) -> list[dict]:
    suite = SUITES[name]
    rows = pd.concat([predict(fold, method, cache) for fold in suite.folds(data_folder)])
    return [
        {"suite": name, "arm": arm, "target": target, "figure": suite.figure(posts)}
        for target, posts in rows.groupby("collection")
    ]


def predict(fold: Fold, method: Method, cache: Path) -> pd.DataFrame:
    """The fold's targets, with a `predicted` column."""
    sources, targets = (dict(list(posts.groupby("collection"))) for posts in fold)
    scale = np.unique(fold[0]["label"])
    labelled = {name: (list(posts["text"]), np.searchsorted(scale, posts["label"])) for name, posts in sources.items()}
    texts = {name: list(posts["text"]) for name, posts in targets.items()}
    models = learn_in_memory(labelled, texts, len(scale), method, str(cache), n_threads=1)
    return pd.concat(
        targets[name].assign(predicted=scale[predictor.predict(Batch(texts[name])).ranks])
        for name, predictor in models.items()
    )
