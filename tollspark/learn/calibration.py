"""Setting a model's probabilities and shares for its target, with the user's labels where there are some."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tollspark.learn.algorithms.logistic import fit_logistic
from tollspark.learn.collection import Collection
from tollspark.learn.quantification import offsets_for, powered_by_labels
from tollspark.learn.sample import UserLabels
from tollspark.learn.views.word_classifier import scaled_rows
from tollspark.model.batch import OK
from tollspark.model.decisions import class_shares, softmax
from tollspark.model.linear import Linear, fold
from tollspark.model.pooled import Pooled
from tollspark.model.shares import ShareEstimator
from tollspark.model.target import TargetModel
from tollspark.text.features import INTERCEPT

_LABEL_PENALTY, MIN_RANDOM_LABELS = 0.5, 10
# With fewer random labels the shares are too rough to cut at, and labels get worse.
_PINNING_LABELS = 100


def learn_from_labels(
    model: TargetModel,
    target: Collection,
    log_odds: np.ndarray,
    known: np.ndarray,
    user_labels: UserLabels,
    shares: np.ndarray,
) -> tuple[TargetModel, np.ndarray, np.ndarray]:
    """Correct the model where the labels disagree with it, and the shares by the labels drawn at random.

    `log_odds` is (u, K) and `known` (u,). Also gives the new shares (K,) and their error (K,).
    """
    n_classes, labelled = len(shares), np.flatnonzero(~np.isnan(known))
    drawn = np.flatnonzero(np.isin(target.keys, user_labels.posts.keys[user_labels.random]))
    posterior, error = log_odds + offsets_for(log_odds, shares), model.estimator.error

    # Posts chosen for their text, as the informative ones are, do not bias a fit of label given text.
    design = scaled_rows(target.rows)
    rows = design.rows
    truth = np.eye(n_classes)[known[labelled].astype(int)]
    correction = fit_logistic(rows[labelled], truth, _LABEL_PENALTY, posterior[labelled])
    corrected = log_odds + rows @ correction
    if user_labels.shares is not None:
        shares, error = user_labels.shares, 0 * error
    elif len(drawn) >= MIN_RANDOM_LABELS:
        shares, error = powered_by_labels(shares, error, softmax(posterior), drawn, known[drawn].astype(int))
    else:
        shares = softmax(posterior + rows @ correction).mean(axis=0)

    # Dividing the posterior by the shares gives class-balanced log-odds again. On short scales, which are judged by
    # F1, some of the mix is left in: now that it is known, that keeps rare classes from being over-predicted.
    divided = (0.75 if n_classes <= 3 else 1) * np.log(shares + 0.01)
    balance = Linear(np.array([INTERCEPT], np.int32), (offsets_for(corrected, shares) - divided)[None])
    own = fold([(1, model.own), (1, design.linear(correction)), (1, balance)])
    order = np.argsort(user_labels.posts.keys)
    model = replace(model, own=own, user_keys=user_labels.posts.keys[order], user_ranks=user_labels.posts.labels[order])
    # Longer scales are judged by balanced error, which a cut at the shares would raise.
    pinned = user_labels.shares is not None or (len(drawn) >= _PINNING_LABELS and n_classes <= 3)
    return replace(model, pinned_shares=shares if pinned else None), shares, error


def cut_at(shares: np.ndarray, label: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Class offsets (K,) with which `label` gives ranks (u,) in these `shares` (K,), as TOLL's constraint asks."""
    offsets, best = np.zeros(len(shares)), (np.inf, np.zeros(len(shares)))
    for step in range(200):
        counted = class_shares(label(offsets), len(shares))
        best = min(best, (np.abs(counted - shares).sum(), offsets), key=lambda found: found[0])
        offsets = offsets + np.log((shares + 0.01) / (counted + 0.01)) / (1 + step / 20)
    return best[1]


def calibrated(
    model: TargetModel, pooled: Pooled, log_odds: np.ndarray, keys: np.ndarray, shares: np.ndarray, error: np.ndarray
) -> TargetModel:
    """The model with offsets and an estimator that give `shares` (K,), from its sample's log-odds (u, K) and keys."""
    offsets = offsets_for(log_odds, shares)
    if model.pinned_shares is None:
        lean = model.params.lean(shares, pooled.class_mix)
    else:
        lean = cut_at(model.pinned_shares, lambda offsets: model.params.label(log_odds, offsets))
    model = replace(model, probability_offsets=offsets, label_offsets=lean)
    prediction = model.decide(log_odds, keys, np.full(len(keys), OK))
    return replace(model, estimator=ShareEstimator.around(shares, prediction.ranks, prediction.probabilities, error))
