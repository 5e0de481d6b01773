"""H-similarity: how often a classifier confuses a source's posts with a target's (MSIDA paper, section 4).

The classifier is naive Bayes, whose leave-one-out predictions have a closed form, so that ten thousand pairs take
seconds. Its error is read from a normal fit to those predictions: counted errors are zero for most unrelated pairs,
and could not rank them.
"""

import math

import numpy as np
from scipy import sparse

from tollspark.text.compiled import compiled
from tollspark.text.product import csr_arrays

# Every pair is compared in blocks of one size, or large sources would look less similar just for being large.
BLOCK_POSTS, MAX_BLOCKS = 100, 5
# With fewer posts nearly every term passes for a search term, and any two collections would look identical.
_MIN_POSTS = 10
# A term in this share of one side's posts, and far rarer in the other's, is taken for the search term.
_SEARCH_TERM_SHARE, _SEARCH_TERM_RATIO = 0.2, 5


class HSimilarity:
    """Compares collections given as (posts, terms) matrices with rows in random order. Not thread-safe."""

    def __init__(self, n_terms: int) -> None:
        self._counts = np.zeros((2, n_terms), np.int16)

    def between(self, source: sparse.csr_matrix, target: sparse.csr_matrix) -> float:
        """Twice the held-out error, in [0, 1]."""
        sizes = source.shape[0], target.shape[0]
        block = min(*sizes, BLOCK_POSTS)
        if block < _MIN_POSTS:
            return 0.0
        arrays = (*csr_arrays(source)[:2], *csr_arrays(target)[:2])
        separations = [
            _separation(*arrays, index % (sizes[0] // block), index % (sizes[1] // block), block, self._counts)
            for index in range(min(max(sizes) // block, MAX_BLOCKS))
        ]
        # A smaller block trains a weaker classifier; this power levels the similarities of real collections.
        separation = sum(separations) / len(separations) * (BLOCK_POSTS / block) ** 0.3
        return min(1.0, math.erfc(separation / 2 / math.sqrt(2)))


@compiled
def _separation(
    source_starts: np.ndarray,
    source_terms: np.ndarray,
    target_starts: np.ndarray,
    target_terms: np.ndarray,
    source_block: int,
    target_block: int,
    size: int,
    counts: np.ndarray,
) -> float:
    """The distance between the two sides' mean leave-one-out scores, in standard deviations."""
    starts = (source_starts[source_block * size :], target_starts[target_block * size :])
    terms = (source_terms, target_terms)
    logs = np.empty(size + 1)
    for count in range(size + 1):
        logs[count] = math.log(count + 1)
    for side in range(2):
        for term in terms[side][starts[side][0] : starts[side][size]]:
            counts[side, term] += 1
    separation = variance = 0.0
    overlap = False
    for side in range(2):
        total = squares = 0.0
        for post in range(size):
            score = 0.0
            held = terms[side][starts[side][post] : starts[side][post + 1]]
            for term in held:
                own, other = counts[side, term] - 1, counts[1 - side, term]
                overlap |= other > 0
                most, least = max(own, other), min(own, other)
                if most < _SEARCH_TERM_SHARE * size or most < _SEARCH_TERM_RATIO * least:
                    score += logs[own] - logs[other]
            score /= math.sqrt(max(len(held), 1))
            total += score
            squares += score * score
        separation += total / size
        variance += (squares / size - (total / size) ** 2) / 2
    for side in range(2):
        for term in terms[side][starts[side][0] : starts[side][size]]:
            counts[side, term] = 0
    if not overlap:
        return math.inf
    return separation / math.sqrt(max(variance, 1e-12))
