"""What the MSIDA paper uses and tollspark does not: a sentiment thesaurus, and RBF support vector machines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from tollspark.core.settings import MemberSettings
from tollspark.learn.pivots import presence, terms_of
from tollspark.learn.scl import SCL
from tollspark.model.decisions import centred
from tollspark.text.features import FIRST_GRAM, N_FEATURES
from tollspark.text.product import ColumnIndex, column_counts
from tollspark.training.sample import Collection
from tollspark.training.word_classifier import scaled_columns

# MSIDA's thresholds read probabilities. This puts a post on the margin of a two-class SVM at 0.95.
_LOG_ODDS_PER_MARGIN = 1.5


class Thesaurus:
    """A sentiment-sensitive thesaurus (Bollegala, Weir and Carroll 2013), which adds related terms to each post."""

    def __init__(
        self, sources: Sequence[Collection], target: Collection, n_classes: int, n_terms: int = 1500, n_added: int = 100
    ) -> None:
        terms = terms_of(sparse.vstack([part.rows for part in (*sources, target)], format="csr"))
        columns, counts = column_counts(terms)
        self.columns, self.n_added = np.sort(columns[np.argsort(-counts, kind="stable")[:n_terms]]), n_added
        held, labels = self._held(terms), np.concatenate([source.labels for source in sources])

        # A term is described by the terms that it occurs with: in any post, and in labelled posts of each class.
        parts = [held, *(held[np.flatnonzero(labels == rank)] for rank in range(n_classes))]
        together = np.hstack([(part.T @ part).toarray() for part in parts])
        by_chance = np.outer(together.sum(axis=1), together.sum(axis=0) / together.sum())
        information = np.log(np.maximum(together / np.maximum(by_chance, 1e-9), 1))
        # Entry (v, u) is the share of u's pointwise mutual information that lies on features which v has too.
        self.relatedness = np.sign(information) @ information.T / np.maximum(information.sum(axis=1), 1e-9)
        np.fill_diagonal(self.relatedness, 0)

    def _held(self, rows: sparse.csr_matrix) -> sparse.csr_matrix:
        return presence(ColumnIndex.of(self.columns, N_FEATURES).select(rows))

    def additions(self, posts: Collection) -> np.ndarray:
        """(n, n_added): each post's most related entries, best first."""
        return np.argsort(-(self._held(posts.rows) @ self.relatedness), axis=1)[:, : self.n_added]

    def expand(self, posts: Collection) -> Collection:
        """Each addition has the value 1 / rank, in a column of its own at the end of the hashed space."""
        added = self.additions(posts)
        values = np.tile(1 / np.arange(1, added.shape[1] + 1, dtype=np.float32), len(posts))
        starts = np.arange(len(posts) + 1) * added.shape[1]
        extra = sparse.csr_matrix((values, N_FEATURES - 1 - added.ravel(), starts), shape=posts.rows.shape)
        return replace(posts, rows=posts.rows.sorted_indices() + extra.sorted_indices())


def svm_log_odds(
    source: Collection, target: Collection, posts: sparse.csr_matrix, n_classes: int, settings: MemberSettings
) -> dict[str, np.ndarray]:
    """For `posts`, by kernel: the outputs (n, K) of class-balanced SVMs on the source's terms and its SCL features."""
    everything, size = sparse.vstack([source.rows, posts], format="csr"), len(source)
    terms = terms_of(everything)
    scl = SCL(settings.n_pivots, settings.n_components).fit(terms[:size], source.labels, terms_of(target.rows))
    columns, scales = scaled_columns(terms[:size])
    own = normalize(ColumnIndex.of(columns, N_FEATURES).select(terms, scales))
    lexicon = everything[:, 1:FIRST_GRAM].toarray()
    shared = np.hstack([scl.transform(terms), lexicon])
    shared = (shared - shared.mean(axis=0)) / np.sqrt(shared.var(axis=0).sum())

    distances = sum(euclidean_distances(part, part[:size], squared=True) for part in (own, shared))
    kernels = {
        "linear": (own @ own[:size].T).toarray() + shared @ shared[:size].T,
        "RBF": np.exp(-distances / np.median(distances[:size])),
    }
    # The RBF kernel varies about a fifth as much as the linear one, so it needs a higher cost to fit as closely.
    costs = {"linear": 0.5, "RBF": 2.5}
    return {name: _one_against_rest(kernel, source.labels, n_classes, costs[name]) for name, kernel in kernels.items()}


def _one_against_rest(kernel: np.ndarray, labels: np.ndarray, n_classes: int, cost: float) -> np.ndarray:
    def margins(rank: int) -> np.ndarray:
        svm = SVC(C=cost, kernel="precomputed", class_weight="balanced").fit(kernel[: len(labels)], labels == rank)
        return svm.decision_function(kernel[len(labels) :])

    outputs = np.outer(margins(1), [-1, 1]) if n_classes == 2 else np.array(list(map(margins, range(n_classes)))).T
    return _LOG_ODDS_PER_MARGIN * centred(outputs)
