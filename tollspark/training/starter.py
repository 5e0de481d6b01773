"""The bundled starter set: the sources of a run that has none, and more sources beside those that gain by it."""

import functools
from dataclasses import dataclass, replace
from importlib import resources

import numpy as np

from tollspark.core.scale import STARTER_SCALE
from tollspark.core.stored import stored
from tollspark.model.batch import OK
from tollspark.model.decisions import expected_rank
from tollspark.model.linear import Pooled
from tollspark.training.profiles import STARTER_PREFIX
from tollspark.training.sample import Sample, Sampled, Sources, pool
from tollspark.training.targets import Training, pooled_task
from tollspark.training.tasks import Task
from tollspark.training.word_classifier import vocabulary_of

# Sentiment labels correlate 0.4 or more with the starter set's scores, and other labels about 0.
_MIN_AGREEMENT = 0.3
_CHECKED_POSTS, _CHECKED_BYTES = 3000, 1_000_000


@functools.cache
def starter_posts() -> dict[str, tuple[list[str], np.ndarray]]:
    """Each starter collection's texts, and their ranks on STARTER_SCALE."""
    found = {}
    for file in sorted((resources.files("tollspark") / "data" / "starter").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".tsv"):
            labels, texts = zip(*(line.split("\t") for line in file.read_text("utf-8").splitlines()[1:]), strict=True)
            found[file.name.removesuffix(".tsv")] = list(texts), np.array(list(map(STARTER_SCALE.values.index, labels)))
    return found


def with_starter(training: Training) -> Training:
    """The training with the starter set among its sources, if it has none or they gain by it. No target has a say."""
    if training.sources and not (training.method.starter.join and training.n_classes <= len(STARTER_SCALE)):
        return training
    starter = _starter_sources(training)
    if training.sources and not _suits(training, starter):
        return training
    targets = {
        name: replace(target, sources={**starter, **target.sources}) for name, target in training.targets.items()
    }
    return replace(training, sources={**starter, **training.sources}, targets=targets)


def _starter_sources(training: Training) -> Sources:
    sources = {}
    for name, (texts, ranks) in starter_posts().items():
        whole = Sample.of(texts, ranks).in_seeded_order(training.method.seed)
        if training.n_classes == 2:
            whole = whole.take(whole.labels != 1)
            whole = replace(whole, labels=whole.labels // 2)
        sample = whole.head(training.method.sampling.collection_posts)
        sources[STARTER_PREFIX + name] = Sampled(training.scheduler.cache.add_value(sample), len(sample))
    return sources


@stored("starterfit")
@dataclass(frozen=True)
class StarterFit:
    """Whether the starter set should join some sources."""

    joins: bool


def _suits(training: Training, starter: Sources) -> bool:
    scheduler, pooled = training.scheduler, pooled_task(starter, training.n_classes, training.method.words_only())
    sources = [source.ref for _, source in sorted(training.sources.items())]
    check = Task("check the starter set", _fit, (sources, pooled.result))
    for task in (pooled, check):
        scheduler.build([task], scheduler.adapter)
    return scheduler.require(check.result).joins


def _fit(sources: list[Sample], starter: Pooled) -> StarterFit:
    """The sources must be labelled for sentiment, in the starter set's language.

    On two classes it lacks its neutral posts, and then helps only sources with a smaller vocabulary than its own.
    """
    some = pool(sources, _CHECKED_POSTS, _CHECKED_BYTES)
    status, log_odds = map(np.concatenate, zip(*(sample.batch().against(starter) for sample in some), strict=True))
    scores = np.where(status == OK, expected_rank(log_odds), (log_odds.shape[1] - 1) / 2)
    labels = np.concatenate([sample.labels for sample in some]).astype(float)
    # A source's topic words and its class mix can go together by chance, so posts are compared within their source.
    groups = np.repeat([number * (np.ptp(one.labels) > 0) for number, one in enumerate(some, 1)], list(map(len, some)))
    for own in (groups == group for group in np.unique(groups)):
        scores[own], labels[own] = scores[own] - scores[own].mean(), labels[own] - labels[own].mean()
    if not (np.ptp(scores) and np.ptp(labels)):
        return StarterFit(False)
    agrees = np.corrcoef(scores, labels)[0, 1] >= max(_MIN_AGREEMENT, 3 / np.sqrt(len(labels)))
    is_narrow = len(vocabulary_of(some)) < len(starter.vocabulary)
    return StarterFit(bool(agrees and (log_odds.shape[1] == len(STARTER_SCALE) or is_narrow)))
