"""A target's finished model, and how it scores text."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from tollspark.learn.joint import Joint
from tollspark.learn.linear import Linear, fold
from tollspark.learn.logistic import softmax
from tollspark.learn.policy import Policy
from tollspark.learn.pooled import Pooled, meaningful
from tollspark.learn.shares import ShareEstimator
from tollspark.stored import stored
from tollspark.text.features import INTERCEPT, keys_of, read
from tollspark.text.language import PostLanguages
from tollspark.text.product import holds_marked
from tollspark.text.tokens import Texts, tokenize

STATUSES = ("ok", "no_known_words", "unsupported_language")
OK, NO_KNOWN_WORDS, UNSUPPORTED_LANGUAGE = range(3)


class Batch:
    """Posts, read once for any number of models."""

    def __init__(self, texts: Texts, stated_languages: pa.Array | None = None) -> None:
        self.tokens = tokenize(texts)
        self.reading, self.keys = read(self.tokens), keys_of(self.tokens)
        self.languages = PostLanguages.of(self.tokens, stated_languages)
        self._seen: dict[int, tuple[Pooled, np.ndarray, np.ndarray]] = {}

    def against(self, pooled: Pooled) -> tuple[np.ndarray, np.ndarray]:
        """Every post's status and pooled log-odds. Many targets share one pooled classifier."""
        if id(pooled) not in self._seen:
            tokens = self.tokens
            unknown = ~holds_marked(tokens.post_starts, tokens.words, pooled.knows(tokens))
            status = np.where(self.languages.outside(pooled.languages), UNSUPPORTED_LANGUAGE, unknown * NO_KNOWN_WORDS)
            log_odds = pooled.linear.apply(self.reading, np.arange(tokens.n_posts), self.keys)
            self._seen[id(pooled)] = pooled, status, log_odds
        return self._seen[id(pooled)][1:]

    def only_in(self, languages: list[str], pooled: Pooled) -> np.ndarray:
        """Posts in one of these languages, and in none that the sources have."""
        unsupported = self.against(pooled)[0] == UNSUPPORTED_LANGUAGE
        return unsupported & ~self.languages.outside([*pooled.languages, *languages])

    def known_word_share(self, pooled: Pooled) -> float:
        words = meaningful(self.tokens)[self.tokens.words]
        return float(pooled.knows(self.tokens)[self.tokens.words][words].mean()) if words.any() else 0.0


class Prediction(NamedTuple):
    ranks: np.ndarray
    probabilities: np.ndarray
    status: np.ndarray
    given: np.ndarray
    """Whether the user labelled the post."""

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.ranks)), self.ranks]

    @property
    def score(self) -> np.ndarray:
        """The expected class, from -1 to 1."""
        steps = np.linspace(-1, 1, self.probabilities.shape[1])
        return np.clip(sum(step * column for step, column in zip(steps, self.probabilities.T, strict=True)), -1, 1)


@stored(
    "targetmodel",
    "pooled_id pooled_weight own taught label_offsets probability_offsets most_probable estimator policy "
    "given_keys given_ranks adapted_on warnings diagnostics feature_version method_version joint",
)
@dataclass(frozen=True)
class TargetModel:
    """Class-balanced log-odds are `pooled_weight` times the pooled classifier's, plus `own`, plus `taught`.

    The pooled classifier is most of a model's size, so it is stored once and named by `pooled_id`.
    """

    pooled_id: str
    pooled_weight: float
    own: Linear
    taught: Linear
    label_offsets: np.ndarray
    probability_offsets: np.ndarray
    most_probable: bool
    estimator: ShareEstimator
    policy: Policy
    given_keys: np.ndarray
    given_ranks: np.ndarray
    adapted_on: sparse.csr_matrix | None
    """The hashed words of some posts that it was adapted on, to tell later whether the collection has drifted."""
    warnings: list[str]
    diagnostics: dict[str, Any]
    feature_version: int = 1
    """The feature space that its weights are in."""
    method_version: int = 1
    """The way of learning that built it."""
    joint: Joint | None = None
    """What an encoder or outside models add. The methods below are the word model alone, as they taught it."""

    def log_odds(self, pooled: Pooled, batch: Batch, posts: np.ndarray) -> np.ndarray:
        status, pooled_log_odds = batch.against(pooled)
        keys = batch.keys[posts]
        own = self.own.apply(batch.reading, posts, keys) + self.taught.apply(batch.reading, posts, keys)
        log_odds = self.pooled_weight * pooled_log_odds[posts].astype(np.float64) + own
        blank = status[posts] == NO_KNOWN_WORDS
        if blank.any():
            log_odds[blank] = self.weights_at(pooled, np.array([INTERCEPT]))[0]
        return log_odds

    def predict(self, pooled: Pooled, batch: Batch, posts: np.ndarray | None = None) -> Prediction:
        posts = np.arange(len(batch.keys)) if posts is None else posts
        return self.prediction(self.log_odds(pooled, batch, posts), batch.keys[posts], batch.against(pooled)[0][posts])

    def prediction(self, log_odds: np.ndarray, keys: np.ndarray, status: np.ndarray) -> Prediction:
        probabilities = softmax(log_odds + self.probability_offsets)
        ranks = probabilities.argmax(axis=1) if self.most_probable else self.policy.label(log_odds, self.label_offsets)
        given = np.isin(keys, self.given_keys)
        ranks[given] = self.given_ranks[np.searchsorted(self.given_keys, keys[given])]
        probabilities[given] = np.eye(log_odds.shape[1])[ranks[given]]
        return Prediction(ranks, probabilities, status, given)

    def in_one_matrix(self, pooled: Pooled) -> "tuple[TargetModel, Pooled]":
        """The same model, which then scores in a third of the time but takes some 20 MB."""
        shared, shape = fold([(self.pooled_weight, pooled.linear), (1, self.own)]), self.taught.weights.shape[1:]
        each_fold = Linear(shared.columns, np.broadcast_to(shared.weights[:, None], (len(shared.columns), *shape)))
        nothing = Linear.zero(shape[-1])
        return replace(self, own=nothing, taught=fold([(1, each_fold), (1, self.taught)])), replace(
            pooled, linear=nothing
        )

    def weights_at(self, pooled: Pooled, columns: np.ndarray, key: int | None = None) -> np.ndarray:
        """The folded weights (len(columns), K) that score a post with this key; without one, the folds' mean."""
        folds = self.taught.weights_at(columns)
        taught = folds.mean(axis=1) if key is None else folds[:, key % folds.shape[1]]
        return self.pooled_weight * pooled.linear.weights_at(columns) + self.own.weights_at(columns) + taught
