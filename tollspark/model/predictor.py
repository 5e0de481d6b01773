"""The one predictor behind `scores/`, the Python API, the transformer, `explain` and training itself."""

from typing import NamedTuple

import numpy as np

from tollspark.model.batch import OK, Batch, Spec
from tollspark.model.pooled import Pooled
from tollspark.model.target import Prediction, TargetModel
from tollspark.model.views.base import WORDS, View
from tollspark.model.views.words import WordView


class Combined(NamedTuple):
    """Class-balanced `log_odds` (n, K), and each post's `status` and `scored_by` (n,)."""

    log_odds: np.ndarray
    status: np.ndarray
    scored_by: np.ndarray


class Predictor:
    """A target's model with its pooled classifier. `merged` trades memory and start-up time for faster scoring."""

    def __init__(self, model: TargetModel, pooled: Pooled, merged: bool = False) -> None:
        self.model, self.pooled = model, pooled
        words = WordView(pooled, model.pooled_weight, model.own, model.self_trained)
        self.words = words.in_one_matrix() if merged else words

    @property
    def specs(self) -> list[Spec]:
        """The pretrained models that it may run. A saved model names them, and does not hold them."""
        return [spec for view in self.model.ensemble.views for spec in view.specs] if self.model.ensemble else []

    def masked(self, batch: Batch) -> Batch:
        """The batch with this model's names masked, unless the caller has already masked each post's own."""
        return batch.masking(self.model.names) if self.model.names and batch.names is None else batch

    def predict(
        self, batch: Batch, rows: np.ndarray | None = None, *, words_only: bool = False, use_budget: bool = True
    ) -> Prediction:
        """The prediction for these rows of the batch, or for all.

        With `words_only`, the distilled word model answers alone. Without `use_budget` no pretrained model runs, and
        only what those made of the sample is used.
        """
        rows = np.arange(len(batch.keys)) if rows is None else rows
        log_odds, status, scored_by = self.combine(batch, rows, words_only=words_only, use_budget=use_budget)
        return self.model.decide(log_odds, batch.keys[rows], status, scored_by)

    def combine(self, batch: Batch, rows: np.ndarray, *, words_only: bool = False, use_budget: bool = True) -> Combined:
        """What `predict` decides from: the views' combined log-odds for these rows."""
        batch = self.masked(batch)
        log_odds, status = self.words.log_odds(batch, rows), batch.against(self.words.pooled)[0][rows]
        scored_by = np.full(len(rows), WORDS)
        if words_only or (ensemble := self.model.ensemble) is None:
            return Combined(log_odds, status, scored_by)

        keys, foreign = batch.keys[rows], batch.only_in(ensemble.languages, self.words.pooled)[rows]
        status = np.where(foreign, OK, status)
        doubtful = foreign | (self.model.decide(log_odds, keys, status).confidence <= ensemble.doubt_threshold)
        outputs = []
        for view in ensemble.views:
            asked = (status == OK) & ((doubtful & use_budget) | ~view.is_costly(keys))
            outputs.append(_ask(view, batch, rows, asked, foreign, log_odds.shape[1]))
            scored_by[(scored_by == WORDS) & ~np.isnan(outputs[-1][:, 0])] = view.scored_by
        heard = scored_by != WORDS
        words = log_odds[heard] - ensemble.distilled.apply(
            batch.reading(self.model.feature_version), rows[heard], keys[heard]
        )
        log_odds[heard] = ensemble.combine(words, [own[heard] for own in outputs], foreign[heard])
        return Combined(log_odds, status, scored_by)


def _ask(
    view: View, batch: Batch, rows: np.ndarray, asked: np.ndarray, foreign: np.ndarray, n_classes: int
) -> np.ndarray:
    log_odds = np.full((len(rows), n_classes), np.nan)
    for which, answer in ((asked & ~foreign, view.log_odds), (asked & foreign, view.log_odds_alone)):
        if which.any():
            log_odds[which] = answer(batch, rows[which])
    return log_odds
