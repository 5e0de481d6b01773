"""Choosing the sources for a target (MSIDA paper, Algorithm 1)."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from tollspark.learn.pivots import PivotStatistics
from tollspark.learn.similarity import HSimilarity


@dataclass(frozen=True)
class Choice:
    """A chosen source's index, and the share of its pivots that were new when it was taken."""

    source: int
    complementarity: float
    filled: bool = False
    """Taken for similarity alone, because too few sources were complementary."""


def choose_sources(
    similarities: np.ndarray,
    pivots_of: Callable[[int], np.ndarray],
    n_sources: int,
    min_complementarity: float,
    strategy: str = "greedy",
    seed: int = 0,
) -> list[Choice]:
    """Go down the sources by similarity, taking each whose pivots are new enough.

    Complementarity is the share of a source's pivots that no chosen source has.
    """
    pivots = functools.cache(lambda source: frozenset(pivots_of(source).tolist()))
    remaining = np.argsort(-np.asarray(similarities), kind="stable").tolist()
    if strategy == "random":
        np.random.default_rng(seed).shuffle(remaining)
    chosen: list[Choice] = []
    covered: set[int] = set()

    def novelty(source: int) -> float:
        return len(pivots(source) - covered) / max(len(pivots(source)), 1)

    passed_over: list[int] = []
    while len(chosen) < n_sources and (remaining or passed_over):
        if strategy == "complementary":
            remaining.sort(key=lambda source: -len(pivots(source) - covered))
        filled = not remaining
        source = (passed_over if filled else remaining).pop(0)
        if strategy == "greedy" and chosen and not filled and novelty(source) <= min_complementarity:
            passed_over.append(source)
        else:
            chosen.append(Choice(source, novelty(source), filled))
            covered |= pivots(source)
    return chosen


def merge_small(chosen: Sequence[int], similarities: np.ndarray, sizes: np.ndarray, at_least: int) -> list[list[int]]:
    """A group per chosen source: while one is too small, the smallest gets the most similar unused source."""
    groups = [[source] for source in chosen]
    totals = [sizes[source] for source in chosen]
    for source in np.argsort(-np.asarray(similarities), kind="stable").tolist():
        if not groups or min(totals) >= at_least:
            break
        if source not in chosen:
            smallest = int(np.argmin(totals))
            groups[smallest].append(source)
            totals[smallest] += sizes[source]
    return groups


class SourceSelector(BaseEstimator):
    """Greedy top-K selection by H-similarity and complementarity. It needs no labels.

    Attributes
    ----------
    similarities_ : (n_sources_given,) H-similarity of each source to the target.
    selected_ : indices of the chosen sources, in the order they were taken.
    complementarity_ : for each of those, the share of its pivots that were new.
    """

    def __init__(self, n_sources: int = 5, min_complementarity: float = 0.05, n_pivots: int = 300) -> None:
        self.n_sources = n_sources
        self.min_complementarity = min_complementarity
        self.n_pivots = n_pivots

    def fit(self, sources: Sequence[sparse.csr_matrix], target: sparse.csr_matrix) -> "SourceSelector":
        """Each collection is a (posts, terms) matrix over one vocabulary, with its rows in random order."""
        sources, target = [sparse.csr_matrix(source) for source in sources], sparse.csr_matrix(target)
        if any(source.shape[1] != target.shape[1] for source in sources):
            raise ValueError("The sources and the target must have the same columns.")
        measure, statistics = HSimilarity(target.shape[1]), PivotStatistics.of(target)
        self.similarities_ = np.array([measure.between(source, target) for source in sources])
        choices = choose_sources(
            self.similarities_,
            lambda source: PivotStatistics.of(sources[source]).frequent_with(statistics, self.n_pivots),
            self.n_sources,
            self.min_complementarity,
        )
        self.selected_ = np.array([choice.source for choice in choices])
        self.complementarity_ = np.array([choice.complementarity for choice in choices])
        return self
