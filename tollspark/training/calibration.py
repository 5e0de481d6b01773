"""Setting a model's probabilities and shares for its target, with the user's labels where there are some."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from scipy.stats import multivariate_normal

from tollspark.core.stored import stored
from tollspark.learn.logistic import fit_logistic
from tollspark.model.batch import OK
from tollspark.model.decisions import class_shares, decide, softmax
from tollspark.model.linear import Linear, Pooled, fold
from tollspark.model.predictor import TargetModel
from tollspark.model.shares import Z_90, Quantifier, ShareEstimator, arcsine, nearest_shares
from tollspark.text.features import INTERCEPT
from tollspark.training.sample import Collection, UserLabels
from tollspark.training.word_classifier import scaled_rows

# Left free, EM slides towards a single class; it is pulled this far back to the similar sources' mix at each step.
_EM_PULL = 0.2
# Before their posts are compared: the odds that random labels were drawn from a period in another mood.
_SHIFT_ODDS = 0.25

_LABEL_PENALTY, MIN_RANDOM_LABELS = 0.5, 10
# With fewer random labels the shares are too rough to cut at, and labels get worse.
_PINNING_LABELS = 100
_F1_ROUNDS, _ENCODER_LEAN = 6, 4


@stored("anchor")
@dataclass(frozen=True)
class Anchor:
    """A sample's class `shares` (K,), and the half-width (K,) of their 90% interval on the arcsine scale."""

    shares: np.ndarray
    error: np.ndarray


def estimate_shares(log_odds: np.ndarray, expected: np.ndarray, bias: list[float] | None = None) -> np.ndarray:
    """From calibrated, class-balanced log-odds (n, K), the mix of the most similar sources, and a known bias (K,)."""
    odds, prior = softmax(log_odds), expected
    for _ in range(30):
        mean = _mean_posterior(odds, prior)
        prior = (1 - _EM_PULL) * mean + _EM_PULL * expected
    # Counting and EM err in different ways, and their mean beats both.
    shares = (class_shares(decide(log_odds), len(expected)) + mean) / 2
    # No class loses more than half, since one with no share could never get a probability.
    corrected = np.maximum(shares - (bias or 0), shares / 2)
    return corrected / corrected.sum()


def _mean_posterior(odds: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return prior * ((1 / (odds @ prior)) @ odds) / len(odds)


def offsets_for(log_odds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Per-class offsets that make the mean probability equal `shares`."""
    odds, wanted = softmax(log_odds), np.maximum(shares, 1e-4)
    prior = wanted
    for _ in range(100):
        prior = prior * wanted / np.maximum(_mean_posterior(odds, prior), 1e-12)
        prior = np.maximum(prior / prior.sum(), 1e-6)
    return np.log(prior)


def powered_by_labels(
    free: Anchor, log_odds: np.ndarray, drawn: np.ndarray, labels: np.ndarray, reliability: float
) -> Anchor:
    """The shares of a sample with these `log_odds` (u, K), given the log-odds (n, K) and `labels` (n,) of random posts.

    Those may have been drawn in another period. Then they anchor the level, and the model measures the change. The
    estimate that is `free` of labels joins in by inverse variance.
    """
    offsets = offsets_for(log_odds, free.shares)
    probabilities, predicted = softmax(log_odds + offsets), softmax(drawn + offsets)
    shares, variance = _prediction_powered(probabilities, predicted, labels)
    if (shifted := _chance_of_shift(Quantifier.of(probabilities, reliability), predicted)) > 0.01:
        moved, moved_variance = _moved(log_odds, drawn, labels, free.shares, reliability)
        variance += shifted * (moved_variance - variance + (1 - shifted) * (arcsine(moved) - arcsine(shares)) ** 2)
        shares += shifted * (moved - shares)
    # Where the labels contradict the label-free estimate, its error is evidently larger than was thought.
    free_variance = np.maximum((free.error / Z_90) ** 2, (arcsine(shares) - arcsine(free.shares)) ** 2 - variance)
    weight = free_variance / (free_variance + variance)
    combined = np.maximum(weight * shares + (1 - weight) * free.shares, 0)
    # A change since the labels and the free estimate both come from the model, so their errors do not cancel.
    return Anchor(combined / combined.sum(), Z_90 * np.sqrt((weight + shifted * (1 - weight)) * variance))


def _prediction_powered(probabilities: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """PPI++: the labels' mean, corrected by how their posts' probabilities differ from all; and its variance."""
    truth = np.eye(probabilities.shape[1])[labels]
    covariance = ((truth - truth.mean(axis=0)) * (predicted - predicted.mean(axis=0))).mean(axis=0)
    slope = np.clip(covariance / np.maximum(predicted.var(axis=0), 1e-9), 0, 1)
    left = ((truth - slope * predicted).var(axis=0) + 1 / len(labels)) / (truth.var(axis=0) + 1 / len(labels))
    return truth.mean(axis=0) + slope * (probabilities.mean(axis=0) - predicted.mean(axis=0)), left / (4 * len(labels))


def _chance_of_shift(sample: Quantifier, predicted: np.ndarray) -> float:
    """The probability that posts with these probabilities (n, K) have another class mix than the sample."""
    chance = (sample.covariance + np.cov(predicted.T)) / 2 / len(predicted) + 1e-8 * np.eye(len(sample.mean))
    same, shifted = (
        multivariate_normal.logpdf(predicted.mean(axis=0)[1:], sample.mean[1:], covariance[1:, 1:])
        for covariance in (chance, chance + sample.confusion @ sample.prior @ sample.confusion.T)
    )
    return float(expit(np.log(_SHIFT_ODDS) + shifted - same))


def _moved(
    log_odds: np.ndarray, drawn: np.ndarray, labels: np.ndarray, shares: np.ndarray, reliability: float
) -> tuple[np.ndarray, np.ndarray]:
    """The labels' shares plus the change from their posts to the sample, and its variance on the arcsine scale."""
    labelled = class_shares(labels, len(shares))
    # Probabilities imply the right confusion matrix only if they are calibrated to the true mix of their posts.
    both = np.vstack([log_odds, np.resize(drawn, log_odds.shape)])
    for _ in range(5):
        probabilities = softmax(both + offsets_for(both, (shares + labelled) / 2))
        now, then = (part.mean(axis=0) for part in np.split(probabilities, 2))
        change, spread = Quantifier.of(probabilities, reliability).change(now - then, len(labels))
        shares = nearest_shares(labelled + change)
    return shares, 1 / (4 * len(labels)) + ((arcsine(shares + spread) - arcsine(shares - spread)) / 2) ** 2


def learn_from_labels(
    model: TargetModel,
    target: Collection,
    log_odds: np.ndarray,
    known: np.ndarray,
    user_labels: UserLabels,
    free: Anchor,
    n_sampled: int,
) -> tuple[TargetModel, Anchor]:
    """Correct the model where the labels disagree with it, and the shares and trust by the labels drawn at random.

    `log_odds` is (u, K) and `known` (u,). The first `n_sampled` posts are the sample, and the rest are labelled ones.
    """
    n_classes, labelled, trust = len(free.shares), np.flatnonzero(~np.isnan(known)), model.trust
    drawn = np.flatnonzero(np.isin(target.keys, user_labels.posts.keys[user_labels.random]))
    sampled, truth = slice(n_sampled), known[drawn].astype(int)
    posterior = log_odds + offsets_for(log_odds[sampled], free.shares)

    # Posts chosen for their text, as the informative ones are, do not bias a fit of label given text.
    design = scaled_rows(target.rows)
    wanted = np.eye(n_classes)[known[labelled].astype(int)]
    correction = fit_logistic(design.rows[labelled], wanted, _LABEL_PENALTY, posterior[labelled])
    change = design.rows @ correction
    if user_labels.shares is not None:
        anchor = Anchor(user_labels.shares, 0 * free.error)
    elif len(drawn) >= MIN_RANDOM_LABELS:
        anchor = powered_by_labels(free, log_odds[sampled], log_odds[drawn], truth, trust.reliability)
    else:
        anchor = Anchor(softmax(posterior + change)[sampled].mean(axis=0), free.error)

    # Dividing the posterior by the shares gives class-balanced log-odds again. On short scales, which are judged by
    # F1, some of the mix is left in: now that it is known, that keeps rare classes from being over-predicted.
    divided = (0.75 if n_classes <= 3 else 1) * np.log(anchor.shares + 0.01)
    balance = Linear(
        np.array([INTERCEPT], np.int32), (offsets_for((log_odds + change)[sampled], anchor.shares) - divided)[None]
    )
    if len(drawn) >= MIN_RANDOM_LABELS:
        # The correction has seen these posts, so they judge the model without it.
        uncorrected = log_odds[drawn] + offsets_for(log_odds[sampled], anchor.shares)
        ranks = (
            uncorrected.argmax(axis=1)
            if model.most_probable
            else model.params.label(uncorrected - divided, 0 * divided)
        )
        confidence = softmax(uncorrected)[np.arange(len(ranks)), ranks].mean() + model.params.accuracy_offset
        trust = trust.with_labels(ranks == truth, confidence, n_classes)
    is_anchored = trust.is_anchored or user_labels.shares is not None or len(drawn) >= MIN_RANDOM_LABELS
    # Longer scales are judged by balanced error, which a cut at the shares would raise.
    pinned = user_labels.shares is not None or (len(drawn) >= _PINNING_LABELS and n_classes <= 3)
    order = np.argsort(user_labels.posts.keys)
    return replace(
        model,
        own=fold([(1, model.own), (1, design.linear(correction)), (1, balance)]),
        user_keys=user_labels.posts.keys[order],
        user_ranks=user_labels.posts.labels[order],
        pinned_shares=anchor.shares if pinned else None,
        trust=replace(trust, is_anchored=is_anchored),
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
    model: TargetModel,
    pooled: Pooled,
    log_odds: np.ndarray,
    keys: np.ndarray,
    anchor: Anchor,
    with_encoder: bool = False,
) -> TargetModel:
    """The model with offsets and an estimator that give the anchor's shares, from its sample's log-odds (u, K).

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
    ranks, probabilities, *_ = model.decide(log_odds, keys, np.full(len(keys), OK))
    quantifier = Quantifier.of(softmax(log_odds + offsets), model.trust.reliability)
    return replace(
        model, estimator=ShareEstimator.around(anchor.shares, ranks, probabilities, anchor.error, quantifier)
    )
