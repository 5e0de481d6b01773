import numpy as np
import pytest
from scipy import sparse
from scipy.stats import norm

from tests import synthetic
from tollspark.learn.similarity import BLOCK_POSTS, HSimilarity


def collection(shift, seed, n_posts=500):
    """Uses 100 of 200 terms; `shift` of those are not the unshifted collection's."""
    return synthetic.term_matrix(np.tile(0.08 * np.roll(np.arange(200) < 100, shift), (n_posts, 1)), seed)


def test_similarity_falls_with_the_shift():
    measure = HSimilarity(200)
    found = [measure.between(collection(shift, 1), collection(0, 2)) for shift in (0, 15, 30, 60, 100)]
    assert found[0] > 0.85
    assert found[-1] < 0.02
    assert np.all(np.diff(found) < 0)


def test_a_search_term_is_ignored():
    source, target, measure = collection(15, 1), collection(0, 2), HSimilarity(200)
    searched = target.toarray()
    searched[:, -1] = 1
    assert measure.between(source, sparse.csr_matrix(searched)) == pytest.approx(
        measure.between(source, target), abs=0.02
    )


def test_size_does_not_change_similarity():
    small, large = (HSimilarity(200).between(collection(30, 1, size), collection(0, 2)) for size in (120, 3000))
    assert small == pytest.approx(large, abs=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_leave_one_out_equals_refitting_without_each_post(seed):
    sides = [collection(30, seed, BLOCK_POSTS).toarray(), collection(0, seed + 9, BLOCK_POSTS).toarray()]
    scores = np.zeros((2, BLOCK_POSTS))
    for side, post in np.ndindex(scores.shape):
        counts = np.array([np.delete(sides[side], post, axis=0).sum(axis=0), sides[1 - side].sum(axis=0)])
        searched = (counts.max(axis=0) >= BLOCK_POSTS / 5) & (counts.max(axis=0) >= 5 * counts.min(axis=0))
        weights, row = np.log((counts[0] + 1) / (counts[1] + 1)) * ~searched, sides[side][post]
        scores[side, post] = row @ weights / np.sqrt(max(row.sum(), 1))
    error = norm.cdf(-scores.mean() / np.sqrt(scores.var(axis=1).mean()))
    assert HSimilarity(200).between(*map(sparse.csr_matrix, sides)) == pytest.approx(2 * error, rel=1e-4)


@pytest.mark.parametrize("n_posts", [0, 1, 5])
def test_too_few_posts_are_similar_to_nothing(n_posts):
    assert HSimilarity(200).between(collection(0, 1), collection(0, 2, n_posts)) == 0


def test_collections_that_share_no_term_are_not_similar():
    """Even when every term is masked as a search term."""
    source, target = np.zeros((2, 100, 200))
    source[:, :5] = target[:, 5:10] = 1
    assert HSimilarity(200).between(sparse.csr_matrix(source), sparse.csr_matrix(target)) < 0.1
