"""Fitting a target's filter of off-topic posts, from labels and from the user's words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.linear_model import LogisticRegression

from tollspark.core.settings import RelevanceWords
from tollspark.learn.logistic import fit_logistic
from tollspark.learn.msida import cross_fit
from tollspark.model.linear import Linear, fold
from tollspark.model.relevance import Relevance
from tollspark.text.features import FEATURE_VERSION, INTERCEPT, rows_of
from tollspark.training.answers import PENALTY, lesson_rows
from tollspark.training.sample import Sample

MIN_EXAMPLES = 10
_FOLDS, _CHANCE, _MOST_POSTS = 5, 0.01, 3000
# A stray post that stays biases the shares, while a good one that goes only shrinks the sample.
_THRESHOLD = 0.4


def fit_relevance(
    sample: Sample, irrelevant: Sample, relevant: Sequence[Sample], words: RelevanceWords, keys: np.ndarray, names: str
) -> Relevance:
    """The filter of a target with this sample and these labelled posts. All posts with the `keys` are off topic.

    The target's `names` are masked. It has a classifier only if that beats chance on posts that it has not seen.
    """
    rules = Relevance(list(words.include), list(words.exclude), keys, FEATURE_VERSION)
    if words.include and not (words.exclude or len(keys)):  # Nothing else says what an off-topic post is like.
        return replace(rules, linear=_constant(1))
    on_topic = Sample.joined([Sample.of([]), *(one.head(_MOST_POSTS) for one in relevant)])
    on_topic, rest = on_topic.take(~np.isin(on_topic.keys, keys)), sample.head(_MOST_POSTS)
    rest = rest.take(~np.isin(rest.keys, [*keys, *on_topic.keys]))
    included, excluded = rules.by_words(rest.batch(), np.arange(len(rest)))
    irrelevant = irrelevant.head(_MOST_POSTS)
    is_off = np.concatenate([np.ones(len(irrelevant), bool), np.zeros(len(on_topic), bool), excluded & ~included])
    # Words mark only some posts, and so may labels. The rest then count as on topic, which errs towards keeping posts.
    is_known = np.append(
        np.ones(len(irrelevant) + len(on_topic), bool),
        included | bool(words.exclude) | (len(on_topic) < MIN_EXAMPLES),
    )
    if min(np.bincount(is_off[is_known], minlength=2)) < MIN_EXAMPLES:
        return rules
    # The words themselves are taken out, or the classifier would learn nothing else.
    posts = Sample.joined([irrelevant, on_topic, rest]).batch()
    design = lesson_rows(rows_of(rules.without_words(posts.masking(names)).reading()))
    rows, is_off = design.rows[is_known], is_off[is_known]
    truth, by_fold = np.eye(2)[is_off.astype(int)], np.zeros((rows.shape[1], _FOLDS, 2), np.float32)
    unseen = np.diff(cross_fit(rows, truth, 0 * truth, np.arange(len(truth)) % _FOLDS, PENALTY, by_fold))
    if mannwhitneyu(unseen[is_off, 0], unseen[~is_off, 0], alternative="greater").pvalue > _CHANCE:
        return rules
    platt, fitted = LogisticRegression(C=100).fit(unseen, is_off), np.diff(fit_logistic(rows, truth, PENALTY))
    cut = _constant(platt.intercept_[0] - np.log(_THRESHOLD / (1 - _THRESHOLD)))
    return replace(rules, linear=fold([(platt.coef_[0, 0], design.linear(fitted)), (1, cut)]))


def _constant(value: float) -> Linear:
    return Linear(np.array([INTERCEPT], np.int32), np.array([[value]], np.float32))
