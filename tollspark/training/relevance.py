"""Fitting a target's filter of off-topic posts, from labels and from the user's words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from tollspark.core.settings import RelevanceWords
from tollspark.model.relevance import Relevance, WordFilter
from tollspark.model.themes import term_matrix, unit_rows
from tollspark.text.phrases import spread
from tollspark.text.tokens import Tokens, tokenize
from tollspark.training.sample import Sample

MIN_EXAMPLES = 10
_FOLDS, _CHANCE, _MOST_POSTS = 5, 0.01, 3000
# A stray post that stays biases the shares, while a good one that goes only shrinks the sample.
_THRESHOLD = 0.45


def fit_relevance(
    sample: Sample, irrelevant: Sample, relevant: Sequence[Sample], words: RelevanceWords, keys: np.ndarray
) -> Relevance:
    """The filter of a target with this sample and these labelled posts. All posts with the `keys` are off topic.

    It has a classifier only if that beats chance on posts that it has not seen.
    """
    rules = Relevance(list(words.include), list(words.exclude), keys)
    if words.include and not (words.exclude or len(keys)):  # Nothing else says what an off-topic post is like.
        no_words = np.zeros(0, np.float32)
        return replace(rules, classifier=WordFilter(np.zeros(0, np.uint64), no_words, no_words, 1))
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
    tokens = tokenize(Sample.joined([irrelevant, on_topic, rest]).texts)
    # The user's words are left out, or the classifier would learn nothing else.
    hidden = tokens.words[spread(*rules.phrases.find(tokens, np.arange(tokens.n_posts))[2:])[1]]
    return replace(rules, classifier=_classifier(tokens, hidden, np.flatnonzero(is_known), is_off[is_known]))


def _classifier(tokens: Tokens, hidden: np.ndarray, posts: np.ndarray, is_off: np.ndarray) -> WordFilter | None:
    uses = term_matrix(tokens.post_starts, tokens.words, len(tokens.hashes))
    counts = uses.getnnz(axis=0)
    words = np.setdiff1d(np.flatnonzero(counts >= 2), hidden)
    if not len(words := words[np.argsort(tokens.hashes[words])]):
        return None
    rarity = (np.log(tokens.n_posts / counts[words]) + 1).astype(np.float32)
    rows, learner = unit_rows(uses[posts][:, words], rarity).astype(np.float64), LogisticRegression()
    unseen = cross_val_predict(learner, rows, is_off, cv=_FOLDS, method="decision_function")
    if not mannwhitneyu(unseen[is_off], unseen[~is_off], alternative="greater").pvalue < _CHANCE:
        return None
    platt, fitted = LogisticRegression(C=100).fit(unseen[:, None], is_off), learner.fit(rows, is_off)
    intercept = platt.decision_function(fitted.intercept_[None])[0] - np.log(_THRESHOLD / (1 - _THRESHOLD))
    return WordFilter(
        tokens.hashes[words], rarity, (platt.coef_ @ fitted.coef_)[0].astype(np.float32), float(intercept)
    )
