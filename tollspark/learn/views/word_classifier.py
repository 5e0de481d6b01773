"""Source classifiers. Their log-odds are free of the sources' class mix: they treat the classes as equally likely."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.learn.algorithms.logistic import fit_logistic
from tollspark.learn.algorithms.ordinal import fit_ordinal
from tollspark.learn.algorithms.pivots import class_counts, terms_of
from tollspark.learn.algorithms.representations import REPRESENTATIONS
from tollspark.learn.collection import Collection
from tollspark.learn.settings import MemberSettings
from tollspark.model.linear import Linear, fold
from tollspark.text.columns import ColumnIndex, column_counts
from tollspark.text.features import FIRST_GRAM, FIRST_PAIR, FIRST_WORD, INTERCEPT, N_FEATURES

# A column's scale sets how freely it may take weight. A word has some twenty grams, so each counts for little.
_BLOCK_STARTS = np.array([FIRST_GRAM, FIRST_WORD, FIRST_PAIR])
_BLOCK_SCALES = np.array([1.0, 0.22, 1.0, 0.75])
_SHARED_SCALE = 1.7
# How much of a source's own class mix is explained away, so that its topic words need not predict it.
_OWN_MIX = 0.6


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
