"""A collection's sample, as learning sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tollspark.core.subjects import keys_with_subjects, split_rivals, with_rivals
from tollspark.text.features import FEATURE_VERSION, keys_of, read, rows_of
from tollspark.text.strings import Texts
from tollspark.text.tokens import tokenize


@dataclass(frozen=True)
class Collection:
    """Rows (n, N_FEATURES) in seeded random order, their text keys, and for a source their label ranks."""

    rows: sparse.csr_matrix
    keys: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls,
        texts: Texts,
        labels: np.ndarray | None = None,
        subjects: Sequence[str] | None = None,
        names: str = "",
        version: int = FEATURE_VERSION,
    ) -> "Collection":
        """The features of these texts, in which `names` are masked, with their label ranks (n,) if they have any."""
        tokens, ranks = tokenize(texts), np.zeros(0, np.int64) if labels is None else np.asarray(labels, np.int64)
        own, rivals = split_rivals(subjects)
        reading = read(tokens, version, own, with_rivals([names] * len(texts) if names else None, rivals))
        return cls(rows_of(reading), keys_with_subjects(keys_of(tokens), subjects), ranks)

    def __len__(self) -> int:
        return len(self.keys)


def quotas(sizes: np.ndarray, total: float) -> np.ndarray:
    """Share out a total evenly, passing what the small cannot use to the rest."""
    sizes = np.asarray(sizes, np.int64)
    if sizes.sum() <= total:
        return sizes
    ordered = np.sort(sizes)
    levels = (total - np.concatenate([[0], np.cumsum(ordered)[:-1]])) / np.arange(len(sizes), 0, -1)
    return np.minimum(sizes, max(1, int(levels[np.argmax(levels < ordered)])))
