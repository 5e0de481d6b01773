"""How far a model's confidence holds on its target, given how far that lies from the sources."""

from dataclasses import dataclass, replace

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.shares import Z_90

# At these similarities of the nearest source, from an unrelated one to a sibling:
_SIMILARITY = (0.15, 0.4, 0.8)
# the part of a model's apparent skill that is lost,
_LOST_SKILL = (0.35, 0.22, 0.0)
# the least half-width of a share's 90% interval, on the arcsine scale,
_SHARE_ERROR = (0.28, 0.25, 0.11)
# and the half-width of the accuracy's.
_ACCURACY_ERROR = (0.16, 0.14, 0.06)
# Sources that are all alike teach one domain's habits, which counts as this much less similarity.
_ALIKE_DISTANCE = 0.1
# Labellers disagree most on where neutral begins, so a scale without it transfers with a fraction of the loss.
_WITHOUT_NEUTRAL = 0.4


@stored("trust", "similarity closeness sources_alike reliability share_error accuracy_error shift n_labels is_anchored")
@dataclass(frozen=True)
class Trust:
    """What is known of a model's errors on its target, beyond what held-out sources showed."""

    similarity: float
    """The H-similarity of the nearest of the user's sources."""
    closeness: float
    """From 0 to 1: how far some large source is a sibling of the target."""
    sources_alike: bool
    reliability: float
    """The part of the skill that its probabilities imply, above guessing, that it can be expected to have."""
    share_error: float
    accuracy_error: float
    shift: float = 0.0
    """What the user's random labels add to the expected accuracy."""
    n_labels: int = 0
    """How many of those there are."""
    is_anchored: bool = False
    """Whether its shares come from labels, stated shares or an earlier model, and must not be estimated afresh."""

    @classmethod
    def at(cls, similarity: float, closeness: float, sources_alike: bool, n_classes: int) -> "Trust":
        """Before any label of the target is seen."""
        # A small source vouches for little, however similar it is.
        place = min(similarity, float(np.interp(closeness, (0, 1), (0.5, 0.8))))
        place -= _ALIKE_DISTANCE * sources_alike * (1 - closeness)
        part = 1 if n_classes % 2 else _WITHOUT_NEUTRAL
        lost, share_error, accuracy_error = (
            float(ends[-1] + (np.interp(place, _SIMILARITY, ends) - ends[-1]) * part)
            for ends in (_LOST_SKILL, _SHARE_ERROR, _ACCURACY_ERROR)
        )
        return cls(similarity, closeness, sources_alike, 1 - lost, share_error, accuracy_error)

    def accuracy(self, confidence: float, n_classes: int) -> float:
        """The expected share of right labels, for posts of this mean confidence."""
        return float(np.clip(1 / n_classes + self.reliability * (confidence - 1 / n_classes) + self.shift, 0, 1))

    def with_labels(self, are_right: np.ndarray, confidence: float, n_classes: int) -> "Trust":
        """After random labels showed which (n,) of some posts, of this mean confidence, the model gets right."""
        expected, prior = self.accuracy(confidence, n_classes), (self.accuracy_error / Z_90) ** 2
        weight = prior / (prior + max(expected * (1 - expected), 0.1) / len(are_right))
        return replace(
            self,
            shift=float(weight * (are_right.mean() - expected)),
            accuracy_error=float(self.accuracy_error * np.sqrt(1 - weight)),
            n_labels=len(are_right),
        )


UNKNOWN = Trust(0, 0, False, 1, 0, 0.25)
"""For the first release's models: their expected accuracy stands, within a wide range and without evidence."""
