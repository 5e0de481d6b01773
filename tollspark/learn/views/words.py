"""From members and a policy to one folded, calibrated model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tollspark.learn.adaptation import MIN_POSTS, Adaptation, adapt
from tollspark.learn.algorithms.logistic import fit_logistic
from tollspark.learn.collection import Collection
from tollspark.learn.profiles import Selection, similarity_words
from tollspark.learn.quantification import estimate_shares, offsets_for, powered_by_labels
from tollspark.learn.sample import Sample, UserLabels
from tollspark.learn.settings import METHOD_VERSION, Method
from tollspark.learn.views.word_classifier import scaled_columns
from tollspark.learn.views.word_members import Member
from tollspark.model.batch import OK, Batch
from tollspark.model.decisions import softmax
from tollspark.model.linear import Linear, fold
from tollspark.model.pooled import Pooled
from tollspark.model.shares import ShareEstimator
from tollspark.model.target import TargetModel
from tollspark.model.transfer import TransferParams
from tollspark.text.columns import ColumnIndex
from tollspark.text.features import INTERCEPT, N_FEATURES, term_names

_LOW_SIMILARITY, _MIN_KNOWN_WORDS = 0.15, 0.5
_LABEL_PENALTY, MIN_RANDOM_LABELS = 0.5, 10
_SHOWN_PIVOTS = 20


def fit_target_model(
    sample: Sample,
    pooled: Pooled,
    pooled_id: str,
    members: Sequence[Member],
    selection: Selection,
    params: TransferParams,
    method: Method,
    user_labels: UserLabels | None = None,
) -> TargetModel:
    usable, known = _usable_posts(sample, pooled, user_labels)
    params = params.near(selection.closeness)
    target = usable.collection()
    linears = [member.linear for member in members]
    adaptation = adapt(target, pooled, linears, selection.member_similarities, method, known)
    model = replace(pooled_model(pooled, pooled_id, params, method), **_folded(adaptation, pooled, linears, params))

    batch = Batch(usable.texts)
    if len(usable):
        log_odds = model.log_odds(pooled, batch, np.arange(len(usable)))
        shares, error = estimate_shares(log_odds, selection.expected_mix), model.estimator.error
        if user_labels is not None and known is not None:
            model, shares, error = _learn_from_labels(model, target, log_odds, known, user_labels, shares)
        if len(usable) >= MIN_POSTS:
            log_odds = model.log_odds(pooled, batch, np.arange(len(usable)))
            model = calibrated(model, pooled, log_odds, batch.keys, shares, error)

    names = iter(term_names(usable.head(4000).texts, _shown_pivots(members)))
    pivots = [[name for _ in member.pivots[:_SHOWN_PIVOTS] if (name := next(names))] for member in members]
    known_words = Batch(sample.texts).known_word_share(pooled)
    diagnostics = adaptation.diagnostics | {
        "weights": _mixed_weights(adaptation, params).tolist(),
        "pivots": pivots,
        "search_terms": [name for name in term_names(usable.head(500).texts, adaptation.search_columns) if name],
        "known_word_share": known_words,
        "selection": selection.describe(),
    }
    warnings = {
        "no_similar_source": len(usable) >= MIN_POSTS and max(selection.similarities.values()) < _LOW_SIMILARITY,
        "mostly_unknown_words": known_words < _MIN_KNOWN_WORDS,
        "not_validated": params.n_held_out == 0,
        "adaptation_did_not_help": method.transfer.adapt and params.members == params.self_training == 0,
        "member_disagrees": min(adaptation.diagnostics.get("agreement", [1])) < 0.1,
    }
    codes = [code for code, applies in warnings.items() if applies]
    return replace(model, adapted_on=similarity_words(sample), warnings=codes, diagnostics=diagnostics)


def pooled_model(pooled: Pooled, pooled_id: str, params: TransferParams, method: Method) -> TargetModel:
    """The pooled classifier alone, for posts that nothing was adapted to."""
    n_classes, mix, nothing = len(pooled.class_mix), pooled.class_mix, np.zeros(0, np.int64)
    # With no sample to linearise round, the estimator assumes a classifier that sees half of any change.
    estimator = ShareEstimator(mix, mix, mix, 2 * np.eye(n_classes), np.full(n_classes, params.share_error))
    return TargetModel(
        pooled_id=pooled_id,
        pooled_weight=params.temperature,
        own=Linear.zero(n_classes),
        self_trained=Linear.zero(1, n_classes),
        label_offsets=np.zeros(n_classes),
        probability_offsets=np.log(mix),
        most_probable=method.labels.decision == "most_probable",
        estimator=estimator,
        params=params,
        user_keys=nothing,
        user_ranks=nothing,
        adapted_on=None,
        warnings=[],
        diagnostics={},
        feature_version=pooled.feature_version,
        method_version=METHOD_VERSION,
    )


def _usable_posts(sample: Sample, pooled: Pooled, user_labels: UserLabels | None) -> tuple[Sample, np.ndarray | None]:
    """The sample without flagged posts and with every labelled post, and each post's given rank or NaN."""
    status, _ = Batch(sample.texts, pa.array(sample.languages, pa.string())).against(pooled)
    usable = sample.take(status == OK)
    if user_labels is None:
        return usable, None
    missing = user_labels.posts.take(~np.isin(user_labels.posts.keys, usable.keys))
    usable = Sample.of(pa.concat_arrays([usable.texts, missing.texts]))
    ranks = dict(zip(user_labels.posts.keys.tolist(), user_labels.posts.labels.tolist(), strict=True))
    return usable, np.array([ranks.get(key, np.nan) for key in usable.keys.tolist()])


def _mixed_weights(adaptation: Adaptation, params: TransferParams) -> np.ndarray:
    weights = params.members * adaptation.weights
    weights[0] += 1 - params.members
    return weights


def _folded(adaptation: Adaptation, pooled: Pooled, members: Sequence[Linear], params: TransferParams) -> dict:
    """The model's weights, which give `adaptation.outputs.calibrated(policy)` on the sample."""
    weights, n_classes = params.temperature * _mixed_weights(adaptation, params), len(pooled.class_mix)
    parts = [(weight, member) for weight, member in zip(weights[1:], members, strict=True) if weight]
    own, searched = fold([(1, Linear.zero(n_classes)), *parts]), adaptation.search_columns
    neutraliser = Linear(searched, own.weights_at(searched) + weights[0] * pooled.linear.weights_at(searched))
    factor = params.temperature * params.self_training
    return {
        "pooled_weight": float(weights[0]),
        "own": fold([(1, own), (-1, neutraliser)]),
        "self_trained": fold([(factor, adaptation.self_trained)]) if factor else Linear.zero(1, n_classes),
    }


def _learn_from_labels(
    model: TargetModel,
    target: Collection,
    log_odds: np.ndarray,
    known: np.ndarray,
    user_labels: UserLabels,
    shares: np.ndarray,
) -> tuple[TargetModel, np.ndarray, np.ndarray]:
    """Correct the model where the labels disagree with it, and the shares by the labels drawn at random."""
    n_classes, labelled = len(shares), np.flatnonzero(~np.isnan(known))
    drawn = np.flatnonzero(np.isin(target.keys, user_labels.posts.keys[user_labels.random]))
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
    order = np.argsort(user_labels.posts.keys)
    model = replace(model, own=own, user_keys=user_labels.posts.keys[order], user_ranks=user_labels.posts.labels[order])
    return model, shares, error


def calibrated(
    model: TargetModel, pooled: Pooled, log_odds: np.ndarray, keys: np.ndarray, shares: np.ndarray, error: np.ndarray
) -> TargetModel:
    """Given the log-odds and text keys of its sample."""
    offsets = offsets_for(log_odds, shares)
    model = replace(model, probability_offsets=offsets, label_offsets=model.params.lean(shares, pooled.class_mix))
    prediction = model.prediction(log_odds, keys, np.full(len(keys), OK))
    return replace(model, estimator=ShareEstimator.around(shares, prediction.ranks, prediction.probabilities, error))


def _shown_pivots(members: Sequence[Member]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int32), *(member.pivots[:_SHOWN_PIVOTS] for member in members)])
