"""How a view beyond words is fitted to one target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from tollspark.learn.settings import Method
from tollspark.model.batch import Batch
from tollspark.model.predictor import Predictor
from tollspark.model.target import TargetModel
from tollspark.model.views.base import View


@dataclass(frozen=True)
class TargetPosts:
    """The u posts that views are fitted on: the `used` (u,) places of a batch. The others cannot be read."""

    batch: Batch
    used: np.ndarray
    rows: sparse.csr_matrix
    """Their word features (u, N_FEATURES)."""
    foreign: np.ndarray
    """Which (u,) are in a language that the word model cannot read."""
    known: np.ndarray
    """The rank (u,) of the user's label, or NaN."""

    @property
    def keys(self) -> np.ndarray:
        """Their text keys (u,)."""
        return self.batch.keys[self.used]

    def take(self, which: np.ndarray) -> "TargetPosts":
        """Some of them, by a mask (u,)."""
        return TargetPosts(self.batch, self.used[which], self.rows[which], self.foreign[which], self.known[which])

    def log_odds(self, predictor: Predictor) -> np.ndarray:
        """A predictor's class-balanced log-odds (u, K) for them."""
        return predictor.combine(self.batch, self.used).log_odds


@dataclass(frozen=True)
class ViewFit:
    """What a trainer adds: a `view`, unless that earned no weight, and rows for `diagnostics/members`."""

    view: View | None
    members: Sequence[dict[str, Any]]
    warnings: Sequence[str] = ()
    model: TargetModel | None = None
    """The base's model, if the trainer changed it."""


class ViewTrainer(Protocol):
    """Holds what one view learned from the sources, or was given."""

    def fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        """Fit the view to a target. `base` is the model so far, without the views that vote."""
