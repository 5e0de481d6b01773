"""The views of a post, as they are stored and as they score: its words, an encoder, and outside models."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tollspark.core.errors import InputError
from tollspark.core.stored import form_of, stored
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.batch import NO_KNOWN_WORDS, Batch, Spec
from tollspark.model.decisions import centred
from tollspark.model.linear import Linear, Pooled, fold
from tollspark.text.features import INTERCEPT

SCORERS = ("words", "given", "encoder", "outside", "llm")
WORDS, GIVEN, ENCODER, OUTSIDE, LLM = range(5)
ANSWERED = ("given", "llm")
"""The scorers whose label for a post is a teacher's, and not the model's own."""


class View(ABC):
    """One way to read a post. A view that is saved in a model is a dataclass, `stored` under its registered name."""

    scored_by: ClassVar[int] = OUTSIDE
    """What `scores/` says of a post on which it speaks, as a place in SCORERS."""

    @abstractmethod
    def log_odds(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Class-balanced log-odds (len(rows), K) for these rows of the batch. A row of NaN abstains."""

    def log_odds_alone(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """The same, for posts in a language that the word model cannot read."""
        return self.log_odds(batch, rows)

    @property
    def vote(self) -> float:
        """Its weight in a mean with the word model, which has 1."""
        return 1.0

    @property
    def base_weight(self) -> float | None:
        """For a view that was fitted on top of those before it, and so does not vote: what those still count for."""
        return None

    @property
    def specs(self) -> list[Spec]:
        """The pretrained models that it runs."""
        return []

    def with_files(self, read: Callable[[str], bytes]) -> "View":
        """The same view, which calls `read` with the id of any file that it needs beside the model."""
        return self

    def is_costly(self, keys: np.ndarray) -> np.ndarray:
        """Which of these text keys (n,) it would have to run a pretrained model for. The budget limits those."""
        return np.zeros(len(keys), bool)


def places_of(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Each key's place in the sorted `among`, or -1."""
    if len(among) == 0:
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(among, keys), len(among) - 1)
    return np.where(among[places] == keys, places, -1)


def values_at(keys: np.ndarray, among: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each key, the item or row of `values` that stands with it in the sorted `among`, or NaN."""
    places, found = places_of(keys, among), np.full((len(keys), *values.shape[1:]), np.nan)
    found[places >= 0] = values[places[places >= 0]]
    return found


def view_class(name: str) -> type[View]:
    """The class of a view that a model stores under this name."""
    kinds = [View]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if dataclasses.is_dataclass(kind) and form_of(kind).name == name:
            return kind
    raise InputError(f"This model has a view, {name!r}, that this tollspark does not know. Upgrade tollspark.")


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


def apply_head(head: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Intercepts and slopes (1 + d, K) applied to vectors (n, d). BLAS would round differently for each n."""
    return head[0] + np.einsum("nd,dk->nk", vectors.astype(np.float64), head[1:])


def unseen(keys: np.ndarray, tuned_on: np.ndarray | None) -> np.ndarray:
    """Which of these text keys (n,) are not among the sorted `tuned_on`. A frozen encoder's are None."""
    return np.ones(len(keys), bool) if tuned_on is None else places_of(keys, tuned_on) < 0


@stored("encoder", "spec head word_weight keys outputs tuned_on")
@dataclass(frozen=True)
class EncoderView(View):
    """`head` (1 + d, 2 K) gives K log-odds to add to `word_weight` times the word model's, then K that stand alone."""

    spec: EncoderSpec
    head: np.ndarray
    word_weight: float
    keys: np.ndarray
    outputs: np.ndarray
    """The head's outputs (n, 2 K) for the sample, whose sorted text keys are `keys`, so that none is read twice."""
    tuned_on: np.ndarray | None = None
    """The sorted text keys of the posts that the encoder was tuned on. It knows their labels, and so abstains."""

    scored_by = ENCODER

    def log_odds(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """What it adds (len(rows), K) to the word model's log-odds."""
        return np.hsplit(self._outputs(batch, rows), 2)[0]

    def log_odds_alone(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """The log-odds (len(rows), K) of its classifier on all sources."""
        return np.hsplit(self._outputs(batch, rows), 2)[1]

    @property
    def base_weight(self) -> float:
        """The word model was one of its members, with this weight."""
        return self.word_weight

    @property
    def specs(self) -> list[Spec]:
        """The encoder."""
        return [self.spec]

    def with_files(self, read: Callable[[str], bytes]) -> "EncoderView":
        """The same view, whose encoder finds its tuned weights through `read`."""
        return replace(self, spec=self.spec.with_files(read))

    def is_costly(self, keys: np.ndarray) -> np.ndarray:
        """The posts outside the sample."""
        return places_of(keys, self.keys) < 0

    def _outputs(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        outputs = values_at(batch.keys[rows], self.keys, self.outputs)
        if (new := np.isnan(outputs[:, 0]) & unseen(batch.keys[rows], self.tuned_on)).any():
            outputs[new] = apply_head(self.head, batch.read(self.spec, rows[new]))
        return outputs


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


@stored("ensemble", "views distilled languages doubt_threshold")
@dataclass(frozen=True)
class Ensemble:
    """The `views` beyond words, in the order in which they were fitted."""

    views: list[View]
    distilled: Linear
    """What the word model learned from these views. It is taken out again where they speak themselves."""
    languages: list[str]
    """Those that only the views can read."""
    doubt_threshold: float = -1.0
    """A costly view reads a post when the word model's confidence is at most this."""

    def combine(self, words: np.ndarray, outputs: Sequence[np.ndarray], foreign: np.ndarray) -> np.ndarray:
        """Log-odds (n, K), from the word model's before distillation and from each view's, all of that shape.

        The word model has no say on the `foreign` posts (n,).
        """
        total, votes = centred(words), np.ones(len(words))
        for view, own in zip(self.views, outputs, strict=True):
            speaks = ~np.isnan(own[:, 0])
            if view.base_weight is None:
                total[speaks] += view.vote * own[speaks]
                votes[speaks] += view.vote
            else:
                total[speaks] = np.where(foreign[speaks], 0, view.base_weight)[:, None] * total[speaks] + own[speaks]
        return total / votes[:, None]
