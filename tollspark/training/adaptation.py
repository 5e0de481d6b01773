"""Adapting any view's classifiers to one target: TOLL weighs them, then MSIDA learns the target's own features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from tollspark.core.settings import Method, TollSettings
from tollspark.learn.msida import MSIDA
from tollspark.learn.pivots import words_of
from tollspark.learn.toll import TOLL
from tollspark.model.batch import Batch
from tollspark.model.decisions import centred, class_shares, decide, expected_rank
from tollspark.model.predictor import Predictor, TargetModel
from tollspark.model.trust import TransferParams
from tollspark.model.views import View
from tollspark.training.word_classifier import scaled_rows

MIN_POSTS = 20
# Similarities of useful and useless sources differ by a factor of two at most, so they need sharpening.
_SIMILARITY_POWER = 4
# A member that correlates less than this with the anchor loses weight in proportion, and all of it at zero.
_FULL_AGREEMENT = 0.4


@dataclass(frozen=True)
class Outputs:
    """Log-odds (u, K) on the target's sample, in the three parts that validation mixes."""

    first_member: np.ndarray
    """What validation falls back on: the pooled classifier, or for another view the word model."""
    ensemble: np.ndarray
    self_trained: np.ndarray

    def mixed(self, members: float, self_training: float) -> np.ndarray:
        """Log-odds (u, K) for these two amounts of transfer."""
        return (1 - members) * self.first_member + members * self.ensemble + self_training * self.self_trained

    def calibrated(self, params: TransferParams) -> np.ndarray:
        """The mix (u, K) that `params` asks for, at its temperature."""
        return params.temperature * self.mixed(params.members, params.self_training)


@dataclass(frozen=True)
class Adaptation:
    """The members' `weights` (members,), which sum to one, and the `outputs` that follow from them."""

    outputs: Outputs
    weights: np.ndarray
    self_trained: np.ndarray | None = None
    """MSIDA's target classifiers (d, folds, K), scaled to be added to the weighted members."""
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def none(cls, log_odds: np.ndarray, weights: np.ndarray) -> "Adaptation":
        """Members (members, u, K) that keep these weights."""
        return cls(Outputs(log_odds[0], np.tensordot(weights, log_odds, axes=1), 0 * log_odds[0]), weights)

    def mixed_weights(self, params: TransferParams) -> np.ndarray:
        """The weights (members,) once `params` has moved them back towards the first member."""
        weights = params.members * self.weights
        weights[0] += 1 - params.members
        return weights


def adapt_members(
    log_odds: np.ndarray,
    start: np.ndarray,
    word_rows: sparse.csr_matrix,
    own_rows: sparse.csr_matrix,
    keys: np.ndarray,
    method: Method,
    known: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
) -> Adaptation:
    """Weigh members, given their log-odds (members, u, K) and `start` weights, and self-train on top of them.

    TOLL's margin is in `word_rows` (u, N_FEATURES), and MSIDA learns on `own_rows` (u, d). Text `keys` (u,) pick the
    folds. `known` (u,) holds the ranks of labels and answers, and NaN elsewhere; `sizes` (K,) the random ones' shares.
    """
    agreement = agreement_with(log_odds[0] if start[0] else log_odds[1:].mean(axis=0), log_odds)
    weights = start * np.clip(agreement / _FULL_AGREEMENT, 1e-9, 1)
    weights, vote = weights / weights.sum(), None
    diagnostics: dict[str, Any] = {"start": start.tolist(), "agreement": agreement.tolist()}
    if method.toll.enabled:
        found, vote = run_toll(word_rows, log_odds, weights, agreement, method.toll, known, sizes)
        weights = (1 - method.toll.influence) * weights + method.toll.influence * found
        diagnostics["toll"] = found.tolist()
    if not method.msida.enabled:
        return Adaptation(Adaptation.none(log_odds, weights).outputs, weights, None, diagnostics)

    folds = keys % method.msida.folds
    msida = MSIDA(**method.msida.model_dump(exclude={"enabled", "folds"}), n_folds=method.msida.folds)
    msida.fit(own_rows, log_odds, weights, vote, known, folds)
    weights = msida.member_weights_ / msida.member_weights_.sum()
    by_fold = np.float32(msida.target_weight_ / msida.member_weights_.sum()) * msida.coef_
    own = (own_rows @ by_fold.reshape(len(by_fold), -1)).reshape(len(keys), *by_fold.shape[1:])
    outputs = Outputs(log_odds[0], np.tensordot(weights, log_odds, axes=1), own[np.arange(len(keys)), folds])
    return Adaptation(
        outputs, weights, by_fold, diagnostics | {"rounds": msida.history_, "stop_reason": msida.stop_reason_}
    )


def starting_weights(first: Sequence[float], similarities: Sequence[float]) -> np.ndarray:
    """The `first` members' weights, then the rest shared out by similarity. Without any, the last takes the rest."""
    if not len(similarities):
        return np.array([*first[:-1], 1 - sum(first[:-1])])
    sharpened = np.maximum(similarities, 1e-3) ** _SIMILARITY_POWER
    return np.append(first, (1 - sum(first)) * sharpened / sharpened.sum())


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
    sizes: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """TOLL's weight for each member (members,) and its vote for each post (u,), from their log-odds (members, u, K)."""
    # An inverted member has the margin of its original, so only those that agree with the anchor may compete.
    competing = np.flatnonzero((weights > 0) & (agreement >= _FULL_AGREEMENT / 2))
    if len(competing) == 0:
        return weights, None
    n_classes, scores = log_odds.shape[2], expected_rank(log_odds[competing])
    shares = None
    if settings.class_sizes == "estimated":
        shares = class_shares(decide(np.tensordot(weights, log_odds, axes=1)), n_classes) if sizes is None else sizes
    posts = np.arange(rows.shape[0]) if known is None else np.argsort(np.isnan(known), kind="stable")
    posts = posts[: settings.max_posts]
    words = scaled_rows(words_of(rows[posts]))
    if len(words.columns) == 0:
        return weights, None
    toll = TOLL(n_classes, shares, settings.band, settings.cost)
    toll.fit(normalize(words.rows), scores[:, posts], None if known is None else known[posts])
    vote = toll.predict(scores)
    vote[posts] = toll.labels_
    return np.bincount(competing, toll.member_weights_, len(weights)), vote


@dataclass(frozen=True)
class TargetPosts:
    """The u posts that views are fitted on: the `used` (u,) places of a batch. The others cannot be read."""

    batch: Batch
    used: np.ndarray
    rows: sparse.csr_matrix
    """Their word features (u, N_FEATURES)."""
    foreign: np.ndarray
    """Which (u,) are in a language that the word model cannot read."""
    known: np.ndarray
    """The rank (u,) of its label or answer, or NaN."""

    @property
    def keys(self) -> np.ndarray:
        """Their text keys (u,)."""
        return self.batch.keys[self.used]

    def take(self, which: np.ndarray) -> "TargetPosts":
        """Some of them, by a mask (u,)."""
        return TargetPosts(self.batch, self.used[which], self.rows[which], self.foreign[which], self.known[which])

    def log_odds(self, predictor: Predictor) -> np.ndarray:
        """A predictor's class-balanced log-odds (u, K) for them, as if it had not seen their labels."""
        return predictor.unaided(self.batch, self.used)


@dataclass(frozen=True)
class ViewFit:
    """What fitting adds: a `view`, unless that earned no weight, and rows for `diagnostics/members`."""

    view: View | None
    members: Sequence[dict[str, Any]]
    warnings: Sequence[str] = ()
    model: TargetModel | None = None
    """The base's model, if fitting changed it."""
