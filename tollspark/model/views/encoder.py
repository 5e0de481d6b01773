"""A linear head on a pretrained encoder's vectors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tollspark.core.stored import stored
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.batch import Batch, Spec
from tollspark.model.views.base import ENCODER, View, places_of, values_at


def apply_head(head: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Intercepts and slopes (1 + d, K) applied to vectors (n, d). BLAS would round differently for each n."""
    return head[0] + np.einsum("nd,dk->nk", vectors.astype(np.float64), head[1:])


def unseen(keys: np.ndarray, tuned_on: np.ndarray | None) -> np.ndarray:
    """Which of these text keys (n,) are not among the sorted `tuned_on`. A frozen encoder's are None."""
    return np.ones(len(keys), bool) if tuned_on is None else places_of(keys, tuned_on) < 0


@stored("encoder", "spec head word_weight keys outputs tuned_on")
@dataclass(frozen=True)
class EncoderView(View):
    """`head` (1 + d, 2 K) gives K log-odds to add to `word_weight` times the word model's, then K that stand alone."""

    spec: EncoderSpec
    head: np.ndarray
    word_weight: float
    keys: np.ndarray
    outputs: np.ndarray
    """The head's outputs (n, 2 K) for the sample, whose sorted text keys are `keys`, so that none is read twice."""
    tuned_on: np.ndarray | None = None
    """The sorted text keys of the posts that the encoder was tuned on. It knows their labels, and so abstains."""

    scored_by = ENCODER

    def log_odds(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """What it adds (len(rows), K) to the word model's log-odds."""
        return np.hsplit(self._outputs(batch, rows), 2)[0]

    def log_odds_alone(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """The log-odds (len(rows), K) of its classifier on all sources."""
        return np.hsplit(self._outputs(batch, rows), 2)[1]

    @property
    def base_weight(self) -> float:
        """The word model was one of its members, with this weight."""
        return self.word_weight

    @property
    def specs(self) -> list[Spec]:
        """The encoder."""
        return [self.spec]

    def with_files(self, read: Callable[[str], bytes]) -> "EncoderView":
        """The same view, whose encoder finds its tuned weights through `read`."""
        return replace(self, spec=self.spec.with_files(read))

    def is_costly(self, keys: np.ndarray) -> np.ndarray:
        """The posts outside the sample."""
        return places_of(keys, self.keys) < 0

    def _outputs(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        outputs = values_at(batch.keys[rows], self.keys, self.outputs)
        if (new := np.isnan(outputs[:, 0]) & unseen(batch.keys[rows], self.tuned_on)).any():
            outputs[new] = apply_head(self.head, batch.read(self.spec, rows[new]))
        return outputs
