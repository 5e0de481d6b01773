"""What every view offers to the predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tollspark.model.batch import Batch, Spec

SCORERS = ("words", "given", "encoder", "outside")
WORDS, GIVEN, ENCODER, OUTSIDE = range(4)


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
