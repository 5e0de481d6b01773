import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from tollspark.learn.logistic import fit_logistic, fit_ordinal, to_ranks, to_signs

ROWS = sparse.random(80, 15, 0.3, "csr", np.float32, 0)


def test_hard_labels_equal_scikit_learn():
    labels = np.random.default_rng(0).integers(3, size=80)
    expected = LogisticRegression(C=2, fit_intercept=False, tol=1e-9).fit(ROWS.astype(float), labels).coef_.T
    np.testing.assert_allclose(fit_logistic(ROWS, np.eye(3)[labels], 0.5, tolerance=0), expected, atol=3e-3)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_soft_weighted_targets_with_offsets_equal_a_generic_solver(n_classes):
    generator = np.random.default_rng(n_classes)
    targets = generator.dirichlet(np.full(n_classes, 0.3), 80) * generator.integers(3, size=(80, 1))
    offsets, weights = generator.normal(size=(80, n_classes)), cp.Variable((15, n_classes))
    scores = ROWS.astype(float) @ weights + offsets
    loss = targets.sum(axis=1) @ cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(targets, scores))
    least = cp.Problem(cp.Minimize(loss + 0.15 * cp.sum_squares(weights))).solve(cp.CLARABEL)
    np.testing.assert_allclose(fit_logistic(ROWS, targets, 0.3, offsets, tolerance=0), weights.value, atol=1e-2)
    for start in (None, generator.normal(size=weights.shape)):
        usual = fit_logistic(ROWS, targets, 0.3, offsets, start)
        reached = -np.sum(targets * log_softmax(ROWS @ usual + offsets, axis=1)) + 0.15 * np.sum(usual**2)
        assert reached == pytest.approx(least, rel=2e-3)


def test_nothing_to_learn_from_gives_zero_weights():
    assert not fit_logistic(ROWS, np.zeros((80, 3)), 1).any()
    assert not fit_logistic(ROWS[:0], np.zeros((0, 3)), 1).any()
    assert fit_logistic(ROWS[:, :0], np.ones((80, 3)), 1).shape == (0, 3)


def test_signs_are_the_thresholds_passed():
    signs = to_signs(np.array([0, 1, 3]), 4)
    assert signs.tolist() == [[-1, -1, -1], [1, -1, -1], [1, 1, 1]]
    assert to_ranks(signs).tolist() == [0, 1, 3]


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_the_ordinal_fit_equals_a_binary_one_on_extended_rows(n_classes):
    generator, size = np.random.default_rng(0), n_classes - 1
    rows = generator.normal(size=(300, 4))
    ranks = np.digitize(rows @ [1, -1, 0.5, 0] + generator.normal(0, 0.3, 300), np.linspace(-1, 2, size))
    extended = np.array([[*row, *(5 * np.eye(size)[k])] for row in rows for k in range(size)])
    # Two penalised weight vectors are one with half the penalty.
    binary = LogisticRegression(C=2, fit_intercept=False).fit(extended, [r > k for r in ranks for k in range(size)])
    weights, intercepts = fit_ordinal(sparse.csr_matrix(rows), ranks, n_classes, 1.0)
    predicted = (rows @ weights + intercepts).argmax(axis=1)
    assert np.mean(predicted == binary.predict(extended).reshape(300, size).sum(axis=1)) > 0.98
    assert np.mean(predicted == ranks) > 0.75
