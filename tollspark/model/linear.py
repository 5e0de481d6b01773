"""Linear models over one feature space, and the pooled classifier as it is stored. A sum of them is again one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.text.features import N_FEATURES, Reading
from tollspark.text.lexicon import WordTable, valence_table
from tollspark.text.product import ColumnIndex, multiply
from tollspark.text.tokens import WORD, Tokens


@stored("linear", "columns weights")
@dataclass(frozen=True)
class Linear:
    """`columns` (d,) is sorted. `weights` is (d, K), or (d, folds, K) for a cross-fitted model."""

    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def zero(cls, *shape: int) -> "Linear":
        """A model without columns, whose output for a post has this shape."""
        return cls(np.zeros(0, np.int32), np.zeros((0, *shape), np.float32))

    @cached_property
    def index(self) -> ColumnIndex:
        """The look-up from a column to its row of `weights`."""
        return ColumnIndex.of(self.columns, N_FEATURES)

    def apply(self, reading: Reading, posts: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Log-odds (len(posts), K) straight from text. A post's key picks its fold."""
        folds = keys % self.weights.shape[1] if self.weights.ndim == 3 else None
        return multiply(reading, posts, self.index, self.weights, folds)

    def log_odds(self, rows: sparse.csr_matrix) -> np.ndarray:
        """(n, K), or (n, folds, K)."""
        flat = self.weights.reshape(len(self.columns), int(np.prod(self.weights.shape[1:])))
        product = self.index.select(rows) @ flat
        return product.reshape(rows.shape[0], *self.weights.shape[1:])

    def weights_at(self, columns: np.ndarray) -> np.ndarray:
        """The weights of the given columns, zero where the model has none."""
        found = np.zeros((len(columns), *self.weights.shape[1:]), np.float32)
        if len(self.columns):
            places = np.minimum(np.searchsorted(self.columns, columns.astype(np.int32)), len(self.columns) - 1)
            held = self.columns[places] == columns
            found[held] = self.weights[places[held]]
        return found


def fold(terms: Sequence[tuple[float, Linear]]) -> Linear:
    """The one model that equals a weighted sum of models of the same shape."""
    merged = np.sort(np.concatenate([model.columns for _, model in terms]))
    columns = merged[np.diff(merged, prepend=-1) > 0]
    weights = np.zeros((len(columns), *terms[0][1].weights.shape[1:]), np.float32)
    for share, model in terms:
        weights[np.searchsorted(columns, model.columns)] += np.float32(share) * model.weights
    return Linear(columns, weights)


@stored("pooled", "linear class_mix vocabulary languages common_columns common_shares feature_version")
@dataclass(frozen=True)
class Pooled:
    """The classifier on all sources, and what else a target's model needs to know about them."""

    linear: Linear
    class_mix: np.ndarray
    vocabulary: np.ndarray
    """Sorted hashes of the words that the sources use."""
    languages: list[str]
    common_columns: np.ndarray
    common_shares: np.ndarray
    """The share of source posts that hold each of `common_columns`; all other columns are rare."""
    feature_version: int = 1

    def knowing(self, languages: Sequence[str] | None, vocabulary: np.ndarray | None) -> "Pooled":
        """The same classifier, for a target that has learned these languages and words by itself."""
        if vocabulary is None:
            return self
        languages = [*self.languages, *(languages or ())] if self.languages else []
        return replace(self, languages=languages, vocabulary=np.union1d(self.vocabulary, vocabulary))

    def knows(self, tokens: Tokens) -> np.ndarray:
        """For each distinct word, whether the sources or the lexicon have it."""
        return self._words.look_up(tokens) | (valence_table(self.feature_version).look_up(tokens) != 0)

    @cached_property
    def _words(self) -> WordTable:
        return WordTable(self.vocabulary, np.ones(len(self.vocabulary), bool))


def meaningful(tokens: Tokens) -> np.ndarray:
    """For each distinct word, whether it is more than a link, a handle or plain punctuation."""
    return (tokens.kinds == WORD) | (tokens.spellings[tokens.spelling_starts[:-1]] >= 0x2100)
