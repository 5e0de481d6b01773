"""Setting a model's probabilities and shares for its target, with the user's labels where there are some."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tollspark.learn.logistic import fit_logistic
from tollspark.learn.msida import cross_fit
from tollspark.model.decisions import class_shares, softmax
from tollspark.model.linear import Linear, Pooled, fold
from tollspark.model.predictor import Hindsight, TargetModel
from tollspark.model.shares import (
    MIN_RANDOM_ANSWERS,
    Anchor,
    ShareEstimator,
    nearest_shares,
    offsets_for,
    powered_by_answers,
)
from tollspark.text.features import INTERCEPT
from tollspark.training.adaptation import MIN_POSTS
from tollspark.training.answers import PENALTY, lesson_rows
from tollspark.training.sample import Answers, Collection

_FOLDS, _LLM_RELIABILITY = 4, 0.7
# With fewer random labels the shares are too rough to cut at, and labels get worse.
_PINNING_LABELS = 100
_F1_ROUNDS, _ENCODER_LEAN = 6, 4


def calibrated_on(posts: np.ndarray, known: np.ndarray | None, is_stated: bool) -> np.ndarray:
    """Those of the sampled `posts` that a model's shares are set on.

    That is all of them, since those that a teacher has left are the easy ones, and unlike later nights' posts. But
    stated shares must come out exactly, so they are set on the posts without a `known` label, if there are enough.
    """
    left = posts[np.isnan(known[posts])] if is_stated and known is not None else posts
    return left if len(left) >= MIN_POSTS else posts


def learn_from_labels(
    model: TargetModel,
    target: Collection,
    log_odds: np.ndarray,
    known: np.ndarray,
    user_labels: Answers,
    free: Anchor,
    n_sampled: int,
) -> tuple[TargetModel, Anchor]:
    """Correct the model where the labels disagree with it, and the shares and trust by the labels drawn at random.

    `log_odds` is (u, K) and `known` (u,). The first `n_sampled` posts are the sample, and the rest are labelled ones.
    """
    n_classes, labelled, trust = len(free.shares), np.flatnonzero(~np.isnan(known)), model.trust
    drawn = np.flatnonzero(np.isin(target.keys, user_labels.posts.keys[np.asarray(user_labels.random)]))
    sampled, truth = (
        calibrated_on(np.arange(n_sampled), known, user_labels.shares is not None),
        known[drawn].astype(int),
    )
    posterior = log_odds + offsets_for(log_odds[sampled], free.shares)

    # Posts chosen for their text, as the informative ones are, do not bias a fit of label given text.
    design = lesson_rows(target.rows)
    wanted = np.eye(n_classes)[known[labelled].astype(int)]
    correction = fit_logistic(design.rows[labelled], wanted, PENALTY, posterior[labelled])
    change, by_fold = design.rows @ correction, np.zeros((len(correction), _FOLDS, n_classes), np.float32)
    unseen = cross_fit(design.rows[labelled], wanted, posterior[labelled], labelled % _FOLDS, PENALTY, by_fold)
    order = np.argsort(target.keys[labelled])
    hindsight = Hindsight(target.keys[labelled][order], (change[labelled] - unseen)[order])
    change[labelled] = unseen
    if user_labels.shares is not None:
        answered = np.bincount(np.delete(known[:n_sampled], sampled).astype(int), minlength=n_classes)
        anchor = Anchor(nearest_shares((n_sampled * user_labels.shares - answered) / len(sampled)), 0 * free.error)
    elif len(drawn) >= MIN_RANDOM_ANSWERS:
        probabilities = softmax(posterior)
        anchor = powered_by_answers(free, probabilities[sampled], probabilities[drawn], truth, user_labels.bias or 0)
        anchor = anchor._replace(shift=user_labels.shift)
    else:  # Such labels may all be complaints, so the balance below takes out what they did to the intercept.
        anchor = free._replace(bias=user_labels.bias or 0)

    # Dividing the posterior by the shares gives class-balanced log-odds again. On short scales, which are judged by
    # F1, some of the mix is left in: now that it is known, that keeps rare classes from being over-predicted.
    divided = (0.75 if n_classes <= 3 else 1) * np.log(anchor.shares + 0.01)
    balance = Linear(
        np.array([INTERCEPT], np.int32), (offsets_for((log_odds + change)[sampled], anchor.shares) - divided)[None]
    )
    if model.answers:  # Its answers count as sure, and it agrees with people about three times in four.
        trust = replace(trust, reliability=min(trust.reliability, _LLM_RELIABILITY))
    if (by_people := np.isin(target.keys[drawn], model.user_keys)).sum() >= MIN_RANDOM_ANSWERS:
        # The correction has seen these posts, so they judge the model without it.
        uncorrected = log_odds[drawn[by_people]] + offsets_for(log_odds[sampled], anchor.shares)
        ranks = (
            uncorrected.argmax(axis=1)
            if model.most_probable
            else model.params.label(uncorrected - divided, 0 * divided)
        )
        confidence = softmax(uncorrected)[np.arange(len(ranks)), ranks].mean() + model.params.accuracy_offset
        trust = trust.with_labels(ranks == truth[by_people], confidence, n_classes)
    # Longer scales are judged by balanced error, which a cut at the shares would raise.
    pinned = (
        anchor.shares if user_labels.shares is not None or (len(drawn) >= _PINNING_LABELS and n_classes <= 3) else None
    )
    if model.answers and user_labels.shares is None and n_classes <= 3:
        # No answer was chosen for its class, so all of them tell the mix, and not only the random ones.
        pinned = softmax(posterior + change)[sampled].mean(axis=0)
    return replace(
        model,
        own=fold([(1, model.own), (1, design.linear(correction)), (1, balance)]),
        hindsight=hindsight,
        pinned_shares=pinned,
        trust=trust,
    ), anchor


def cut_at(shares: np.ndarray, label: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Class offsets (K,) with which `label` gives ranks (u,) in these `shares` (K,), as TOLL's constraint asks."""
    offsets, best = np.zeros(len(shares)), (np.inf, np.zeros(len(shares)))
    for step in range(200):
        counted = class_shares(label(offsets), len(shares))
        best = min(best, (np.abs(counted - shares).sum(), offsets), key=lambda found: found[0])
        offsets = offsets + np.log((shares + 0.01) / (counted + 0.01)) / (1 + step / 20)
    return best[1]


def best_f1_labels(probabilities: np.ndarray) -> np.ndarray:
    """The ranks (u,) with the highest expected macro-F1, if these probabilities (u, K) are right and u is large.

    Each post goes to the class whose F1 it would raise the most, given the other posts' labels.
    """
    n_classes, ranks = probabilities.shape[1], probabilities.argmax(axis=1)
    for _ in range(_F1_ROUNDS):
        sizes = np.bincount(ranks, minlength=n_classes) + probabilities.sum(axis=0) + 1e-9
        hits = np.bincount(ranks, probabilities[np.arange(len(ranks)), ranks], n_classes)
        ranks = ((probabilities - hits / sizes) / sizes).argmax(axis=1)
    return ranks


def calibrated(
    model: TargetModel, pooled: Pooled, log_odds: np.ndarray, anchor: Anchor, with_encoder: bool = False
) -> TargetModel:
    """The model with offsets and an estimator that give the anchor's shares, from the log-odds (u, K) of its posts.

    An encoder's probabilities are good enough for the labels to follow the target's class mix much further.
    """
    offsets, sizes = offsets_for(log_odds, anchor.shares), model.pinned_shares
    # Longer scales are judged by balanced error, which a cut for F1 would raise.
    if sizes is None and with_encoder and model.params.class_mix and len(offsets) <= 3:
        sizes = class_shares(best_f1_labels(softmax(log_odds + offsets)), len(offsets))
    if sizes is None:
        lean = (_ENCODER_LEAN if with_encoder else 1) * model.params.lean(anchor.shares, pooled.class_mix)
    else:
        lean = cut_at(sizes, lambda offsets: model.params.label(log_odds, offsets))
    model = replace(model, probability_offsets=offsets, label_offsets=lean)
    counted = class_shares(model.label(log_odds), len(offsets))
    return replace(
        model, estimator=ShareEstimator(anchor.shares, counted, anchor.error, len(log_odds), anchor.bias, anchor.shift)
    )
