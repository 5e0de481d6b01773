"""What an encoder and outside models add to a target's word model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.decisions import centred
from tollspark.model.linear import Linear


def places_of(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Each key's place in the sorted `among`, or -1."""
    if len(among) == 0:
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(among, keys), len(among) - 1)
    return np.where(among[places] == keys, places, -1)


@stored("quantilemap", "weight knots log_odds")
@dataclass(frozen=True)
class Opinion:
    """An outside member. It gives a post one score, which is worth the `log_odds` (knots, K) at its `knots`."""

    weight: float
    """Relative to the rest of the model, which has 1."""
    knots: np.ndarray
    log_odds: np.ndarray

    def worth(self, scores: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(scores, self.knots, column) for column in self.log_odds.T], axis=1)


@dataclass(frozen=True)
class TableOpinion:
    opinion: Opinion
    keys: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class ClassifierOpinion:
    opinion: Opinion
    spec: dict[str, Any]


@dataclass(frozen=True)
class Joint:
    """A post's *readings* are what the transformers make of it: the encoder's K log-odds as a member, its K
    log-odds alone, then a score per outside classifier."""

    encoder: dict[str, Any] | None
    head: np.ndarray
    """From the encoder's vectors to its 2 K readings."""
    word_weight: float
    lesson: Linear
    """What the word model learned from the other members. It is taken out again where they speak themselves."""
    languages: list[str]
    classifiers: list[ClassifierOpinion]
    tables: list[TableOpinion]
    keys: np.ndarray
    readings: np.ndarray
    """Of the sample, whose sorted text keys are `keys`, so that no post is read twice."""
    doubt_threshold: float
    """Other posts are read when the taught word model's confidence is at most this."""

    @property
    def reads(self) -> bool:
        return self.encoder is not None or bool(self.classifiers)

    def table_scores(self, keys: np.ndarray) -> np.ndarray:
        """(posts, tables), NaN where a table lacks the post."""
        columns = [np.append(table.scores, np.nan)[places_of(keys, table.keys)] for table in self.tables]
        return np.array(columns).reshape(len(self.tables), len(keys)).T

    def combine(self, words: np.ndarray, readings: np.ndarray, keys: np.ndarray, foreign: np.ndarray) -> np.ndarray:
        """Log-odds from the untaught word model's and from readings, which are NaN for a post that was not read."""
        n_classes, read = words.shape[1], ~np.isnan(readings[:, 0])
        total, weights = centred(words), np.ones(len(words))
        total[read] = self.word_weight * total[read] + readings[read, :n_classes]
        total[foreign] = readings[foreign, n_classes : 2 * n_classes]
        opinions = [one.opinion for one in self.classifiers] + [one.opinion for one in self.tables]
        scores = np.hstack([readings[:, 2 * n_classes :], self.table_scores(keys)])
        for opinion, column in zip(opinions, scores.T, strict=True):
            covered = ~np.isnan(column)
            total[covered] += opinion.weight * opinion.worth(column[covered])
            weights[covered] += opinion.weight
        return total / weights[:, None]


def apply_head(head: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Without BLAS, whose rounding depends on the number of rows."""
    return head[0] + np.einsum("nd,dk->nk", vectors.astype(np.float64), head[1:])
