"""A target's finished model, as it is stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.model.decisions import softmax
from tollspark.model.ensemble import Ensemble
from tollspark.model.linear import Linear
from tollspark.model.shares import ShareEstimator
from tollspark.model.transfer import TransferParams
from tollspark.model.trust import UNKNOWN, Trust
from tollspark.model.views.base import GIVEN, WORDS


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


@stored(
    "targetmodel",
    "pooled_id pooled_weight own taught label_offsets probability_offsets most_probable estimator policy given_keys "
    "given_ranks adapted_on warnings diagnostics feature_version method_version ensemble names pinned_shares "
    "trust",
    version=2,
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
    feature_version: int = 1
    """The feature space that its weights are in."""
    method_version: int = 1
    """The way of learning that built it."""
    ensemble: Ensemble | None = None
    names: str = ""
    """The collection's name and search terms, which are masked in every post."""
    pinned_shares: np.ndarray | None = None
    """Class shares (K,) that are known so well that the labels of its sample were cut at them."""
    trust: Trust = UNKNOWN

    def with_files(self, read: Callable[[str], bytes]) -> "TargetModel":
        """The same model, whose views call `read` for the bytes of a file that is stored beside it."""
        if self.ensemble is None:
            return self
        views = [view.with_files(read) for view in self.ensemble.views]
        return replace(self, ensemble=replace(self.ensemble, views=views))

    def decide(
        self, log_odds: np.ndarray, keys: np.ndarray, status: np.ndarray, scored_by: np.ndarray | int = WORDS
    ) -> Prediction:
        """Labels and probabilities, from log-odds (n, K) and text keys (n,). The user's own labels stand."""
        probabilities = softmax(log_odds + self.probability_offsets)
        ranks = probabilities.argmax(axis=1) if self.most_probable else self.params.label(log_odds, self.label_offsets)
        labelled = np.isin(keys, self.user_keys)
        ranks[labelled] = self.user_ranks[np.searchsorted(self.user_keys, keys[labelled])]
        probabilities[labelled] = np.eye(log_odds.shape[1])[ranks[labelled]]
        return Prediction(ranks, probabilities, status, np.where(labelled, GIVEN, scored_by))
