"""How much a model transfers, and how far to trust it."""

from dataclasses import dataclass, replace

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.decisions import decide

# Stands in for held-out errors where there are none.
USUAL_SHARE_ERROR = 0.2
_SIBLING_SHARE_ERROR = 0.11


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
