"""The views that join a target's word model, and how their log-odds are combined."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.decisions import centred
from tollspark.model.linear import Linear
from tollspark.model.views.base import View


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
