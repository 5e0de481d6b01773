"""The ensemble's members: the pooled classifier, and a classifier per chosen source and target."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.learn.sample import Sample, pool
from tollspark.learn.settings import MemberSettings
from tollspark.learn.views.word_classifier import class_mix, train_classifier
from tollspark.model.linear import Linear
from tollspark.model.pooled import Pooled, meaningful
from tollspark.text.features import FEATURE_VERSION, read
from tollspark.text.tokens import tokenize

_POOLED_BYTES_PER_POST = 150
_PAIR_POSTS, _PAIR_BYTES = 4000, 2_000_000
_FREQUENCY_POSTS = 10_000
# A language is supported when the sources hold this share of posts in it, or this many.
_LANGUAGE_SHARE, _LANGUAGE_POSTS = 0.05, 2000


@stored("member")
@dataclass(frozen=True)
class Member:
    """A source-target pair's classifier, and the columns of its pivots, most informative first."""

    linear: Linear
    pivots: np.ndarray


def vocabulary_of(samples: Sequence[Sample]) -> np.ndarray:
    """The sorted hashes of the samples' words. It is never empty, even if they hold only links."""
    tokens = (read(tokenize(sample.texts)).tokens for sample in samples)
    return np.unique(np.concatenate([np.zeros(1, np.uint64), *(own.hashes[meaningful(own)] for own in tokens)]))


def train_pooled(sources: Sequence[Sample], n_classes: int, n_posts: int, settings: MemberSettings) -> Pooled:
    """One classifier on at most `n_posts` of the sources, with their vocabulary and languages."""
    samples = pool(sources, n_posts, max(_POOLED_BYTES_PER_POST * n_posts, 2 * _PAIR_BYTES))
    linear, _ = train_classifier([sample.collection() for sample in samples], n_classes, settings)
    labels = np.concatenate([sample.labels for sample in samples])

    languages = sum((Counter(sample.post_languages().counts()) for sample in samples), Counter())
    enough = min(_LANGUAGE_SHARE * len(labels), _LANGUAGE_POSTS)

    some = [sample.head(-(-len(sample) * _FREQUENCY_POSTS // len(labels))).collection() for sample in samples]
    columns, counts = np.unique(np.concatenate([part.rows.indices for part in some]), return_counts=True)
    shares = counts / sum(map(len, some))
    return Pooled(
        linear,
        class_mix(np.bincount(labels, minlength=n_classes)),
        vocabulary_of(samples),
        sorted(language for language, count in languages.items() if count >= enough),
        columns[shares > 0.05].astype(np.int32),
        shares[shares > 0.05],
        FEATURE_VERSION,
    )


def train_member(sources: Sequence[Sample], target: Sample, n_classes: int, settings: MemberSettings) -> Member:
    """A classifier on these sources, and on the features that they share with the target."""
    parts = [sample.collection() for sample in pool(sources, _PAIR_POSTS, _PAIR_BYTES)]
    return Member(*train_classifier(parts, n_classes, settings, target.head(_PAIR_POSTS, _PAIR_BYTES).collection()))
