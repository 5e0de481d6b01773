"""Linear models over one feature space. Any weighted sum of them is again one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.text.columns import ColumnIndex
from tollspark.text.features import N_FEATURES, Reading
from tollspark.text.product import multiply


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
