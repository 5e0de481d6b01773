import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from tests import synthetic
from tollspark.learn.scl import MVPCA, SCL, SFA, _masked_ridge, top_directions

every_representation = pytest.mark.parametrize("representation", [SCL, SFA, MVPCA])
LABELS = np.arange(600) % 2


def planted():
    """Columns 0-9 are shared, 10-29 the source's own and 30-49 the target's. Odd columns go with label 1."""
    chances = np.where(LABELS[:, None] == np.arange(50) % 2, 0.3, 0.03)
    block = np.digitize(np.arange(50), [10, 30])
    return synthetic.term_matrix(chances * (block != 2), 1), synthetic.term_matrix(chances * (block != 1), 2)


@every_representation
def test_corresponding_terms_land_together(representation):
    source, target = planted()
    shared = representation(n_components=2).fit(source, LABELS, target)
    assert sorted(shared.pivots_) == list(range(10))
    places = shared.transform(sparse.identity(50, format="csr"))
    nearest = np.linalg.norm(places[30:, None] - places[10:30], axis=2).argmin(axis=1)
    assert np.mean(nearest % 2 == np.arange(20) % 2) >= 0.9


@every_representation
def test_it_transfers_to_posts_without_shared_terms(representation):
    source, target = planted()
    shared, own_only = representation(n_components=2).fit(source, LABELS, target), target @ np.diag(np.arange(50) >= 30)
    assert LogisticRegression().fit(source, LABELS).score(own_only, LABELS) == 0.5
    adapted = LogisticRegression().fit(np.hstack([source.toarray(), shared.transform(source)]), LABELS)
    assert adapted.score(np.hstack([own_only, shared.transform(own_only)]), LABELS) > 0.85


@every_representation
def test_a_term_in_every_post_is_no_pivot(representation):
    source, target = (sparse.hstack([rows, np.ones((600, 1))], format="csr") for rows in planted())
    shared = representation().fit(source, LABELS, target)
    assert sorted(shared.pivots_) == list(range(10))
    assert np.isfinite(shared.transform(target)).all()


@every_representation
def test_no_shared_terms_give_no_features(representation):
    source, target = (rows[:, 10:] for rows in planted())
    assert representation().fit(source, LABELS, target).transform(target).shape == (600, 0)


@every_representation
def test_a_pivot_is_not_predicted_from_a_term_that_contains_it(representation):
    """Column 0 is the only pivot, and 1 a pair that contains it. Column 2 merely tends to occur with it."""
    pivot = synthetic.term_matrix(0.1 + 0.6 * LABELS[:, None]).toarray()
    others = synthetic.term_matrix(np.hstack([0.4 * pivot, 0.1 + 0.3 * pivot]), 1)
    rows = sparse.hstack([pivot, others], format="csr")
    shared = representation(n_pivots=1).fit(rows, LABELS, rows)
    assert shared.pivots_.tolist() == [0]
    assert (shared.components_[:, 0] != 0).tolist() == [False, False, True]


def test_the_joint_ridge_fit_converges_to_separate_ones():
    generator, rows = np.random.default_rng(0), synthetic.term_matrix(np.full((100, 12), 0.3))
    wanted, allowed = generator.normal(size=(100, 3)).astype(np.float32), generator.random((12, 3)) < 0.7
    weights = _masked_ridge(rows, wanted - wanted.mean(axis=0), allowed, 5.0, 15)
    assert not weights[~allowed].any()
    for pivot, mask in enumerate(allowed.T):
        expected = Ridge(5.0).fit(rows.toarray()[:, mask], wanted[:, pivot]).coef_
        np.testing.assert_allclose(weights[mask, pivot], expected, atol=1e-4)


def test_directions_are_the_top_singular_vectors():
    matrix = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    np.testing.assert_allclose(
        np.abs(top_directions(matrix, 3).T @ np.linalg.svd(matrix)[0][:, :3]), np.eye(3), atol=1e-4
    )
    assert top_directions(0 * matrix, 3).shape == (40, 0)
