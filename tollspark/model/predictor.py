"""A target's stored model, and the one predictor behind `scores/`, the Python API, `explain` and training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.model.batch import OFF_TOPIC, OK, Batch, Spec
from tollspark.model.decisions import softmax
from tollspark.model.linear import Linear, Pooled
from tollspark.model.own_words import OwnWords
from tollspark.model.relevance import Relevance
from tollspark.model.shares import ShareEstimator
from tollspark.model.trust import TransferParams, Trust
from tollspark.model.views import GIVEN, LLM, WORDS, Ensemble, View, WordView, values_at


class Prediction(NamedTuple):
    """Label `ranks` (n,) and `probabilities` (n, K). `status` and `scored_by` (n,) index STATUSES and SCORERS."""

    ranks: np.ndarray
    probabilities: np.ndarray
    status: np.ndarray
    scored_by: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        """The probability (n,) of each post's label."""
        return self.probabilities[np.arange(len(self.ranks)), self.ranks]

    @property
    def score(self) -> np.ndarray:
        """The expected class (n,), from -1 to 1."""
        steps = np.linspace(-1, 1, self.probabilities.shape[1])
        return np.clip(sum(step * column for step, column in zip(steps, self.probabilities.T, strict=True)), -1, 1)


@stored("standing", "keys ranks")
@dataclass(frozen=True)
class Standing:
    """A language model's answers: the label `ranks` (n,) of the posts with these sorted text `keys` (n,)."""

    keys: np.ndarray
    ranks: np.ndarray


@stored("hindsight", "keys log_odds")
@dataclass(frozen=True)
class Hindsight:
    """What a model's `log_odds` (n, K) owe to having seen the labels of the posts with these sorted `keys` (n,)."""

    keys: np.ndarray
    log_odds: np.ndarray


@stored(
    "targetmodel",
    "pooled_id pooled_weight own taught label_offsets probability_offsets most_probable estimator policy given_keys "
    "given_ranks adapted_on warnings diagnostics trust feature_version method_version ensemble names "
    "pinned_shares answers hindsight languages vocabulary own_words relevance",
    version=3,
)
@dataclass(frozen=True)
class TargetModel:
    """The weights of a `WordView`, any other views, and the calibration. A `Predictor` scores with it.

    The pooled classifier is most of a model's size, so it is stored once and named by `pooled_id`.
    """

    pooled_id: str
    pooled_weight: float
    own: Linear
    self_trained: Linear
    label_offsets: np.ndarray
    probability_offsets: np.ndarray
    """Both are (K,), and are added to class-balanced log-odds."""
    most_probable: bool
    estimator: ShareEstimator
    params: TransferParams
    user_keys: np.ndarray
    user_ranks: np.ndarray
    """The labels that the user gave, to the posts with these sorted text keys."""
    adapted_on: sparse.csr_matrix | None
    """The hashed words of some posts that it was adapted on, to tell later whether the collection has drifted."""
    warnings: list[str]
    diagnostics: dict[str, Any]
    trust: Trust
    feature_version: int = 1
    """The feature space that its weights are in."""
    method_version: int = 1
    """The way of learning that built it."""
    ensemble: Ensemble | None = None
    names: str = ""
    """The collection's name and search terms, which are masked in every post."""
    pinned_shares: np.ndarray | None = None
    """Class shares (K,) that are known so well that the labels of its sample were cut at them."""
    answers: Standing | None = None
    hindsight: Hindsight | None = None
    """Views that are fitted on top of it take that out, or the labels would seem to have nothing more to teach."""
    languages: list[str] | None = None
    vocabulary: np.ndarray | None = None
    """The languages that it learned from labels and answers alone, and the sorted hashes of their words."""
    own_words: OwnWords | None = None
    relevance: Relevance | None = None

    def known(self, keys: np.ndarray) -> np.ndarray:
        """The rank (n,) that people or else a language model gave to each of these text keys, or NaN."""
        given = values_at(keys, self.user_keys, self.user_ranks)
        answers = values_at(keys, self.answers.keys, self.answers.ranks) if self.answers else given
        return np.where(np.isnan(given), answers, given)

    def with_files(self, read: Callable[[str], bytes]) -> "TargetModel":
        """The same model, whose views call `read` for the bytes of a file that is stored beside it."""
        if self.ensemble is None:
            return self
        views = [view.with_files(read) for view in self.ensemble.views]
        return replace(self, ensemble=replace(self.ensemble, views=views))

    def label(self, log_odds: np.ndarray) -> np.ndarray:
        """The model's own ranks (n,), from log-odds (n, K)."""
        if self.most_probable:
            return (log_odds + self.probability_offsets).argmax(axis=1)
        return self.params.label(log_odds, self.label_offsets)

    def decide(
        self, log_odds: np.ndarray, keys: np.ndarray, status: np.ndarray, scored_by: np.ndarray | int = WORDS
    ) -> Prediction:
        """Labels and probabilities, from log-odds (n, K) and text keys (n,). Labels and answers stand."""
        ranks, probabilities = self.label(log_odds), softmax(log_odds + self.probability_offsets)
        answered = ~np.isnan(known := self.known(keys))
        ranks[answered] = known[answered]
        probabilities[answered] = np.eye(log_odds.shape[1])[ranks[answered]]
        scored_by = np.where(np.isin(keys, self.user_keys), GIVEN, np.where(answered, LLM, scored_by))
        return Prediction(ranks, probabilities, np.where(scored_by == LLM, OK, status), scored_by)


class Combined(NamedTuple):
    """Class-balanced `log_odds` (n, K), and each post's `status` and `scored_by` (n,)."""

    log_odds: np.ndarray
    status: np.ndarray
    scored_by: np.ndarray


class Predictor:
    """A target's model with its pooled classifier. `merged` trades memory and start-up time for faster scoring."""

    def __init__(self, model: TargetModel, pooled: Pooled, merged: bool = False) -> None:
        self.model, self.pooled = model, pooled.knowing(model.languages, model.vocabulary)
        words = WordView(self.pooled, model.pooled_weight, model.own, model.self_trained)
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
        keys, off = batch.keys[rows], np.zeros(len(rows), bool)
        if self.model.relevance:
            off = self.model.relevance.off_topic(batch, rows, ~np.isnan(self.model.known(keys)))
        log_odds, status, scored_by = self.combine(batch, rows, words_only=words_only, use_budget=use_budget & ~off)
        found = self.model.decide(log_odds, keys, status, scored_by)
        return found._replace(status=np.where(off, OFF_TOPIC, found.status))

    def unaided(self, batch: Batch, rows: np.ndarray, *, use_budget: bool = True) -> np.ndarray:
        """The combined log-odds (len(rows), K), as if the word model had not seen these posts' labels."""
        log_odds, seen = self.combine(batch, rows, use_budget=use_budget).log_odds, self.model.hindsight
        return log_odds - np.nan_to_num(values_at(batch.keys[rows], seen.keys, seen.log_odds)) if seen else log_odds

    def residuals(self, batch: Batch) -> np.ndarray:
        """Each post's answer less the model's own label, as indicators (n, K); NaN for a post without an answer."""
        known, log_odds = (
            self.model.known(batch.keys),
            self.unaided(batch, np.arange(len(batch.keys)), use_budget=False),
        )
        classes = np.arange(log_odds.shape[1])
        return np.where(np.isnan(known)[:, None], np.nan, known[:, None] == classes) - (
            self.model.label(log_odds)[:, None] == classes
        )

    def combine(
        self,
        batch: Batch,
        rows: np.ndarray,
        *,
        words_only: bool = False,
        use_budget: bool | np.ndarray = True,
        all_doubtful: bool = False,
    ) -> Combined:
        """What `predict` decides from: the views' combined log-odds for these rows.

        `use_budget` may be a mask (len(rows),). With `all_doubtful`, pretrained models read every post that it marks.
        """
        batch, allowed = self.masked(batch), np.broadcast_to(use_budget, len(rows))
        places, rewritten = self.model.own_words.rewritten(batch, rows) if self.model.own_words else (rows[:0], None)
        if rewritten is None:
            return self._by_views(batch, rows, words_only, allowed, all_doubtful)
        others = allowed & ~np.isin(np.arange(len(rows)), places)
        found = self._by_views(batch, rows, words_only, others, all_doubtful)
        again = self._by_views(rewritten, np.arange(len(places)), words_only, allowed[places], all_doubtful)
        for whole, part in zip(found, again, strict=True):
            whole[places] = part
        return found

    def _by_views(
        self, batch: Batch, rows: np.ndarray, words_only: bool, use_budget: np.ndarray, all_doubtful: bool
    ) -> Combined:
        log_odds, status = self.words.log_odds(batch, rows), batch.against(self.words.pooled)[0][rows]
        scored_by = np.full(len(rows), WORDS)
        if words_only or (ensemble := self.model.ensemble) is None:
            return Combined(log_odds, status, scored_by)

        keys, foreign = batch.keys[rows], batch.only_in(ensemble.languages, self.words.pooled)[rows]
        status = np.where(foreign, OK, status)
        doubtful = (
            foreign | all_doubtful | (self.model.decide(log_odds, keys, status).confidence <= ensemble.doubt_threshold)
        )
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
