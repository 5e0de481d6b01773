"""Fitting a target's themes: clustering its posts by subject, naming the clusters, and adding one for a new subject.

Two posts on one subject seldom share a word. So terms first get vectors from the terms that they occur with (positive
pointwise mutual information, reduced by SVD), and k-means clusters the posts' sums of those.
"""

import functools
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.stats import binom
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import ThreadpoolController

from tollspark.core.settings import ThemeSettings
from tollspark.learn.terms import MIN_WORD_POSTS, Terms
from tollspark.model.themes import OTHER, Themes, unit_rows, word_matrix
from tollspark.model.views import places_of

_DIMENSIONS, _STARTS = 60, 3
# How much a term counts for a theme through its vector, beside its own use in the theme's posts.
_BY_VECTOR = 0.1
_ENCODER_WEIGHT = 0.7

_WORDS_KEPT, _WORDS_IN_NAME = 10, 3
# A word of a name has this share of the first word's weight. It is named by a phrase that holds so many of its uses.
_MIN_WEIGHT, _PHRASE_SHARE = 0.25, 0.2

_MAX_TERMS, POSTS_PER_THEME = 1500, 15
# A term in more posts than this is what the whole collection is about, unless the posts have few terms in all.
_MAX_SHARE, _MIN_TERMS = 0.3, 50
# A new subject's term is in so many posts and such a share of them, and is so many times as frequent as it was.
_NEW_POSTS, _NEW_SHARE, _NEW_RATIO, _NEW_CHANCE = 12, 0.005, 4, 1e-7
# A term with this weight in a centroid already has its theme.
_CLAIMED = 0.25
_MAX_NEW_A_RUN = 3
_threads = functools.cache(ThreadpoolController)


def cluster(
    posts: sparse.csr_matrix, count: int, seed: int, vectors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster posts (n, terms), whose rows have length 1, with an encoder's `vectors` (n, d) if there are some.

    Gives two arrays (terms, count): each cluster's mean post, and the centroids by which any post is assigned.
    """
    term_vectors = _term_vectors(posts.sign(), seed)
    points = normalize(posts @ term_vectors)
    points = joined = normalize(points - points.mean(axis=0))
    if vectors is not None:
        # Whitened, since in a tuned encoder the few directions of sentiment outweigh all others.
        axes = randomized_svd(vectors - vectors.mean(axis=0), _DIMENSIONS // 2, random_state=seed)[0]
        joined = np.hstack([points, _ENCODER_WEIGHT * normalize(axes)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Empty clusters are dropped later.
        labels = KMeans(count, n_init=_STARTS, random_state=seed).fit(joined.astype(np.float32)).labels_
    members = (labels[:, None] == np.arange(count)).astype(np.float32)
    means = normalize(posts.T @ members, axis=0)
    return means, means + _BY_VECTOR * term_vectors @ normalize(points.T @ members, axis=0)


def _term_vectors(posts: sparse.csr_matrix, seed: int) -> np.ndarray:
    together = (posts.T @ posts).toarray()
    counts = together.diagonal().copy()
    np.fill_diagonal(together, 0)
    totals = together.sum(axis=1)
    expected = np.outer(totals, totals / max(totals.sum(), 1))
    information = np.maximum(np.log((together + 0.5) / (expected + 0.5)), 0) * counts**0.25
    # Without its own count, a term that always stands alone would have no vector.
    np.fill_diagonal(information, counts**0.25)
    axes, sizes, _ = randomized_svd(information, _DIMENSIONS, n_iter=3, random_state=seed)
    return normalize(axes * sizes**0.75)


def describe(
    terms: Terms, columns: np.ndarray, merit: np.ndarray, posts: np.ndarray, taken: Collection[str]
) -> tuple[str, list[str]]:
    """A name that is not `taken`, and the words, of these posts' theme, whose terms `columns` have this `merit`."""
    order = np.argsort(-merit, kind="stable")[: min(_WORDS_KEPT, max(np.count_nonzero(merit > 0), 1))]
    words, parts, named = terms.spell(columns[order]), list[str](), set[int]()
    for term, word, weight in zip(columns[order], words, merit[order], strict=True):
        is_enough = len(named) >= _WORDS_IN_NAME or weight < _MIN_WEIGHT * merit[order[0]]
        if is_enough and ", ".join(parts) not in taken:
            break
        if term not in named:
            phrase, own = _phrase_of(terms, term, posts, named)
            parts.append(phrase or word)
            named |= own
    names = (", ".join(parts), *(f"{words[0]} {number}" for number in range(2, len(taken) + 3)))
    return next(name for name in names if name not in taken), words


def _phrase_of(terms: Terms, term: int, posts: np.ndarray, named: Collection[int]) -> tuple[str, set[int]]:
    """The pair of words in which these posts often use a term, such as "customer service", or ""; and its terms."""
    words = (own := word_matrix(terms.tokens)[posts]).indices
    sequence = terms.term_of[words]
    usable = (sequence >= 0) & ~terms.is_ignored[sequence] & ~np.isin(sequence, list(named))
    starts = np.flatnonzero(usable[:-1] & usable[1:] & ((sequence[:-1] == term) != (sequence[1:] == term)))
    starts = starts[~np.isin(starts + 1, own.indptr)]
    for pair, count in Counter(zip(sequence[starts], sequence[starts + 1], strict=True)).most_common(1):
        starts = starts[(sequence[starts] == pair[0]) & (sequence[starts + 1] == pair[1])]
        n_posts = len(np.unique(np.searchsorted(own.indptr, starts, side="right")))
        if count >= _PHRASE_SHARE * np.count_nonzero(sequence == term) and n_posts >= MIN_WORD_POSTS:
            spelled = Counter((terms.spellings[words[at]], terms.spellings[words[at + 1]]) for at in starts)
            return " ".join(spelled.most_common(1)[0][0]).removesuffix("'s"), set(pair)
    return "", {term}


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
    merits = means * uses / np.maximum(uses.sum(axis=1, keepdims=True), 1)
    for place in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_WORD_POSTS)]:
        named = describe(terms, columns, merits[:, place], np.flatnonzero(free)[members[:, place]], themes.labels)
        themes = _with_theme(themes, centroids[:, place], *named)
    return replace(themes, n_fitted=themes.centroids.shape[1])


def propose_keywords(terms: Terms) -> dict[str, list[str]]:
    """Keyword themes to start from: each learned theme, with the phrases and words of its name."""
    themes = fit_themes(keyword_themes(ThemeSettings()), terms, ThemeSettings().count, 0)
    proposed: dict[str, list[str]] = {}
    for name in themes.names:
        if words := [word for word in name.split(", ") if word not in sum(proposed.values(), [OTHER])]:
            proposed[words[0]] = words
    return proposed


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
    holders = np.flatnonzero(terms.matrix[:, columns].getnnz(axis=1))
    centroid[_places(themes, terms.keys[columns])] = merit / np.linalg.norm(merit)
    return _with_theme(themes, centroid, *describe(terms, columns, merit, holders, themes.labels))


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
