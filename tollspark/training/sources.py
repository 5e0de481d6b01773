"""Which sources a training learns from. No target has a say.

A source is left out if its labels look random or inverted. They are correlated with three readings of its posts: by the
other sources, by the lexicon, and by the other half of the source itself. The bundled starter set serves a run that has
no sources, and joins those that gain by it.
"""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import resources

import numpy as np
from scipy import sparse

from tollspark.core.scale import STARTER_SCALE
from tollspark.core.stored import stored
from tollspark.learn.pivots import words_of
from tollspark.model.batch import OK
from tollspark.model.decisions import expected_rank
from tollspark.model.linear import Pooled
from tollspark.text.features import FIRST_LEXICON, N_FEATURES
from tollspark.text.product import ColumnIndex, column_counts
from tollspark.training.profiles import STARTER_PREFIX
from tollspark.training.sample import Sample, Sampled, Sources, pool, quotas
from tollspark.training.targets import Training, pooled_task
from tollspark.training.tasks import Task
from tollspark.training.word_classifier import vocabulary_of

_SOURCE_POSTS, _ALL_POSTS, _ALL_BYTES = 1500, 100_000, 15_000_000
# In standard errors of a correlation.
_EVIDENCE = 3.0
# A word's mean label is shrunk as if so many more posts held it.
_PRIOR_POSTS = 10
# A source alone in its language has no judge but itself, and real labels need so many posts to be learned.
_SELF_JUDGED_POSTS = 1000

# Sentiment labels correlate 0.4 or more with the starter set's scores, and other labels about 0.
_MIN_AGREEMENT = 0.3
_CHECKED_POSTS, _CHECKED_BYTES = 3000, 1_000_000


@stored("screening")
@dataclass(frozen=True)
class Screening:
    """The unreliable sources by name, each as `random` or `inverted`."""

    unreliable: dict[str, str]


@dataclass(frozen=True)
class _Source:
    """A source's `words` (n, d) and `labels` (n,), and how far its own half and the lexicon agree with those."""

    words: sparse.csr_matrix
    labels: np.ndarray
    by_itself: float
    by_lexicon: float
    language: str

    @classmethod
    def of(cls, words: sparse.csr_matrix, valence: np.ndarray, labels: np.ndarray, language: str) -> "_Source":
        halves = [np.arange(len(labels)) % 2 == half for half in (0, 1)]
        crossed = [_correlation(words[~half] @ _weights(words[half], labels[half]), labels[~half]) for half in halves]
        return cls(words, labels, float(np.mean(crossed)), _correlation(valence, labels), language)

    @property
    def noise(self) -> float:
        """The correlation that chance does not reach."""
        return _EVIDENCE / np.sqrt(len(self.labels))


def screen(samples: Mapping[str, Sample]) -> Screening:
    """Judge labelled samples by each other. At least half of them are always found reliable."""
    sources, unreliable = _read({name: one for name, one in samples.items() if np.ptp(one.labels)}), dict[str, str]()
    while len(sources) > 1 and 2 * (len(unreliable) + 1) <= len(samples):
        if (worst := _worst(sources)) is None:
            break
        unreliable[worst[0]] = worst[1]
        del sources[worst[0]]
    return Screening(unreliable)


def _read(samples: Mapping[str, Sample]) -> dict[str, _Source]:
    if len(samples) < 2:
        return {}
    n_posts = quotas(np.array([min(len(one), _SOURCE_POSTS) for one in samples.values()]), _ALL_POSTS)
    n_bytes = quotas(np.array([len(one.content) for one in samples.values()]), _ALL_BYTES)
    parts = {}
    for (name, sample), *limits in zip(samples.items(), n_posts, n_bytes, strict=True):
        if len(head := sample.head(*limits)) >= 4:
            rows, languages = head.collection().rows, head.post_languages().counts()
            parts[name] = (
                words_of(rows),
                _valence(rows),
                head.labels,
                max(languages, key=languages.__getitem__, default=""),
            )
    used = [column_counts(words)[0] for words, *_ in parts.values()]
    index = ColumnIndex.of(np.unique(np.concatenate([np.zeros(0, np.int32), *used])), N_FEATURES)
    return {name: _Source.of(index.select(part[0]), *part[1:]) for name, part in parts.items()}


def _worst(sources: Mapping[str, _Source]) -> tuple[str, str] | None:
    """One at a time, since an inverted source makes the others look worse."""
    votes = {name: _vote(source) for name, source in sources.items()}
    total = np.asarray(sparse.vstack(list(votes.values())).sum(axis=0))[0]
    languages = Counter(source.language for source in sources.values())
    by_others = {
        name: _correlation(source.words @ (total - votes[name].toarray()[0]), source.labels)
        for name, source in sources.items()
    }
    best = {name: max(one.by_itself, abs(by_others[name]), abs(one.by_lexicon)) for name, one in sources.items()}
    for name in sorted(sources, key=lambda name: by_others[name] + sources[name].by_lexicon):
        source = sources[name]
        # Of two sources that contradict each other, only the lexicon can tell which is wrong.
        if by_others[name] < -source.noise and source.by_lexicon < source.noise * (1 if len(sources) > 2 else -1):
            return name, "inverted"
        is_judged = languages[source.language] > 1 or len(source.labels) >= _SELF_JUDGED_POSTS
        if is_judged and best[name] < min(source.noise, _median_without(best, name) - source.noise):
            return name, "random"
    return None


def _median_without(values: Mapping[str, float], name: str) -> float:
    return float(np.median([value for other, value in values.items() if other != name]))


def _vote(source: _Source) -> sparse.csr_matrix:
    """Its words' weights (1, d) at unit length, so that a large source cannot outvote the rest."""
    weights = _weights(source.words, source.labels)
    return sparse.csr_matrix(weights / max(float(np.linalg.norm(weights)), 1e-12))


def _weights(words: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    """How far (d,) the labels of the posts that hold each word lie above the mean."""
    posts = np.repeat(labels - labels.mean(), np.diff(words.indptr))
    sums, counts = (np.bincount(words.indices, weights, words.shape[1]) for weights in (posts, None))
    return sums / (counts + _PRIOR_POSTS)


def _valence(rows: sparse.csr_matrix) -> np.ndarray:
    praise, blame = rows[:, FIRST_LEXICON : FIRST_LEXICON + 2].toarray().T
    return np.abs(praise) - np.abs(blame)


def _correlation(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.corrcoef(scores, labels)[0, 1]) if np.ptp(scores) and np.ptp(labels) else 0.0


def screened(training: Training) -> Training:
    """The training without its unreliable sources, which it then names. No target has a say."""
    if not training.method.selection.screen_labels or len(training.sources) < 2:
        return training
    task = Task("screen the sources", screen, ({name: one.ref for name, one in sorted(training.sources.items())},))
    training.scheduler.build([task], training.scheduler.adapter)
    unreliable = training.scheduler.require(task.result).unreliable

    def reliable(sources: Sources) -> Sources:
        # A target that holds the posts of every reliable source has only the others to learn from.
        return {name: source for name, source in sources.items() if name not in unreliable} or sources

    targets = {name: replace(target, sources=reliable(target.sources)) for name, target in training.targets.items()}
    return replace(training, sources=reliable(training.sources), targets=targets, unreliable=unreliable)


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
