"""Which words a sample of a target's posts uses, and what its model makes of them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.learn.themes.terms import MIN_WORD_POSTS
from tollspark.model.batch import Batch
from tollspark.model.decisions import centred, class_shares
from tollspark.model.explanation import sense_log_odds
from tollspark.model.pooled import meaningful
from tollspark.text.tokens import Tokens

WORDS_SHOWN = 10
# In log-odds between the highest and the lowest class. A tweet weighs each of its words by about a quarter.
CLEAR_POLARITY, FAINT_POLARITY = 1.0, 0.5


@dataclass(frozen=True)
class WordUsage:
    """The senses that several sampled posts use. A sense is twice a word's number, plus one if it is negated."""

    posts: pa.Table
    """One readable post per text, in an order that the files' partitioning does not affect."""
    tokens: Tokens
    senses: np.ndarray
    counts: np.ndarray
    """(senses, K): the posts of each label that use it."""
    uses: tuple[np.ndarray, np.ndarray]
    """Each distinct pair of a post and one of its senses, rare ones too."""
    weights: np.ndarray
    """(senses, K): its log-odds in the target's model."""
    source_weights: np.ndarray
    """(senses, K): its log-odds in the pooled classifier."""
    driving: np.ndarray
    """(senses, K), positive for at most one class: the word pushes towards it, and its posts do end up there."""


def word_usage(target: ScoredTarget) -> WordUsage | None:
    """Count and weigh the words of the target's sample. It gives None if no sampled post has a known word."""
    posts = target.sample().filter(pc.field("status") == "ok").sort_by([("text_key", "ascending"), ("id", "ascending")])
    if not len(posts):
        return None
    posts = posts.take(np.unique(posts["text_key"].to_numpy(), return_index=True)[1])
    predictor = target.predictor
    reading = predictor.masked(Batch(posts["text"])).reading(predictor.model.feature_version)
    ranks, n_classes, tokens = posts["label_rank"].to_numpy(), len(target.scale), reading.tokens
    n_senses = max(2 * len(tokens.hashes), 1)
    pairs = np.sort(np.repeat(np.arange(len(ranks)), np.diff(tokens.post_starts)) * n_senses + reading.senses)
    users, senses = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], n_senses)
    counts = np.bincount(senses * n_classes + ranks[users], minlength=n_senses * n_classes).reshape(-1, n_classes)
    common = np.flatnonzero(counts.sum(axis=1) >= MIN_WORD_POSTS)
    common = common[meaningful(tokens)[common >> 1]]

    temperature = target.model.params.temperature
    weights = sense_log_odds(reading, predictor.words.weights_at)[common]
    source_weights = temperature * sense_log_odds(reading, predictor.pooled.linear.weights_at)[common]
    driving = _driving(counts[common], centred(weights), class_shares(ranks, n_classes))
    return WordUsage(posts, tokens, common, counts[common], (users, senses), weights, source_weights, driving)


def _driving(counts: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    excess = counts - counts.sum(axis=1, keepdims=True) * shares
    pushes = (weights >= FAINT_POLARITY / 2) & (weights >= weights.max(axis=1, keepdims=True) / 2) & (counts >= 2)
    merit = pushes * weights * np.sqrt(np.maximum(excess, 0))
    return merit * (np.arange(len(shares)) == merit.argmax(axis=1)[:, None])
