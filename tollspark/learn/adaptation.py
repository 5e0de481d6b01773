"""Adapting an ensemble to one target: TOLL weighs the members, then MSIDA learns the target's own words."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from tollspark.learn.algorithms.msida import MSIDA
from tollspark.learn.algorithms.pivots import words_of
from tollspark.learn.algorithms.toll import TOLL
from tollspark.learn.collection import Collection
from tollspark.learn.settings import Method, MsidaSettings, TollSettings
from tollspark.learn.views.word_classifier import scaled_columns
from tollspark.model.decisions import centred, class_shares, decide, expected_rank
from tollspark.model.linear import Linear
from tollspark.model.pooled import Pooled
from tollspark.model.transfer import TransferParams
from tollspark.text.columns import ColumnIndex, column_counts
from tollspark.text.features import FIRST_GRAM, N_FEATURES, vectorize
from tollspark.text.lexicon import valences

MIN_POSTS = 20
POOLED_WEIGHT = 0.4
# Similarities of useful and useless sources differ by a factor of two at most, so they need sharpening.
_SIMILARITY_POWER = 4
_SEARCH_TERM_SHARE, _SEARCH_TERM_RATIO = 0.35, 5
# A member that correlates less than this with the anchor loses weight in proportion, and all of it at zero.
_FULL_AGREEMENT = 0.4


@dataclass(frozen=True)
class Outputs:
    """Log-odds (u, K) on the target's sample, in the three parts that validation mixes."""

    pooled: np.ndarray
    ensemble: np.ndarray
    self_trained: np.ndarray

    def mixed(self, members: float, self_training: float) -> np.ndarray:
        return (1 - members) * self.pooled + members * self.ensemble + self_training * self.self_trained

    def calibrated(self, params: TransferParams) -> np.ndarray:
        """The mix (u, K) that `params` asks for, at its temperature."""
        return params.temperature * self.mixed(params.members, params.self_training)


@dataclass(frozen=True)
class Adaptation:
    outputs: Outputs
    weights: np.ndarray
    """Of the pooled classifier, then of each other member. They sum to one."""
    self_trained: Linear
    search_columns: np.ndarray
    diagnostics: dict[str, Any] = field(default_factory=dict)


def adapt(
    target: Collection,
    pooled: Pooled,
    members: Sequence[Linear],
    similarities: Sequence[float],
    method: Method,
    known: np.ndarray | None = None,
) -> Adaptation:
    """`known` (u,) holds the ranks of labels that the user gave, and NaN elsewhere."""
    n_classes = len(pooled.class_mix)
    nothing = Linear.zero(1, n_classes)
    if not method.transfer.adapt or len(target) < MIN_POSTS:
        alone = centred(pooled.linear.log_odds(target.rows))
        return Adaptation(Outputs(alone, alone, 0 * alone), np.eye(len(members) + 1)[0], nothing, nothing.columns)

    searched = search_columns(target.rows, pooled) if method.members.neutralise_search_terms else nothing.columns
    rows = target.rows.copy()
    rows.data[np.isin(rows.indices, searched, kind="table")] = 0
    log_odds = centred(np.array([model.log_odds(rows) for model in (pooled.linear, *members)]))

    start = starting_weights(similarities, method.members.pooled)
    anchor = log_odds[0] if method.members.pooled else log_odds[1:].mean(axis=0)
    weights, agreement = weigh_by_agreement(start, anchor, log_odds)
    diagnostics: dict[str, Any] = {"start": start.tolist(), "agreement": agreement.tolist()}
    vote = None
    if method.toll.enabled:
        found, vote = run_toll(rows, log_odds, weights, agreement, method.toll, known)
        weights = (1 - method.toll.influence) * weights + method.toll.influence * found
        diagnostics["toll"] = found.tolist()

    self_trained, self_trained_log_odds = nothing, 0 * log_odds[0]
    if method.msida.enabled:
        msida, self_trained = _run_msida(rows, target.keys, log_odds, weights, method.msida, vote, known)
        weights = msida.member_weights_ / msida.member_weights_.sum()
        self_trained_log_odds = self_trained.log_odds(target.rows)[
            np.arange(len(target)), target.keys % method.msida.folds
        ]
        diagnostics |= {"rounds": msida.history_, "stop_reason": msida.stop_reason_}
    outputs = Outputs(log_odds[0], np.tensordot(weights, log_odds, axes=1), self_trained_log_odds)
    return Adaptation(outputs, weights, self_trained, searched, diagnostics)


@functools.cache
def _lexicon_columns() -> np.ndarray:
    return vectorize([" ".join(word for word, valence in valences().items() if abs(valence) >= 1.5)]).indices


def search_columns(rows: sparse.csr_matrix, pooled: Pooled) -> np.ndarray:
    """Columns that name the target's topic. What the sources learned of them belongs to some other story."""
    columns, counts = column_counts(rows, int(_SEARCH_TERM_SHARE * rows.shape[0]))
    in_sources = Linear(pooled.common_columns, pooled.common_shares).weights_at(columns)
    topical = (counts / rows.shape[0] > _SEARCH_TERM_RATIO * in_sources) & (columns >= FIRST_GRAM)
    # In a crisis half the posts may say "terrible", and that is no search term.
    return columns[topical & ~np.isin(columns, _lexicon_columns())]


def starting_weights(similarities: Sequence[float], anchored: bool) -> np.ndarray:
    if not len(similarities):
        return np.ones(1)
    if not anchored:
        return np.append(0, np.full(len(similarities), 1 / len(similarities)))
    sharpened = np.maximum(similarities, 1e-3) ** _SIMILARITY_POWER
    return np.append(POOLED_WEIGHT, (1 - POOLED_WEIGHT) * sharpened / sharpened.sum())


def weigh_by_agreement(start: np.ndarray, anchor: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' weights, and their agreement with the anchor."""
    agreement = agreement_with(anchor, log_odds)
    weights = start * np.clip(agreement / _FULL_AGREEMENT, 1e-9, 1)
    return weights / weights.sum(), agreement


def agreement_with(anchor: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """The correlation of each member's ranking (members, u, K) with the anchor's (u, K)."""
    scores = centred(expected_rank(np.concatenate([[anchor], log_odds])))
    lengths = np.linalg.norm(scores, axis=1)
    return scores[1:] @ scores[0] / np.maximum(lengths[1:] * lengths[0], 1e-12)


def run_toll(
    rows: sparse.csr_matrix,
    log_odds: np.ndarray,
    weights: np.ndarray,
    agreement: np.ndarray,
    settings: TollSettings,
    known: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """A weight per member, and a vote per post."""
    # An inverted member has the margin of its original, so only those that agree with the anchor may compete.
    competing = np.flatnonzero((weights > 0) & (agreement >= _FULL_AGREEMENT / 2))
    if len(competing) == 0:
        return weights, None
    n_classes, scores = log_odds.shape[2], expected_rank(log_odds[competing])
    shares = None
    if settings.class_sizes == "estimated":
        shares = class_shares(decide(np.tensordot(weights, log_odds, axes=1)), n_classes)
    posts = np.arange(rows.shape[0]) if known is None else np.argsort(np.isnan(known), kind="stable")
    posts = posts[: settings.max_posts]
    words = words_of(rows[posts])
    columns, scales = scaled_columns(words)
    if len(columns) == 0:
        return weights, None
    features = normalize(ColumnIndex.of(columns, N_FEATURES).select(words, scales))
    toll = TOLL(n_classes, shares, settings.band, settings.cost)
    toll.fit(features, scores[:, posts], None if known is None else known[posts])
    vote = toll.predict(scores)
    vote[posts] = toll.labels_
    return np.bincount(competing, toll.member_weights_, len(weights)), vote


def _run_msida(
    rows: sparse.csr_matrix,
    keys: np.ndarray,
    log_odds: np.ndarray,
    weights: np.ndarray,
    settings: MsidaSettings,
    vote: np.ndarray | None,
    known: np.ndarray | None,
) -> tuple[MSIDA, Linear]:
    """Also the target classifiers, scaled to be added to members whose weights sum to one."""
    columns, scales = scaled_columns(rows)
    msida = MSIDA(
        settings.first_threshold,
        settings.later_threshold,
        settings.per_class,
        settings.residual,
        settings.folds,
        settings.max_rounds,
    )
    own = ColumnIndex.of(columns, N_FEATURES).select(rows, scales)
    msida.fit(own, log_odds, weights, vote, known, keys % settings.folds)
    share = np.float32(msida.target_weight_ / msida.member_weights_.sum())
    return msida, Linear(columns, share * msida.coef_ * scales[:, None, None])
