"""The word classifiers: the pooled one, and one per chosen pair. Their log-odds are free of the sources' class mix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.core.settings import MemberSettings
from tollspark.core.stored import stored
from tollspark.learn.logistic import fit_logistic, fit_ordinal
from tollspark.learn.pivots import class_counts, terms_of
from tollspark.learn.scl import REPRESENTATIONS
from tollspark.model.linear import Linear, Pooled, fold, meaningful
from tollspark.text.features import FEATURE_VERSION, FIRST_GRAM, FIRST_PAIR, FIRST_WORD, INTERCEPT, N_FEATURES, read
from tollspark.text.product import ColumnIndex, column_counts
from tollspark.text.tokens import tokenize
from tollspark.training.sample import Collection, Sample, pool

# A column's scale sets how freely it may take weight. A word has some twenty grams, so each counts for little.
_BLOCK_STARTS = np.array([FIRST_GRAM, FIRST_WORD, FIRST_PAIR])
_BLOCK_SCALES = np.array([1.0, 0.22, 1.0, 0.75])
_SHARED_SCALE = 1.7
# How much of a source's own class mix is explained away, so that its topic words need not predict it.
_OWN_MIX = 0.6

_POOLED_BYTES_PER_POST = 150
_PAIR_POSTS, _PAIR_BYTES = 4000, 2_000_000
_FREQUENCY_POSTS = 10_000
# A language is supported when the sources hold this share of posts in it, or this many.
_LANGUAGE_SHARE, _LANGUAGE_POSTS = 0.05, 2000


def class_mix(counts: np.ndarray, towards: np.ndarray | None = None) -> np.ndarray:
    """Shares from class counts, never zero: smoothed by one post a class, or by ten posts drawn from `towards`."""
    smoothed = counts + (1.0 if towards is None else 10 * towards)
    return smoothed / smoothed.sum(axis=-1, keepdims=True)


def scaled_columns(rows: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """The columns that at least two posts hold, and for each its block's scale times its IDF."""
    n_posts = rows.shape[0]
    columns, counts = column_counts(rows, min(2, n_posts))
    # A term in one post of a hundred gets about 1, whatever the number of posts.
    rarity = (np.log((n_posts + 1) / (counts + 1)) + 1) / (np.log(max(n_posts, 300) / 100) + 2)
    scales = _BLOCK_SCALES[np.searchsorted(_BLOCK_STARTS, columns, side="right")]
    return columns, (scales * np.where(columns < FIRST_GRAM, 1, rarity)).astype(np.float32)


class ScaledRows(NamedTuple):
    """The `columns` (d,) that are worth fitting, their `scales` (d,), and the `rows` (n, d) in those terms."""

    columns: np.ndarray
    scales: np.ndarray
    rows: sparse.csr_matrix

    def linear(self, weights: np.ndarray) -> Linear:
        """Weights (d, ...) that were fitted on `rows`, as a model over the whole feature space."""
        return Linear(self.columns, weights * self.scales.reshape(-1, *[1] * (weights.ndim - 1)))


def scaled_rows(rows: sparse.csr_matrix) -> ScaledRows:
    """Rows (n, N_FEATURES) as a design matrix, by `scaled_columns`."""
    columns, scales = scaled_columns(rows)
    return ScaledRows(columns, scales, ColumnIndex.of(columns, N_FEATURES).select(rows, scales))


def fit_correction(rows: sparse.csr_matrix, wanted: np.ndarray, penalty: float, offsets: np.ndarray) -> Linear:
    """What to add to the log-odds `offsets` (n, K), so that these rows get the `wanted` probabilities (n, K)."""
    design = scaled_rows(rows)
    return design.linear(fit_logistic(design.rows, wanted, penalty, offsets))


def _class_contrast(rows: sparse.csr_matrix, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Larger for columns whose use differs between classes, as in NBSVM (Wang and Manning 2012)."""
    counts = class_counts(rows, labels, n_classes)
    usual = class_mix(counts.sum(axis=0)).astype(np.float32)
    log_ratios = np.log(counts / usual + 3 * n_classes)
    average = np.full(n_classes, 1 / n_classes, np.float32)
    spread = np.sqrt((log_ratios - (log_ratios @ average)[:, None]) ** 2 @ average)
    return (0.4 + 2 * spread) ** 0.6


def _mix_offsets(sources: Sequence[Collection], n_classes: int) -> np.ndarray:
    counts = np.array([np.bincount(source.labels, minlength=n_classes) for source in sources])
    overall = class_mix(counts.sum(axis=0))
    offsets = _OWN_MIX * np.log(class_mix(counts, overall)) + (1 - _OWN_MIX) * np.log(overall)
    return np.repeat(offsets, counts.sum(axis=1), axis=0)


def train_classifier(
    sources: Sequence[Collection], n_classes: int, settings: MemberSettings, target: Collection | None = None
) -> tuple[Linear, np.ndarray]:
    """One classifier on these sources, and its pivots. Given a target, it also learns on the features they share."""
    rows = sparse.vstack([source.rows for source in sources], format="csr")
    labels = np.concatenate([source.labels for source in sources])
    columns, scales = scaled_columns(rows)
    if target is not None and settings.representation == "common":
        common = np.isin(columns, column_counts(target.rows)[0]) | (columns < FIRST_GRAM)
        columns, scales = columns[common], scales[common]
    design = ColumnIndex.of(columns, N_FEATURES).select(rows, scales)
    contrast = np.where(columns < FIRST_GRAM, 1, _class_contrast(design, labels, n_classes)).astype(np.float32)
    design.data *= contrast[design.indices]

    shared = None
    if target is not None and settings.representation in REPRESENTATIONS:
        terms = terms_of(rows)
        shared = REPRESENTATIONS[settings.representation](settings.n_pivots, settings.n_components)
        projected = shared.fit(terms, labels, terms_of(target.rows)).transform(terms)
        design = sparse.hstack([design, sparse.csr_matrix(np.float32(_SHARED_SCALE) * projected)], format="csr")
    del rows

    # Large pools mix many labellers and topics, and transfer better when held tighter.
    penalty = (len(labels) / 5000) ** 0.3
    intercepts = np.zeros(n_classes, np.float32)
    if settings.classifier == "ordinal":
        weights, intercepts = fit_ordinal(design, labels, n_classes, penalty)
    else:
        weights = fit_logistic(design, np.eye(n_classes)[labels], penalty, _mix_offsets(sources, n_classes))
    own = Linear(columns, weights[: len(columns)] * (scales * contrast)[:, None])
    own.weights[columns == INTERCEPT] += intercepts
    if shared is None:
        return own, columns[:0]
    projected_back = Linear(shared.columns_, shared.components_ @ weights[len(columns) :])
    return fold([(1, own), (_SHARED_SCALE, projected_back)]), shared.pivots_


@stored("member")
@dataclass(frozen=True)
class Member:
    """A source-target pair's classifier, and the columns of its pivots, most informative first."""

    linear: Linear
    pivots: np.ndarray


def vocabulary_of(samples: Sequence[Sample]) -> np.ndarray:
    """The sorted hashes of the samples' words. It is never empty, even if they hold only links."""
    tokens = (read(tokenize(sample.texts)).tokens for sample in samples)
    return np.unique(np.concatenate([np.zeros(1, np.uint64), *(own.hashes[meaningful(own)] for own in tokens)]))


def train_pooled(sources: Sequence[Sample], n_classes: int, n_posts: int, settings: MemberSettings) -> Pooled:
    """One classifier on at most `n_posts` of the sources, with their vocabulary and languages."""
    samples = pool(sources, n_posts, max(_POOLED_BYTES_PER_POST * n_posts, 2 * _PAIR_BYTES))
    linear, _ = train_classifier([sample.collection() for sample in samples], n_classes, settings)
    labels = np.concatenate([sample.labels for sample in samples])

    languages = sum((Counter(sample.post_languages().counts()) for sample in samples), Counter())
    enough = min(_LANGUAGE_SHARE * len(labels), _LANGUAGE_POSTS)

    some = [sample.head(-(-len(sample) * _FREQUENCY_POSTS // len(labels))).collection() for sample in samples]
    columns, counts = np.unique(np.concatenate([part.rows.indices for part in some]), return_counts=True)
    shares = counts / sum(map(len, some))
    return Pooled(
        linear,
        class_mix(np.bincount(labels, minlength=n_classes)),
        vocabulary_of(samples),
        sorted(language for language, count in languages.items() if count >= enough),
        columns[shares > 0.05].astype(np.int32),
        shares[shares > 0.05],
        FEATURE_VERSION,
    )


def train_member(sources: Sequence[Sample], target: Sample, n_classes: int, settings: MemberSettings) -> Member:
    """A classifier on these sources, and on the features that they share with the target."""
    parts = [sample.collection() for sample in pool(sources, _PAIR_POSTS, _PAIR_BYTES)]
    return Member(*train_classifier(parts, n_classes, settings, target.head(_PAIR_POSTS, _PAIR_BYTES).collection()))
