"""The word model: one linear function of a post's words, which scores every post that no other view does."""

from dataclasses import dataclass, replace

import numpy as np

from tollspark.model.batch import NO_KNOWN_WORDS, Batch
from tollspark.model.linear import Linear, fold
from tollspark.model.pooled import Pooled
from tollspark.model.views.base import WORDS, View
from tollspark.text.features import INTERCEPT


@dataclass(frozen=True)
class WordView(View):
    """`pooled_weight` times the pooled classifier, plus `own` (d, K), plus one fold of `self_trained` (d, folds, K)."""

    pooled: Pooled
    pooled_weight: float
    own: Linear
    self_trained: Linear

    scored_by = WORDS

    def log_odds(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Log-odds (len(rows), K). It never abstains: a post with no known word gets the intercept."""
        status, pooled_log_odds = batch.against(self.pooled)
        keys, reading = batch.keys[rows], batch.reading(self.pooled.feature_version)
        own = self.own.apply(reading, rows, keys) + self.self_trained.apply(reading, rows, keys)
        log_odds = self.pooled_weight * pooled_log_odds[rows].astype(np.float64) + own
        blank = status[rows] == NO_KNOWN_WORDS
        if blank.any():
            log_odds[blank] = self.weights_at(np.array([INTERCEPT]))[0]
        return log_odds

    def weights_at(self, columns: np.ndarray, key: int | None = None) -> np.ndarray:
        """The summed weights (len(columns), K) that score a post with this text key; without one, the folds' mean."""
        folds = self.self_trained.weights_at(columns)
        self_trained = folds.mean(axis=1) if key is None else folds[:, key % folds.shape[1]]
        return self.pooled_weight * self.pooled.linear.weights_at(columns) + self.own.weights_at(columns) + self_trained

    def in_one_matrix(self) -> "WordView":
        """The same view, which then scores in a third of the time but takes some 20 MB."""
        shared = fold([(self.pooled_weight, self.pooled.linear), (1, self.own)])
        shape = len(shared.columns), *self.self_trained.weights.shape[1:]
        each_fold, nothing = (
            Linear(shared.columns, np.broadcast_to(shared.weights[:, None], shape)),
            Linear.zero(shape[-1]),
        )
        return WordView(
            replace(self.pooled, linear=nothing), 0, nothing, fold([(1, each_fold), (1, self.self_trained)])
        )
