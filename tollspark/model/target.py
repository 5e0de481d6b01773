"""A target's finished model, and how it scores text."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.model.batch import NO_KNOWN_WORDS, Batch
from tollspark.model.decisions import softmax
from tollspark.model.ensemble import Joint
from tollspark.model.linear import Linear, fold
from tollspark.model.pooled import Pooled
from tollspark.model.shares import ShareEstimator
from tollspark.model.transfer import TransferParams
from tollspark.text.features import INTERCEPT


class Prediction(NamedTuple):
    ranks: np.ndarray
    probabilities: np.ndarray
    status: np.ndarray
    given: np.ndarray
    """Whether the user labelled the post."""

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.ranks)), self.ranks]

    @property
    def score(self) -> np.ndarray:
        """The expected class, from -1 to 1."""
        steps = np.linspace(-1, 1, self.probabilities.shape[1])
        return np.clip(sum(step * column for step, column in zip(steps, self.probabilities.T, strict=True)), -1, 1)


@stored(
    "targetmodel",
    "pooled_id pooled_weight own taught label_offsets probability_offsets most_probable estimator policy "
    "given_keys given_ranks adapted_on warnings diagnostics feature_version method_version joint",
)
@dataclass(frozen=True)
class TargetModel:
    """Class-balanced log-odds are `pooled_weight` times the pooled classifier's, plus `own`, plus `taught`.

    The pooled classifier is most of a model's size, so it is stored once and named by `pooled_id`.
    """

    pooled_id: str
    pooled_weight: float
    own: Linear
    self_trained: Linear
    label_offsets: np.ndarray
    probability_offsets: np.ndarray
    most_probable: bool
    estimator: ShareEstimator
    params: TransferParams
    user_keys: np.ndarray
    user_ranks: np.ndarray
    adapted_on: sparse.csr_matrix | None
    """The hashed words of some posts that it was adapted on, to tell later whether the collection has drifted."""
    warnings: list[str]
    diagnostics: dict[str, Any]
    feature_version: int = 1
    """The feature space that its weights are in."""
    method_version: int = 1
    """The way of learning that built it."""
    joint: Joint | None = None
    """What an encoder or outside models add. The methods below are the word model alone, as they taught it."""

    def log_odds(self, pooled: Pooled, batch: Batch, posts: np.ndarray) -> np.ndarray:
        status, pooled_log_odds = batch.against(pooled)
        keys = batch.keys[posts]
        own = self.own.apply(batch.reading, posts, keys) + self.self_trained.apply(batch.reading, posts, keys)
        log_odds = self.pooled_weight * pooled_log_odds[posts].astype(np.float64) + own
        blank = status[posts] == NO_KNOWN_WORDS
        if blank.any():
            log_odds[blank] = self.weights_at(pooled, np.array([INTERCEPT]))[0]
        return log_odds

    def predict(self, pooled: Pooled, batch: Batch, posts: np.ndarray | None = None) -> Prediction:
        posts = np.arange(len(batch.keys)) if posts is None else posts
        return self.prediction(self.log_odds(pooled, batch, posts), batch.keys[posts], batch.against(pooled)[0][posts])

    def prediction(self, log_odds: np.ndarray, keys: np.ndarray, status: np.ndarray) -> Prediction:
        probabilities = softmax(log_odds + self.probability_offsets)
        ranks = probabilities.argmax(axis=1) if self.most_probable else self.params.label(log_odds, self.label_offsets)
        given = np.isin(keys, self.user_keys)
        ranks[given] = self.user_ranks[np.searchsorted(self.user_keys, keys[given])]
        probabilities[given] = np.eye(log_odds.shape[1])[ranks[given]]
        return Prediction(ranks, probabilities, status, given)

    def in_one_matrix(self, pooled: Pooled) -> "tuple[TargetModel, Pooled]":
        """The same model, which then scores in a third of the time but takes some 20 MB."""
        shared, shape = fold([(self.pooled_weight, pooled.linear), (1, self.own)]), self.self_trained.weights.shape[1:]
        each_fold = Linear(shared.columns, np.broadcast_to(shared.weights[:, None], (len(shared.columns), *shape)))
        nothing = Linear.zero(shape[-1])
        return replace(self, own=nothing, self_trained=fold([(1, each_fold), (1, self.self_trained)])), replace(
            pooled, linear=nothing
        )

    def weights_at(self, pooled: Pooled, columns: np.ndarray, key: int | None = None) -> np.ndarray:
        """The folded weights (len(columns), K) that score a post with this key; without one, the folds' mean."""
        folds = self.self_trained.weights_at(columns)
        self_trained = folds.mean(axis=1) if key is None else folds[:, key % folds.shape[1]]
        return self.pooled_weight * pooled.linear.weights_at(columns) + self.own.weights_at(columns) + self_trained
