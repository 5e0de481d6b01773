"""Classifiers on an encoder's vectors. Like the word classifiers, they treat the classes as equally likely."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from tollspark.core.stored import stored
from tollspark.learn.collection import quotas
from tollspark.learn.views.word_classifier import class_mix
from tollspark.model.decisions import centred, softmax

_SPACE_POSTS = 8000
_POOLED_PENALTY, _MEMBER_PENALTY = 1.0, 1.0
# How much of a source's own class mix is explained away, so that its topic need not predict it.
_OWN_MIX = 0.85


@stored("embedded")
@dataclass(frozen=True)
class Embedded:
    """The first posts of a sample: their text keys, label ranks if any, and vectors (n, d)."""

    keys: np.ndarray
    labels: np.ndarray
    vectors: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Embedded":
        """Some of a source's posts, by a slice, indices or a mask."""
        return Embedded(self.keys[which], self.labels[which], self.vectors[which])


@dataclass(frozen=True)
class Space:
    """Principal axes of standardised vectors, largest first, after a constant. Rows have length 1 on average."""

    mean: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Space":
        """The space of these vectors (n, d), from a bounded part of them."""
        some = vectors[:: max(1, len(vectors) // _SPACE_POSTS)].astype(np.float32)
        mean, spread = some.mean(axis=0), (some.std(axis=0) + 1e-4) * np.float32(np.sqrt(some.shape[1]))
        some = (some - mean) / spread
        return cls(mean, np.linalg.eigh(some.T @ some)[1][:, ::-1] / spread[:, None])

    def rows(self, vectors: np.ndarray) -> np.ndarray:
        """Vectors (n, d) as rows (n, 1 + d) of this space."""
        rows = np.ones((len(vectors), 1 + self.axes.shape[1]), np.float32)
        rows[:, 1:] = (vectors - self.mean) @ self.axes
        return rows

    def head(self, weights: np.ndarray) -> np.ndarray:
        """Weights on `rows` as weights on the vectors themselves, after the intercept."""
        slopes = self.axes.astype(np.float64) @ weights[1:]
        return np.vstack([weights[0] - self.mean @ slopes, slopes])

    def weights(self, head: np.ndarray) -> np.ndarray:
        """The inverse of `head`."""
        return np.vstack([head[0] + self.mean @ head[1:], np.linalg.solve(self.axes, head[1:])]).astype(np.float32)


@stored("densepooled")
@dataclass(frozen=True)
class DensePooled:
    """The classifier on all sources' vectors: its `weights` (1 + d, K) in `space`, and their class mix (K,)."""

    space: Space
    weights: np.ndarray
    class_mix: np.ndarray


def fit_dense(rows: np.ndarray, targets: np.ndarray, penalty: float, offsets: np.ndarray) -> np.ndarray:
    """`fit_logistic` for dense rows. Principal axes are uncorrelated, so scaling them all but solves the problem."""
    steps = 1 / np.sqrt(penalty + 0.15 * np.einsum("nd,nd->d", rows, rows))[:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = steps * flat.reshape(len(steps), -1)
        probabilities = softmax(rows @ weights.astype(np.float32) + offsets)
        loss = penalty / 2 * np.sum(weights**2) - np.sum(targets * np.log(probabilities + 1e-12))
        gradient = ((probabilities - targets).astype(np.float32).T @ rows).T + penalty * weights
        return loss, (steps * gradient).ravel()

    start = np.zeros(len(steps) * targets.shape[1])
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 2e-5})
    return (steps * found.x.reshape(len(steps), -1)).astype(np.float32)


def mix_offsets(counts: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Log-odds (sources, K) that stand for the class mix of sources with these counts, near the `overall` mix (K,)."""
    return _OWN_MIX * np.log(class_mix(counts, overall)) + (1 - _OWN_MIX) * np.log(overall)


def _stacked(sources: Sequence[Embedded], overall: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vectors, one-hot labels, and offsets for each source's class mix."""
    counts = np.array([np.bincount(source.labels, minlength=len(overall)) for source in sources])
    offsets = mix_offsets(counts, overall)
    truth = np.eye(len(overall))[np.concatenate([source.labels for source in sources])]
    return np.concatenate([source.vectors for source in sources]), truth, np.repeat(offsets, counts.sum(axis=1), axis=0)


def _mix_of(sources: Sequence[Embedded], n_classes: int) -> np.ndarray:
    return class_mix(np.bincount(np.concatenate([source.labels for source in sources]), minlength=n_classes))


def train_dense_pooled(sources: Sequence[Embedded], n_classes: int) -> DensePooled:
    """One classifier on the labelled vectors of all these sources."""
    mix = _mix_of(sources, n_classes)
    vectors, truth, offsets = _stacked(sources, mix)
    space = Space.of(vectors)
    penalty = _POOLED_PENALTY * (len(truth) / 10_000) ** 0.5
    return DensePooled(space, centred(fit_dense(space.rows(vectors), truth, penalty, offsets)), mix)


def pooled_from_head(sources: Sequence[Embedded], head: np.ndarray) -> DensePooled:
    """A tuned encoder's own `head` (1 + d, K), in the space of some sources' vectors."""
    space = Space.of(np.concatenate([source.vectors for source in sources]))
    return DensePooled(space, centred(space.weights(head)), _mix_of(sources, head.shape[1]))


def train_dense_member(sources: Sequence[Embedded], pooled: DensePooled, n_posts: int) -> np.ndarray:
    """The pooled classifier's weights, moved towards what at most `n_posts` of these sources say."""
    limits = quotas(np.array([len(source.keys) for source in sources]), n_posts)
    heads = [source.take(slice(limit)) for source, limit in zip(sources, limits, strict=True)]
    vectors, truth, offsets = _stacked(heads, _mix_of(heads, len(pooled.class_mix)))
    rows = pooled.space.rows(vectors)
    return pooled.weights + centred(fit_dense(rows, truth, _MEMBER_PENALTY, offsets + rows @ pooled.weights))
