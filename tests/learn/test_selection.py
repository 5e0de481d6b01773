import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from tests import synthetic
from tollspark.learn.pivots import PivotStatistics, choose_pivots, mutual_information
from tollspark.learn.selection import Choice, SourceSelector, choose_sources, merge_small

SIMILARITIES = np.array([0.5, 0.9, 0.8, 0.1])
PIVOTS = [np.arange(8, 12), np.arange(10), np.arange(10), np.arange(20, 40)]


def using(first, last, seed):
    return synthetic.term_matrix(np.tile(0.06 * np.isin(np.arange(150), range(first, last)), (500, 1)), seed)


def test_of_two_near_identical_sources_and_a_third_the_third_is_taken():
    """Theorem 2 of the MSIDA paper."""
    selector = SourceSelector(n_sources=2).fit([using(0, 80, 1), using(0, 80, 2), using(60, 140, 3)], using(0, 100, 4))
    assert selector.similarities_[2] < selector.similarities_[:2].min()
    assert selector.selected_.tolist() == [selector.similarities_.argmax(), 2]
    assert selector.complementarity_.tolist() == [1, 0.5]


def test_it_says_when_it_filled_up():
    chosen = choose_sources(SIMILARITIES, PIVOTS.__getitem__, 9, 0.05)
    assert chosen == [Choice(1, 1), Choice(0, 0.5), Choice(3, 1), Choice(2, 0, filled=True)]
    assert choose_sources(SIMILARITIES, PIVOTS.__getitem__, 0, 0.05) == []


@pytest.mark.parametrize(("strategy", "expected"), [("greedy", [1, 0]), ("similar", [1, 2]), ("complementary", [3, 1])])
def test_strategies(strategy, expected):
    assert [choice.source for choice in choose_sources(SIMILARITIES, PIVOTS.__getitem__, 2, 0.05, strategy)] == expected


def test_the_random_strategy_follows_its_seed():
    first, again = (
        [choose_sources(SIMILARITIES, PIVOTS.__getitem__, 1, 0, "random", s)[0].source for s in range(30)] for _ in "ab"
    )
    assert first == again
    assert set(first) == {0, 1, 2, 3}


def test_small_sources_are_joined_by_the_most_similar():
    sizes = np.array([50, 10, 60, 500])
    assert merge_small([1, 3], SIMILARITIES, sizes, 70) == [[1, 2], [3]]
    assert merge_small([1, 3], SIMILARITIES, sizes, 1000) == [[1, 2, 0], [3]]
    assert merge_small([1, 3], SIMILARITIES, sizes, 0) == [[1], [3]]


def test_pivot_statistics_equal_counting():
    rows, labels = 2.5 * synthetic.term_matrix(np.full((60, 40), 0.06)), np.arange(60) % 3
    held, statistics = rows.toarray() > 0, PivotStatistics.of(rows, labels, 4)
    terms = np.flatnonzero(held.sum(axis=0) >= 2)
    np.testing.assert_array_equal(statistics.terms, terms)
    np.testing.assert_array_equal(statistics.counts, held.sum(axis=0)[terms])
    np.testing.assert_array_equal(
        statistics.counts_by_class.T, [held[labels == k].sum(axis=0)[terms] for k in range(4)]
    )
    assert sorted(statistics.most_frequent(5).counts) == sorted(statistics.counts)[-5:]


def test_a_pairs_pivots_are_frequent_in_both():
    one = PivotStatistics(100, np.array([1, 2, 3, 4]), np.array([90, 40, 20, 99]), np.zeros((4, 0)))
    other = PivotStatistics(10, np.array([1, 2, 3, 5]), np.array([1, 3, 9, 9]), np.zeros((4, 0)))
    assert one.frequent_with(other, 2).tolist() == other.frequent_with(one, 2).tolist() == [2, 3]


def test_pivots_are_ranked_by_mutual_information():
    labels = np.arange(90) % 3
    rows = synthetic.term_matrix(np.random.default_rng(1).random((3, 12))[labels])
    held = rows.toarray().astype(int)
    expected = np.array([mutual_info_score(labels, column) for column in held.T])
    np.testing.assert_allclose(mutual_information(held.T @ np.eye(3)[labels], np.full(3, 30)), expected, atol=1e-9)
    np.testing.assert_array_equal(choose_pivots(rows, labels, rows, 5, 1), np.argsort(-expected)[:5])
