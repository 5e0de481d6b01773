"""From members and a policy to one folded, calibrated model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tollspark.learn.adaptation import MIN_POSTS, Adaptation, adapt
from tollspark.learn.classifier import scaled_columns
from tollspark.learn.collection import Collection
from tollspark.learn.linear import Linear, fold
from tollspark.learn.logistic import fit_logistic, softmax
from tollspark.learn.members import Member
from tollspark.learn.model import OK, Batch, TargetModel
from tollspark.learn.planning import Selection, similarity_words
from tollspark.learn.policy import Policy
from tollspark.learn.pooled import Pooled
from tollspark.learn.sample import Sample
from tollspark.learn.settings import METHOD_VERSION, Method
from tollspark.learn.shares import ShareEstimator, estimate_shares, offsets_for, powered_by_labels
from tollspark.stored import stored
from tollspark.text.columns import ColumnIndex
from tollspark.text.features import INTERCEPT, N_FEATURES, term_names

_LOW_SIMILARITY, _MIN_KNOWN_WORDS = 0.15, 0.5
_LABEL_PENALTY, MIN_RANDOM_LABELS = 0.5, 10
_SHOWN_PIVOTS = 20


@stored("labels", "posts random")
@dataclass(frozen=True)
class GivenLabels:
    """Target posts that the user labelled. `random` marks those that were drawn at random."""

    posts: Sample
    random: np.ndarray


def finish(
    sample: Sample,
    pooled: Pooled,
    pooled_id: str,
    members: Sequence[Member],
    selection: Selection,
    policy: Policy,
    method: Method,
    given: GivenLabels | None = None,
) -> TargetModel:
    usable, known = _usable_posts(sample, pooled, given)
    policy = policy.near(selection.closeness)
    target = usable.collection()
    linears = [member.linear for member in members]
    adaptation = adapt(target, pooled, linears, selection.member_similarities, method, known)
    model = replace(pooled_model(pooled, pooled_id, policy, method), **_folded(adaptation, pooled, linears, policy))

    batch = Batch(usable.texts)
    if len(usable):
        log_odds = model.log_odds(pooled, batch, np.arange(len(usable)))
        shares, error = estimate_shares(log_odds, selection.expected_mix), model.estimator.error
        if given is not None and known is not None:
            model, shares, error = _learn_from_labels(model, target, log_odds, known, given, shares)
        if len(usable) >= MIN_POSTS:
            log_odds = model.log_odds(pooled, batch, np.arange(len(usable)))
            model = calibrated(model, pooled, log_odds, batch.keys, shares, error)

    names = iter(term_names(usable.head(4000).texts, _shown_pivots(members)))
    pivots = [[name for _ in member.pivots[:_SHOWN_PIVOTS] if (name := next(names))] for member in members]
    known_words = Batch(sample.texts).known_word_share(pooled)
    diagnostics = adaptation.diagnostics | {
        "weights": _mixed_weights(adaptation, policy).tolist(),
        "pivots": pivots,
        "search_terms": [name for name in term_names(usable.head(500).texts, adaptation.search_columns) if name],
        "known_word_share": known_words,
        "selection": selection.describe(),
    }
    warnings = {
        "no_similar_source": len(usable) >= MIN_POSTS and max(selection.similarities.values()) < _LOW_SIMILARITY,
        "mostly_unknown_words": known_words < _MIN_KNOWN_WORDS,
        "not_validated": policy.n_held_out == 0,
        "adaptation_did_not_help": method.transfer.adapt and policy.members == policy.self_training == 0,
        "member_disagrees": min(adaptation.diagnostics.get("agreement", [1])) < 0.1,
    }
    codes = [code for code, applies in warnings.items() if applies]
    return replace(model, adapted_on=similarity_words(sample), warnings=codes, diagnostics=diagnostics)


def pooled_model(pooled: Pooled, pooled_id: str, policy: Policy, method: Method) -> TargetModel:
    """The pooled classifier alone, for posts that nothing was adapted to."""
    n_classes, mix, nothing = len(pooled.class_mix), pooled.class_mix, np.zeros(0, np.int64)
    # With no sample to linearise round, the estimator assumes a classifier that sees half of any change.
    estimator = ShareEstimator(mix, mix, mix, 2 * np.eye(n_classes), np.full(n_classes, policy.share_error))
    return TargetModel(
        pooled_id=pooled_id,
        pooled_weight=policy.temperature,
        own=Linear.zero(n_classes),
        taught=Linear.zero(1, n_classes),
        label_offsets=np.zeros(n_classes),
        probability_offsets=np.log(mix),
        most_probable=method.labels.decision == "most_probable",
        estimator=estimator,
        policy=policy,
        given_keys=nothing,
        given_ranks=nothing,
        adapted_on=None,
        warnings=[],
        diagnostics={},
        feature_version=pooled.feature_version,
        method_version=METHOD_VERSION,
    )


def _usable_posts(sample: Sample, pooled: Pooled, given: GivenLabels | None) -> tuple[Sample, np.ndarray | None]:
    """The sample without flagged posts and with every labelled post, and each post's given rank or NaN."""
    status, _ = Batch(sample.texts, pa.array(sample.languages, pa.string())).against(pooled)
    usable = sample.take(status == OK)
    if given is None:
        return usable, None
    missing = given.posts.take(~np.isin(given.posts.keys, usable.keys))
    usable = Sample.of(pa.concat_arrays([usable.texts, missing.texts]))
    ranks = dict(zip(given.posts.keys.tolist(), given.posts.labels.tolist(), strict=True))
    return usable, np.array([ranks.get(key, np.nan) for key in usable.keys.tolist()])


def _mixed_weights(adaptation: Adaptation, policy: Policy) -> np.ndarray:
    weights = policy.members * adaptation.weights
    weights[0] += 1 - policy.members
    return weights


def _folded(adaptation: Adaptation, pooled: Pooled, members: Sequence[Linear], policy: Policy) -> dict:
    """The model's weights, which give `policy.log_odds(adaptation.outputs)` on the sample."""
    weights, n_classes = policy.temperature * _mixed_weights(adaptation, policy), len(pooled.class_mix)
    parts = [(weight, member) for weight, member in zip(weights[1:], members, strict=True) if weight]
    own, searched = fold([(1, Linear.zero(n_classes)), *parts]), adaptation.search_columns
    neutraliser = Linear(searched, own.weights_at(searched) + weights[0] * pooled.linear.weights_at(searched))
    factor = policy.temperature * policy.self_training
    return {
        "pooled_weight": float(weights[0]),
        "own": fold([(1, own), (-1, neutraliser)]),
        "taught": fold([(factor, adaptation.taught)]) if factor else Linear.zero(1, n_classes),
    }


def _learn_from_labels(
    model: TargetModel,
    target: Collection,
    log_odds: np.ndarray,
    known: np.ndarray,
    given: GivenLabels,
    shares: np.ndarray,
) -> tuple[TargetModel, np.ndarray, np.ndarray]:
    """Correct the model where the labels disagree with it, and the shares by the labels drawn at random."""
    n_classes, labelled = len(shares), np.flatnonzero(~np.isnan(known))
    drawn = np.flatnonzero(np.isin(target.keys, given.posts.keys[given.random]))
    posterior, error = log_odds + offsets_for(log_odds, shares), model.estimator.error

    # Posts chosen for their text, as the informative ones are, do not bias a fit of label given text.
    columns, scales = scaled_columns(target.rows)
    rows = ColumnIndex.of(columns, N_FEATURES).select(target.rows, scales)
    truth = np.eye(n_classes)[known[labelled].astype(int)]
    correction = fit_logistic(rows[labelled], truth, _LABEL_PENALTY, posterior[labelled])
    corrected = log_odds + rows @ correction
    if len(drawn) >= MIN_RANDOM_LABELS:
        shares, error = powered_by_labels(shares, error, softmax(posterior), drawn, known[drawn].astype(int))
    else:
        shares = softmax(posterior + rows @ correction).mean(axis=0)

    # Dividing the posterior by the shares gives class-balanced log-odds again. On short scales, which are judged by
    # F1, some of the mix is left in: now that it is known, that keeps rare classes from being over-predicted.
    divided = (0.75 if n_classes <= 3 else 1) * np.log(shares + 0.01)
    balance = Linear(np.array([INTERCEPT], np.int32), (offsets_for(corrected, shares) - divided)[None])
    own = fold([(1, model.own), (1, Linear(columns, correction * scales[:, None])), (1, balance)])
    order = np.argsort(given.posts.keys)
    model = replace(model, own=own, given_keys=given.posts.keys[order], given_ranks=given.posts.labels[order])
    return model, shares, error


def calibrated(
    model: TargetModel, pooled: Pooled, log_odds: np.ndarray, keys: np.ndarray, shares: np.ndarray, error: np.ndarray
) -> TargetModel:
    """Given the log-odds and text keys of its sample."""
    offsets = offsets_for(log_odds, shares)
    model = replace(model, probability_offsets=offsets, label_offsets=model.policy.lean(shares, pooled.class_mix))
    prediction = model.prediction(log_odds, keys, np.full(len(keys), OK))
    return replace(model, estimator=ShareEstimator.around(shares, prediction.ranks, prediction.probabilities, error))


def _shown_pivots(members: Sequence[Member]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int32), *(member.pivots[:_SHOWN_PIVOTS] for member in members)])
