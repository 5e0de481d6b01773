"""Leaving out the sources whose labels look random or inverted, which the sources alone must show.

Each source's labels are correlated with three readings of its posts: by the other sources, by the lexicon, and by the
other half of the source itself.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.learn.pivots import words_of
from tollspark.text.features import FIRST_LEXICON, N_FEATURES
from tollspark.text.product import ColumnIndex, column_counts
from tollspark.training.sample import Sample, Sources, quotas
from tollspark.training.targets import Training
from tollspark.training.tasks import Task

_SOURCE_POSTS, _ALL_POSTS, _ALL_BYTES = 1500, 100_000, 15_000_000
# In standard errors of a correlation.
_EVIDENCE = 3.0
# A word's mean label is shrunk as if so many more posts held it.
_PRIOR_POSTS = 10
# A source alone in its language has no judge but itself, and real labels need so many posts to be learned.
_SELF_JUDGED_POSTS = 1000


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
