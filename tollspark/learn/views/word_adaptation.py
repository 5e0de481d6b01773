"""Adapting the word classifiers to one target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tollspark.learn.adaptation import MIN_POSTS, Adaptation, adapt_members, starting_weights
from tollspark.learn.collection import Collection
from tollspark.learn.settings import Method
from tollspark.learn.views.word_classifier import scaled_rows
from tollspark.model.decisions import centred
from tollspark.model.linear import Linear
from tollspark.model.pooled import Pooled

_POOLED_WEIGHT = 0.6


@dataclass(frozen=True)
class WordAdaptation:
    """An adaptation, and its target classifiers over the whole feature space."""

    found: Adaptation
    self_trained: Linear


def adapt_words(
    target: Collection,
    pooled: Pooled,
    members: Sequence[Linear],
    similarities: Sequence[float],
    method: Method,
    known: np.ndarray | None = None,
) -> WordAdaptation:
    """Adapt with the pooled classifier as the first member. `known` (u,) holds the user's label ranks, or NaN."""
    nothing = Linear.zero(1, len(pooled.class_mix))
    if not method.transfer.adapt or len(target) < MIN_POSTS:
        alone = np.array([centred(pooled.linear.log_odds(target.rows))] * (len(members) + 1))
        return WordAdaptation(Adaptation.none(alone, np.eye(len(alone))[0]), nothing)

    rows = target.rows
    log_odds = centred(np.array([model.log_odds(rows) for model in (pooled.linear, *members)]))
    anchored, own = method.members.pooled, scaled_rows(rows)
    start = starting_weights([_POOLED_WEIGHT * anchored], similarities if anchored else [1] * len(members))
    found = adapt_members(log_odds, start, rows, own.rows, target.keys, method, known)
    return WordAdaptation(found, nothing if found.self_trained is None else own.linear(found.self_trained))
