"""Adapting in the encoder's space: its classifiers and the word model are the members of TOLL and MSIDA."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from tollspark.learn.adaptation import MIN_POSTS, Outputs, run_toll, weigh_by_agreement
from tollspark.learn.algorithms.msida import MSIDA
from tollspark.learn.profiles import Selection
from tollspark.learn.settings import Method
from tollspark.learn.views.dense_classifier import DensePooled, Embedded, train_dense_member
from tollspark.model.decisions import centred

_WORDS, _POOLED = 0.35, 0.25
_SIMILARITY_POWER = 4
_TARGET_AXES = 128


@dataclass(frozen=True)
class DenseSources:
    pooled: DensePooled
    groups: list[list[Embedded]]
    selection: Selection


@dataclass(frozen=True)
class DenseAdaptation:
    outputs: Outputs
    """`pooled` is the word model here, so that validation falls back on it where the encoder does not help."""
    weights: np.ndarray
    """Of the word model, the encoder's pooled classifier, then its classifier for each group of sources."""
    ensemble: np.ndarray
    self_trained: np.ndarray
    """The dense parts of `outputs`, as weights in the pooled classifier's space; `taught` is the folds' mean."""
    diagnostics: dict[str, Any] = field(default_factory=dict)


def starting_weights(similarities: Sequence[float]) -> np.ndarray:
    if not len(similarities):
        return np.array([_WORDS, 1 - _WORDS])
    sharpened = np.maximum(similarities, 1e-3) ** _SIMILARITY_POWER
    return np.array([_WORDS, _POOLED, *((1 - _WORDS - _POOLED) * sharpened / sharpened.sum())])


def adapt_dense(
    target: Embedded,
    word_rows: sparse.csr_matrix,
    words: np.ndarray,
    sources: DenseSources,
    method: Method,
    known: np.ndarray | None = None,
) -> DenseAdaptation:
    """`words` (u, K) holds the word model's log-odds, and `known` (u,) given label ranks or NaN."""
    pooled, adapts = sources.pooled, method.transfer.adapt and len(words) >= MIN_POSTS
    members = [train_dense_member(group, pooled) for group in sources.groups] if adapts else []
    heads, rows = np.array([pooled.weights, *members]), pooled.space.rows(target.vectors)
    log_odds = centred(np.array([words, *(rows @ heads)]))
    weights = start = starting_weights(sources.selection.member_similarities if adapts else [])
    diagnostics: dict[str, Any] = {"start": start.tolist()}
    self_trained, self_trained_log_odds, vote = 0 * heads[0], 0 * log_odds[0], None

    if adapts:
        weights, agreement = weigh_by_agreement(start, log_odds[0], log_odds)
        diagnostics["agreement"] = agreement.tolist()
    if adapts and method.toll.enabled:
        found, vote = run_toll(word_rows, log_odds, weights, agreement, method.toll, known)
        weights = (1 - method.toll.influence) * weights + method.toll.influence * found
        diagnostics["toll"] = found.tolist()
    if adapts and method.msida.enabled:
        settings, own, folds = method.msida, rows[:, :_TARGET_AXES], target.keys % method.msida.folds
        msida = MSIDA(**settings.model_dump(exclude={"enabled", "folds"}), n_folds=settings.folds)
        msida.fit(sparse.csr_matrix(own), log_odds, weights, vote, known, folds)
        weights = msida.member_weights_ / msida.member_weights_.sum()
        by_fold = msida.coef_ * msida.target_weight_ / msida.member_weights_.sum()
        self_trained[: own.shape[1]] = by_fold.mean(axis=1)
        self_trained_log_odds = np.tensordot(own, by_fold, axes=1)[np.arange(len(own)), folds]
    outputs = Outputs(log_odds[0], np.tensordot(weights, log_odds, axes=1), self_trained_log_odds)
    return DenseAdaptation(outputs, weights, np.tensordot(weights[1:], heads, axes=1), self_trained, diagnostics)
