"""Models that were trained elsewhere, and give each post one score on a scale of their own."""

from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.model.batch import Batch, Spec
from tollspark.model.views.base import View, places_of, values_at


@stored("quantilemap", "knots log_odds")
@dataclass(frozen=True)
class QuantileMap:
    """A score is worth the `log_odds` (n, K) at its place among the rising `knots` (n,)."""

    knots: np.ndarray
    log_odds: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Log-odds (len(scores), K), which are NaN where the score is."""
        log_odds = np.stack([np.interp(scores, self.knots, column) for column in self.log_odds.T], axis=1)
        return np.where(np.isnan(scores)[:, None], np.nan, log_odds)


@stored("table", "weight quantiles keys scores")
@dataclass(frozen=True)
class TableView(View):
    """The `scores` (n,) of the posts with these sorted text `keys` (n,)."""

    weight: float
    quantiles: QuantileMap
    keys: np.ndarray
    scores: np.ndarray

    def log_odds(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """What the scores are worth (len(rows), K). It abstains on a post that it has no score for."""
        return self.quantiles(self._scores(batch, rows))

    @property
    def vote(self) -> float:
        """The weight that its agreement with the rest of the model earned."""
        return self.weight

    def _scores(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        return values_at(batch.keys[rows], self.keys, self.scores)


@stored("classifier", "weight quantiles keys scores spec")
@dataclass(frozen=True)
class ClassifierView(TableView):
    """A table of the sample's scores, and the sequence classifier that scores any other post."""

    spec: ClassifierSpec

    @property
    def specs(self) -> list[Spec]:
        """The classifier."""
        return [self.spec]

    def is_costly(self, keys: np.ndarray) -> np.ndarray:
        """The posts outside the sample."""
        return places_of(keys, self.keys) < 0

    def _scores(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        scores = super()._scores(batch, rows)
        if (new := np.isnan(scores)).any():
            scores[new] = batch.read(self.spec, rows[new])[:, 0]
        return scores
