"""A target's themes as they are stored, and which of them a post is about."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.text.compiled import compiled
from tollspark.text.lexicon import WordTable
from tollspark.text.phrases import Found, Phrases, inflected
from tollspark.text.tokens import Tokens

OTHER = "other"
"""The theme of a post that matches none."""
MIN_MATCH = 0.08


@stored("themes", "since settings names words keywords hashes term_of keys weights counts n_posts centroids n_fitted")
@dataclass(frozen=True)
class Themes:
    """The user's keyword themes, then the learned ones. A term is the words that share a stem."""

    since: str
    """The run that fitted them. Later runs may add themes, and change none."""
    settings: str
    """A fingerprint of the settings that they were fitted with."""
    names: list[str]
    words: list[list[str]]
    keywords: list[list[str]]
    """Those of the first themes. A post with a keyword has that theme, whatever else it says."""
    hashes: np.ndarray
    term_of: np.ndarray
    """The term of each word, whose sorted `hashes` these are."""
    keys: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    """Each is (terms,): a hash of its stem, its weight in a post, and how many of `n_posts` sampled posts used it."""
    n_posts: int
    centroids: np.ndarray
    """(terms, learned themes)."""
    n_fitted: int
    """How many of the learned themes come from the first fit."""

    @property
    def labels(self) -> list[str]:
        """The names that `assign` indexes."""
        return [*self.names, OTHER]

    def assign(self, tokens: Tokens, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For these posts of a batch, or for all: the place (n,) in `labels`, and how well (n,) each matches it."""
        rows = np.arange(tokens.n_posts) if rows is None else rows
        places, match = np.full(len(rows), len(self.names)), np.zeros(len(rows), np.float32)
        if self.centroids.shape[1]:
            weights, centroids = (np.ascontiguousarray(one, np.float32) for one in (self.weights, self.centroids))
            best, match = nearest_centroid(*tokens[:2], self._terms.look_up(tokens) - 1, rows, weights, centroids)
            places = np.where(match >= MIN_MATCH, len(self.keywords) + best, places)
        if self.keywords:
            found, own = self.mentioned(tokens, rows), np.full(len(rows), len(self.names))
            np.minimum.at(own, found.posts, found.groups)
            places[found.posts], match[found.posts] = own[found.posts], 1
        return places, match

    def mentioned(self, tokens: Tokens, rows: np.ndarray) -> Found:
        """Every keyword in these posts, with the place of its theme."""
        return self._phrases.find(tokens, rows)

    @functools.cached_property
    def _terms(self) -> WordTable:
        return WordTable(self.hashes, self.term_of.astype(np.int32) + 1)

    @functools.cached_property
    def _phrases(self) -> Phrases:
        return _phrases_of(tuple(map(tuple, self.keywords)))


@functools.lru_cache(4)
def _phrases_of(keywords: tuple[tuple[str, ...], ...]) -> Phrases:
    """All targets share the keywords."""
    return Phrases([form for word in words for form in inflected(word)] for words in keywords)


def word_matrix(tokens: Tokens) -> sparse.csr_matrix:
    """The tokens as a matrix (posts, words), for picking posts. Its `indices` are each post's words in order."""
    shape = tokens.n_posts, len(tokens.hashes)
    return sparse.csr_matrix((np.ones(len(tokens.words), np.int8), tokens.words, tokens.post_starts), shape)


def term_matrix(post_starts: np.ndarray, terms: np.ndarray, n_terms: int) -> sparse.csr_matrix:
    """Which terms each post uses, (posts, terms), from each token's term or -1."""
    known = np.flatnonzero(terms >= 0)
    arrays = np.ones(len(known), np.float32), terms[known], np.searchsorted(known, post_starts)
    matrix = sparse.csr_matrix(arrays, (len(post_starts) - 1, n_terms))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def unit_rows(matrix: sparse.csr_matrix, weights: np.ndarray) -> sparse.csr_matrix:
    """A matrix of ones (posts, terms) with these `weights` (terms,), and rows of length 1 or 0."""
    lengths = np.sqrt(np.maximum(matrix @ weights**2, 1e-12))
    values = weights[matrix.indices] / np.repeat(lengths, np.diff(matrix.indptr))
    return sparse.csr_matrix((values.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


@compiled
def nearest_centroid(
    post_starts: np.ndarray,
    words: np.ndarray,
    terms: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    centroids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The place and size of the largest of each post's `unit_rows` times the centroids. `terms` is by word, or -1."""
    best, match = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.float32)
    last_row, sums = np.full(len(weights), -1), np.empty(centroids.shape[1], np.float32)
    for row in range(len(rows)):
        sums[:], square = 0, 1e-24
        for token in range(np.uint64(post_starts[rows[row]]), np.uint64(post_starts[rows[row] + 1])):
            term = terms[np.uint32(words[token])]
            if term >= 0 and last_row[term] != row:
                last_row[term], weight = row, weights[term]
                square += weight * weight
                for theme in range(len(sums)):
                    sums[theme] += weight * centroids[np.uint32(term), theme]
        best[row] = sums.argmax()
        match[row] = sums[best[row]] / np.sqrt(square)
    return best, match
