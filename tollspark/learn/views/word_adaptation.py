"""Adapting the word classifiers to one target."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tollspark.learn.adaptation import MIN_POSTS, Adaptation, adapt_members, starting_weights
from tollspark.learn.collection import Collection
from tollspark.learn.settings import Method
from tollspark.learn.views.word_classifier import scaled_rows
from tollspark.model.decisions import centred
from tollspark.model.linear import Linear
from tollspark.model.pooled import Pooled
from tollspark.text.columns import column_counts
from tollspark.text.features import FIRST_GRAM, vectorize
from tollspark.text.lexicon import valences

_POOLED_WEIGHT = 0.4
_SEARCH_TERM_SHARE, _SEARCH_TERM_RATIO = 0.35, 5


@dataclass(frozen=True)
class WordAdaptation:
    """An adaptation, its target classifiers over the whole feature space, and the columns that it ignored."""

    found: Adaptation
    self_trained: Linear
    search_columns: np.ndarray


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
        return WordAdaptation(Adaptation.none(alone, np.eye(len(alone))[0]), nothing, nothing.columns)

    searched = search_columns(target.rows, pooled) if method.members.neutralise_search_terms else nothing.columns
    rows = target.rows.copy()
    rows.data[np.isin(rows.indices, searched, kind="table")] = 0
    log_odds = centred(np.array([model.log_odds(rows) for model in (pooled.linear, *members)]))
    anchored, own = method.members.pooled, scaled_rows(rows)
    start = starting_weights([_POOLED_WEIGHT * anchored], similarities if anchored else [1] * len(members))
    found = adapt_members(log_odds, start, rows, own.rows, target.keys, method, known)
    return WordAdaptation(found, nothing if found.self_trained is None else own.linear(found.self_trained), searched)


@functools.cache
def _lexicon_columns() -> np.ndarray:
    return vectorize([" ".join(word for word, valence in valences().items() if abs(valence) >= 1.5)]).indices


def search_columns(rows: sparse.csr_matrix, pooled: Pooled) -> np.ndarray:
    """Columns that name the topic of a target's rows. What the sources learned of them belongs to some other story."""
    columns, counts = column_counts(rows, int(_SEARCH_TERM_SHARE * rows.shape[0]))
    in_sources = Linear(pooled.common_columns, pooled.common_shares).weights_at(columns)
    topical = (counts / rows.shape[0] > _SEARCH_TERM_RATIO * in_sources) & (columns >= FIRST_GRAM)
    # In a crisis half the posts may say "terrible", and that is no search term.
    return columns[topical & ~np.isin(columns, _lexicon_columns())]
