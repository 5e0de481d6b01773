"""What the encoder benchmarks share."""

import argparse

import numpy as np

from tollspark.model.batch import Spec
from tollspark.store.cache import Cache
from tollspark.training.embedding import vectors_of
from tollspark.training.tasks import OnDriver, TaskScheduler


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="the folder of corpora")
    parser.add_argument("suites", nargs="+")
    parser.add_argument("--cache", required=True, help="as run.cache, so that no text is embedded twice")
    parser.add_argument("--model", default="intfloat/e5-small-v2")
    return parser


def cached_vectors(folder: str, spec: Spec, texts: list[str]) -> np.ndarray:
    return vectors_of(TaskScheduler(Cache(folder), OnDriver(1), OnDriver(1)), spec, texts)
