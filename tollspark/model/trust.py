"""How much a model transfers, and how far its confidence holds on a target that lies far from the sources."""

from dataclasses import dataclass, replace

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.decisions import decide
from tollspark.model.shares import Z_90

# Stands in for held-out errors where there are none.
USUAL_SHARE_ERROR = 0.2
_SIBLING_SHARE_ERROR = 0.11

# At these similarities of the nearest source, from an unrelated one to a sibling:
_SIMILARITY = (0.15, 0.4, 0.8)
# the part of a model's apparent skill that is lost,
_LOST_SKILL = (0.35, 0.22, 0.0)
# the least half-width of a share's 90% interval, on the arcsine scale,
_SHARE_ERROR = (0.315, 0.26, 0.11)
# and the half-width of the accuracy's.
_ACCURACY_ERROR = (0.16, 0.14, 0.06)
# Sources that are all alike teach one domain's habits, which counts as this much less similarity.
_ALIKE_DISTANCE = 0.1
# Labellers disagree most on where neutral begins, so a scale without it transfers with a fraction of the loss.
_WITHOUT_NEUTRAL = 0.36


@stored(
    "policy",
    "members self_training class_mix temperature share_error accuracy_offset n_held_out gain sources_alike share_bias "
    "sharpness",
)
@dataclass(frozen=True)
class TransferParams:
    """The three amounts of `[transfer]` as validation chose them, and what it learned of the model's errors."""

    members: float
    self_training: float
    class_mix: float
    temperature: float = 1.0
    """A factor on log-odds that calibrates them."""
    share_error: float = USUAL_SHARE_ERROR
    accuracy_offset: float = 0.0
    """Accuracy minus mean confidence, on held-out sources."""
    n_held_out: int = 0
    gain: float = 0.0
    """Over the pooled classifier on held-out sources: macro-F1, or on long scales the fall in balanced MAE."""
    sources_alike: bool = True
    """Unless held-out sources show otherwise, the sources are taken to be of one kind."""
    share_bias: list[float] | None = None
    """On a scale of over three classes: by how much (K,) the estimated shares of held-out sources were too high."""
    sharpness: float = 1.3
    """A factor on log-odds before labels are decided. Far from the sources, weak evidence crowds medians together."""

    def near(self, closeness: float) -> "TransferParams":
        """Validation holds similar sources out together, so it shows nothing of a target that has a sibling source.

        Such a model is all but in its own domain, where a logistic regression needs no tempering.
        """
        return replace(
            self,
            temperature=self.temperature + closeness * max(1 - self.temperature, 0),
            share_error=self.share_error - closeness * max(self.share_error - _SIBLING_SHARE_ERROR, 0),
            accuracy_offset=(1 - closeness) * self.accuracy_offset,
            sharpness=self.sharpness + closeness * (1 - self.sharpness),
            # The bias depends on the class mix, and only a sibling says that the target's is like the sources'.
            share_bias=self.share_bias and [min(2 * closeness, 1) * bias for bias in self.share_bias],
        )

    def lean(self, shares: np.ndarray, source_mix: np.ndarray) -> np.ndarray:
        """Offsets for labelling, towards the end of the scale that the target has more of than the sources.

        There is no lean towards the middle: a target looks neutral whenever its words are unfamiliar.
        """
        steps = np.linspace(-1, 1, len(shares))
        return self.class_mix * steps * (steps @ np.log((shares + 0.01) / (source_mix + 0.01))) / (steps @ steps)

    def label(self, log_odds: np.ndarray, lean: np.ndarray) -> np.ndarray:
        """Ranks, from calibrated log-odds. Calibration is undone, since it would pull medians to the middle."""
        return decide(self.sharpness * (log_odds / self.temperature + lean))


@stored("trust", "similarity closeness sources_alike reliability share_error accuracy_error shift n_labels")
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
