"""Classifiers on an encoder's vectors, and adapting in that space, where the word model is one more member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from tollspark.core.settings import Method
from tollspark.core.stored import stored
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.decisions import centred, softmax
from tollspark.model.predictor import Predictor
from tollspark.model.shares import offsets_for
from tollspark.model.trust import TransferParams
from tollspark.model.views import EncoderView, apply_head, unseen
from tollspark.training.adaptation import MIN_POSTS, Adaptation, TargetPosts, ViewFit, adapt_members, starting_weights
from tollspark.training.answers import member_factors
from tollspark.training.profiles import Selection
from tollspark.training.sample import quotas
from tollspark.training.word_classifier import class_mix

_SPACE_POSTS = 8000
_POOLED_PENALTY, _MEMBER_PENALTY = 1.0, 1.0
# How much of a source's own class mix is explained away, so that its topic need not predict it.
_OWN_MIX = 0.85

_WORDS_WEIGHT, _POOLED_WEIGHT, _SIBLING_WORDS = 0.35, 0.25, 0.1
_MEMBER_POSTS, SIBLING_POSTS = 4000, 10_000
_TARGET_AXES, _LABEL_PENALTY, _VIEW_SPREAD = 128, 1.0, 0.5
# Held-out sources are in the sources' languages. In another, the encoder is less often right than it thinks.
_FOREIGN_TEMPERATURE, _FOREIGN_SHARE_ERROR = 0.7, 0.25
MUCH_FOREIGN = 0.1
_SEEN_TEMPERATURE = 0.85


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


@dataclass(frozen=True)
class DenseSources:
    """The classifier on all sources' vectors, and the vectors of each group of sources that `selection` chose."""

    pooled: DensePooled
    groups: list[list[Embedded]]
    selection: Selection
    is_tuned: bool = False
    """Then the classifier is the encoder's own head, and the only group, if any, is the target's siblings."""

    @property
    def names(self) -> list[list[str]]:
        """The sources in each group."""
        return [self.selection.siblings] * len(self.groups) if self.is_tuned else self.selection.groups

    def starting_weights(self, with_groups: bool) -> np.ndarray:
        """Those of the word model, the pooled classifier, and the groups' classifiers if they take part."""
        if not (self.is_tuned and with_groups and self.groups):
            similarities = self.selection.member_similarities if with_groups and not self.is_tuned else []
            return starting_weights([_WORDS_WEIGHT, _POOLED_WEIGHT], similarities)
        # Close siblings teach both the word model and their own classifier more than the pooled one knows.
        closeness = self.selection.closeness
        return starting_weights([_WORDS_WEIGHT + closeness * _SIBLING_WORDS, (1 - closeness) * _POOLED_WEIGHT], [1])


def adapt_encoder(
    target: Embedded,
    word_rows: sparse.csr_matrix,
    words: np.ndarray,
    sources: DenseSources,
    method: Method,
    known: np.ndarray | None = None,
) -> tuple[Adaptation, np.ndarray]:
    """Adapt with the word model's log-odds `words` (u, K) as the first member.

    Also gives the weights (members - 1, 1 + d, K) of the others: the pooled classifier, then one for each group.
    """
    pooled, adapts = sources.pooled, method.transfer.adapt and len(words) >= MIN_POSTS
    n_posts = SIBLING_POSTS if sources.is_tuned else _MEMBER_POSTS
    members = [train_dense_member(group, pooled, n_posts) for group in sources.groups] if adapts else []
    heads, rows = np.array([pooled.weights, *members]), pooled.space.rows(target.vectors)
    log_odds = centred(np.array([words, *(rows @ heads)]))
    start = sources.starting_weights(adapts)
    if not adapts:
        return replace(Adaptation.none(log_odds, start), diagnostics={"start": start.tolist()}), heads
    own_rows = sparse.csr_matrix(rows[:, :_TARGET_AXES])
    return adapt_members(log_odds, start, word_rows, own_rows, target.keys, method, known), heads


@dataclass(frozen=True)
class EncoderTrainer:
    """An encoder's vectors of a target's `posts`, and what it learned from the sources and from holding them out."""

    spec: EncoderSpec
    posts: Embedded
    sources: DenseSources
    params: TransferParams
    tuned_on: np.ndarray | None = None
    """The sorted text keys of the posts that it was tuned on, or None if it is frozen."""

    def fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        """A head that stacks on the word model. The model's trust becomes what the two earned together."""
        fresh = unseen(target.keys, self.tuned_on)
        warnings = {
            "encoder_not_tuned": self.tuned_on is None and method.encoder.tune_posts > 0,
            "encoder_tuned_on_target": not fresh.all(),
            "encoder_only_language": target.foreign.mean() >= MUCH_FOREIGN,
            "encoder_did_not_help": self.params.members == self.params.self_training == 0,
        }
        codes = [code for code, applies in warnings.items() if applies]
        return replace(
            self._fit(target.take(fresh), base, method) if fresh.any() else ViewFit(None, []), warnings=codes
        )

    def _fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        dense, params = self.sources.pooled, self.params.near(self.sources.selection.closeness)
        vectors, alone = self.posts.vectors[target.used], _FOREIGN_TEMPERATURE * dense.space.head(dense.weights)
        # The word model has nothing to say in another language, so the encoder stands in for it there.
        by_words, unaided = base.model.params, apply_head(alone, vectors)
        words = np.where(target.foreign[:, None], unaided, target.log_odds(base) / by_words.temperature)
        known = None if np.isnan(target.known).all() else target.known
        posts = Embedded(target.keys, target.keys[:0], vectors)
        found, heads = adapt_encoder(posts, target.rows, words, self.sources, method, known)

        weights, rows = found.mixed_weights(params), dense.space.rows(vectors)
        head = np.tensordot(weights[1:], heads, axes=1)
        if found.self_trained is not None:
            head[: len(found.self_trained)] += params.self_training * found.self_trained.mean(axis=1)
        word_weight = params.temperature * weights[0]
        # Each sampled post keeps the log-odds of the target classifier that never saw it.
        by_view = word_weight * found.outputs.first_member
        parts = np.array([by_view, found.outputs.calibrated(params) - by_view])
        factors, correction = _lesson(rows, parts, target.known, base.model.estimator.shares)
        own, order = factors[1] * parts[1] + rows @ correction, np.argsort(target.keys)
        view = EncoderView(
            self.spec,
            np.hstack([dense.space.head(factors[1] * params.temperature * head + correction), alone]),
            float(factors[0]) * word_weight / by_words.temperature,
            target.keys[order],
            np.hstack([own, unaided])[order],
            self.tuned_on,
        )
        error = float(np.hypot(params.share_error, target.foreign.mean() * _FOREIGN_SHARE_ERROR))
        trust = replace(params, members=by_words.members, self_training=by_words.self_training, share_error=error)
        # Sharpening makes up for the weak evidence of words. An encoder's needs none.
        sharpness = min(params.temperature, 1.0) if params.members else by_words.sharpness
        model = replace(base.model, params=replace(trust, gain=by_words.gain + params.gain, sharpness=sharpness))
        return ViewFit(view, _member_rows(found, weights, self.sources.names), model=model)


def discounted(params: TransferParams, words: TransferParams) -> TransferParams:
    """What validation shows of a tuned encoder that saw other posts of the held-out sources, as the `words` did not.

    It is then trusted no further than the word model, and only a loss counts as its gain.
    """
    return replace(
        params,
        temperature=_SEEN_TEMPERATURE * params.temperature,
        share_error=max(params.share_error, words.share_error),
        accuracy_offset=min(params.accuracy_offset, words.accuracy_offset),
        gain=min(params.gain, 0),
    )


def _lesson(rows: np.ndarray, parts: np.ndarray, known: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, ...]:
    """From labels and answers: a factor on the words' and the encoder's `parts` (2, u, K), and weights to add."""
    labelled, correction = ~np.isnan(known), np.zeros((rows.shape[1], len(shares)), np.float32)
    if not labelled.any():
        return np.ones(2), correction
    ranks = known[labelled].astype(int)
    log_odds = np.tensordot(factors := member_factors(parts[:, labelled], ranks, 1, _VIEW_SPREAD), parts, axes=1)
    posterior = (log_odds + offsets_for(log_odds, shares))[labelled]
    correction[1:] = fit_dense(rows[labelled], np.eye(len(shares))[ranks], _LABEL_PENALTY, posterior)[1:]
    return factors, correction


def _member_rows(found: Adaptation, weights: np.ndarray, groups: list[list[str]]) -> list[dict[str, Any]]:
    names = ["words", "encoder: pooled", *(f"encoder: {' + '.join(group)}" for group in groups)]
    columns = {"agreement": "agreement", "start_weight": "start", "toll_weight": "toll"}
    return [
        {"name": names[member], "final_weight": float(weight)}
        | {column: found.diagnostics[key][member] for column, key in columns.items() if key in found.diagnostics}
        for member, weight in enumerate(weights)
    ]
