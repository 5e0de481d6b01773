"""Fitting a target's themes, and adding one when a new subject comes up."""

import functools
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.stats import binom
from threadpoolctl import ThreadpoolController

from tollspark.learn.themes.clustering import cluster
from tollspark.learn.themes.naming import describe
from tollspark.learn.themes.settings import ThemeSettings
from tollspark.learn.themes.terms import MIN_WORD_POSTS, Terms
from tollspark.model.themes import Themes, unit_rows
from tollspark.model.views.base import places_of

_MAX_TERMS, POSTS_PER_THEME = 1500, 15
# A term in more posts than this is what the whole collection is about, unless the posts have few terms in all.
_MAX_SHARE, _MIN_TERMS = 0.3, 50
# A new subject's term is in so many posts and such a share of them, and is so many times as frequent as it was.
_NEW_POSTS, _NEW_SHARE, _NEW_RATIO, _NEW_CHANCE = 12, 0.005, 4, 1e-7
# A term with this weight in a centroid already has its theme.
_CLAIMED = 0.25
_MAX_NEW_A_RUN = 3
_threads = functools.cache(ThreadpoolController)


def keyword_themes(settings: ThemeSettings, since: str = "", fingerprint: str = "") -> Themes:
    """The user's own themes alone."""
    keywords, whole, real = [list(words) for words in settings.keywords.values()], np.zeros(0, np.int64), np.zeros(0)
    empty = np.zeros(0, np.uint64), whole, whole, real.astype(np.float32), whole, 0, np.zeros((0, 0), np.float32), 0
    return Themes(since, fingerprint, list(settings.keywords), keywords, keywords, *empty)


def fit_themes(own: Themes, terms: Terms, count: int, seed: int, vectors: np.ndarray | None = None) -> Themes:
    """Add up to `count` themes to the user's `own`, learned from the sampled posts that have none of those.

    `vectors` (posts, d) are an encoder's, which help to form the clusters. Posts are always assigned by their words.
    """
    free = own.assign(terms.tokens)[0] == len(own.names)
    counts, n_posts = terms.matrix.getnnz(axis=0), terms.matrix.shape[0]
    usable = _usable(terms, counts)
    too_common = counts > (_MAX_SHARE if usable.sum() >= _MIN_TERMS else 0.8) * n_posts
    columns = np.flatnonzero(usable)[np.argsort(-counts[usable], kind="stable")[:_MAX_TERMS]]
    weights = np.where(too_common[columns], 0, _weights(counts[columns], n_posts))
    posts = unit_rows(terms.matrix[:, columns], weights)
    free &= posts @ np.ones(len(columns)) > 0
    if (count := min(count, int(free.sum()) // POSTS_PER_THEME, int(np.count_nonzero(weights)))) < 1:
        return own
    with _threads().limit(limits=1):  # Sums in another order could move a post, and so every later step.
        means, centroids = cluster(posts[free], count, seed, None if vectors is None else vectors[free])
    centroids[weights == 0] = 0
    themes = _with_terms(replace(own, n_posts=n_posts), terms, columns, weights, counts[columns])
    members = (posts[free] @ centroids).argmax(axis=1)[:, None] == np.arange(count)
    sizes, uses = members.sum(axis=0), posts[free].sign().T @ members
    # A word that other themes use as much, such as "flight" for an airline, makes a poor name.
    merits = means * np.sqrt(uses / np.maximum(uses.sum(axis=1, keepdims=True), 1))
    for place in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_WORD_POSTS)]:
        themes = _with_theme(themes, centroids[:, place], *describe(terms, columns, merits[:, place], themes.labels))
    return replace(themes, n_fitted=themes.centroids.shape[1])


def with_new_themes(themes: Themes, terms: Terms, room: int) -> Themes:
    """The same themes, and one for each new subject in these posts. At most `room` added ones are kept.

    A new theme has weight only on terms that have become frequent, so posts without those keep their theme.
    """
    counts, n_posts = terms.matrix.getnnz(axis=0), terms.matrix.shape[0]
    known = _places(themes, terms.keys)
    before = np.where(known >= 0, themes.counts[known], max(themes.counts.min() - 1, 1))
    risen = _usable(terms, counts) & (counts / n_posts >= _NEW_RATIO * before / themes.n_posts)
    risen &= (known < 0) | ((themes.centroids.max(axis=1)[known] < _CLAIMED) & (themes.weights[known] > 0))
    # Given its uses in both samples, the chance that so many fall in this one.
    chance = binom.sf(counts - 1, counts + before, n_posts / (n_posts + themes.n_posts))
    seeds = risen & (counts >= max(_NEW_POSTS, _NEW_SHARE * n_posts)) & (chance < _NEW_CHANCE)
    for _ in range(_MAX_NEW_A_RUN):
        if not seeds.any():
            break
        columns = np.array([np.argmax(counts * seeds)])
        for _ in range(2):  # Two words of one subject may seldom meet, and yet both meet a third.
            posts = terms.matrix[terms.matrix[:, columns].getnnz(axis=1) > 0]
            shared, by_chance = posts.getnnz(axis=0), posts.shape[0] / n_posts
            columns = np.flatnonzero(risen & (shared >= np.maximum(MIN_WORD_POSTS, (0.15 + 0.8 * by_chance) * counts)))
        seeds[columns] = risen[columns] = False
        if themes.centroids.shape[1] >= themes.n_fitted + room:
            themes = _without_quietest(themes, terms)
        themes = _with_subject(themes, terms, columns, posts)
    return themes


def _usable(terms: Terms, counts: np.ndarray) -> np.ndarray:
    return ~terms.is_opinion & ~terms.is_ignored & (counts >= max(MIN_WORD_POSTS, terms.matrix.shape[0] // 2000))


def _weights(counts: np.ndarray, n_posts: int) -> np.ndarray:
    return np.sqrt(np.maximum(np.log(n_posts / counts), 0.5)).astype(np.float32)


def _places(themes: Themes, keys: np.ndarray) -> np.ndarray:
    """Each key's term in the themes, or -1."""
    order = np.argsort(themes.keys)
    places = places_of(keys, themes.keys[order])
    return np.where(places >= 0, order[places], -1)


def _with_subject(themes: Themes, terms: Terms, columns: np.ndarray, posts: sparse.csr_matrix) -> Themes:
    counts, new = terms.matrix.getnnz(axis=0), columns[_places(themes, terms.keys[columns]) < 0]
    rare = np.full(len(new), themes.counts.min())
    themes = _with_terms(themes, terms, new, _weights(counts[new], terms.matrix.shape[0]), rare)
    merit, centroid = posts[:, columns].getnnz(axis=0), np.zeros(len(themes.keys), np.float32)
    centroid[_places(themes, terms.keys[columns])] = merit / np.linalg.norm(merit)
    return _with_theme(themes, centroid, *describe(terms, columns, merit, themes.labels))


def _with_terms(themes: Themes, terms: Terms, columns: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> Themes:
    numbers = np.full(len(terms.keys) + 1, -1)
    numbers[columns] = len(themes.keys) + np.arange(len(columns))
    words = np.flatnonzero(numbers[terms.term_of] >= 0)
    hashes, first = np.unique(np.append(themes.hashes, terms.tokens.hashes[words]), return_index=True)
    return replace(
        themes,
        hashes=hashes,
        term_of=np.append(themes.term_of, numbers[terms.term_of[words]])[first],
        keys=np.append(themes.keys, terms.keys[columns]),
        weights=np.append(themes.weights, weights),
        counts=np.append(themes.counts, counts),
        centroids=np.pad(themes.centroids, ((0, len(columns)), (0, 0))),
    )


def _with_theme(themes: Themes, centroid: np.ndarray, name: str, words: list[str]) -> Themes:
    centroids = np.column_stack([themes.centroids, centroid]).astype(np.float32)
    return replace(themes, names=[*themes.names, name], words=[*themes.words, words], centroids=centroids)


def _without_quietest(themes: Themes, terms: Terms) -> Themes:
    """Drop the added theme that has the fewest of these posts."""
    first = len(themes.keywords) + themes.n_fitted
    gone = first + int(np.bincount(themes.assign(terms.tokens)[0], minlength=len(themes.labels))[first:-1].argmin())
    return replace(
        themes,
        names=themes.names[:gone] + themes.names[gone + 1 :],
        words=themes.words[:gone] + themes.words[gone + 1 :],
        centroids=np.delete(themes.centroids, gone - len(themes.keywords), axis=1),
    )
