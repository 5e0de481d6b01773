import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize

from tests import synthetic
from tollspark.learn.toll import TOLL, LabelSpace

# Shares, posts, and how many of those have a known label.
CASES = [
    ((0.5, 0.5), 14, 0),
    ((0.25, 0.75), 19, 3),
    ((1 / 3,) * 3, 15, 0),
    ((0.5, 0.2, 0.3), 22, 2),
    ((0.25,) * 4, 12, 0),
    ((0.25, 0.25, 0.125, 0.375), 19, 3),
]
BAND = 0.4


def problem(n_classes, n_posts, n_known, seed):
    generator = np.random.default_rng(seed)
    rows = normalize(sparse.random(n_posts, 25, 0.25, "csr", np.float32, seed))
    known = np.full(n_posts, np.nan)
    known[generator.choice(n_posts, n_known, replace=False)] = generator.integers(n_classes, size=n_known)
    return rows, generator.normal(size=(3, n_posts)), known


def label_space(scores, shares, known):
    """Every candidate, as a flat vector of signs."""
    free, vectors = np.flatnonzero(np.isnan(known)), []
    allowed = [
        [n for n in range(len(free) + 1) if abs(n - s * len(free)) <= BAND * s * len(free) + 1e-9] for s in shares
    ]
    for member, sizes in itertools.product(scores, itertools.product(*allowed)):
        if sum(sizes) == len(free):
            labels = known.copy()
            labels[free[np.argsort(member[free])]] = np.repeat(np.arange(len(shares)), sizes)
            vectors.append([1 if label > k else -1 for label in labels for k in range(len(shares) - 1)])
    return np.array(vectors)


def gram(rows, n_classes):
    dense, size = rows.toarray().astype(float), n_classes - 1
    return np.kron(dense @ dense.T, np.ones((size, size))) + np.kron(np.ones((len(dense),) * 2), np.eye(size))


def exact_objective(rows, n_classes, vectors, cost):
    """By the minimax theorem, minus half the least over α of the largest candidate's value."""
    values, directions = np.linalg.eigh(gram(rows, n_classes))
    root = (directions * np.sqrt(np.abs(values)))[:, values > 1e-9].T
    alpha, bound = cp.Variable(vectors.shape[1]), cp.Variable()
    limits = [alpha >= 0, alpha <= cost / alpha.size, cp.sum(alpha) == 1]
    cp.Problem(cp.Minimize(bound), limits + [cp.norm(root * y @ alpha) <= bound for y in vectors]).solve(cp.CLARABEL)
    return -(bound.value**2) / 2


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("shares", "n_posts", "n_known"), CASES)
def test_the_objective_equals_a_generic_solvers(shares, n_posts, n_known, seed):
    rows, scores, known = problem(len(shares), n_posts, n_known, seed)
    exact = exact_objective(rows, len(shares), label_space(scores, shares, known), cost=2)
    tight = TOLL(len(shares), shares, BAND, 2, max_rounds=80, tolerance=1e-5, max_steps=60).fit(rows, scores, known)
    assert tight.objective_ == pytest.approx(exact, rel=1e-3)
    usual = TOLL(len(shares), shares, BAND).fit(rows, scores, known)
    assert usual.objective_ == pytest.approx(exact, rel=0.05)
    assert usual.member_weights_.sum() == pytest.approx(1)
    np.testing.assert_array_equal(usual.labels_[~np.isnan(known)], known[~np.isnan(known)])


@pytest.mark.parametrize(("shares", "n_posts", "n_known"), CASES)
def test_the_most_violated_candidate_equals_brute_force(shares, n_posts, n_known):
    for seed in range(10):
        rows, scores, known = problem(len(shares), n_posts, n_known, seed)
        alpha = np.random.default_rng(seed).dirichlet(np.ones(n_posts * (len(shares) - 1)))
        vectors, matrix = label_space(scores, shares, known), gram(rows, len(shares))
        values = [alpha @ (matrix * np.outer(y, y)) @ alpha for y in vectors]
        space = LabelSpace(scores, np.array(shares), BAND, known)
        candidate, value = space.most_violated(rows, alpha.reshape(n_posts, -1))
        assert value == pytest.approx(max(values))
        np.testing.assert_array_equal(space.signs(candidate).ravel(), vectors[np.argmax(values)])


@pytest.mark.parametrize("n_classes", [2, 3, 5, 7, 11])
def test_the_large_search_returns_an_allowed_candidate_and_its_value(n_classes):
    rows, scores, known = problem(n_classes, 660, 0, n_classes)
    alpha = np.random.default_rng(0).random((660, n_classes - 1))
    space = LabelSpace(scores, np.full(n_classes, 1 / n_classes), BAND, known)
    candidate, value = space.most_violated(rows, alpha)

    def value_of(signs):
        return np.sum((rows.T @ (alpha * signs).sum(axis=1)) ** 2) + np.sum((alpha * signs).sum(axis=0) ** 2)

    sizes = np.diff([0, *candidate.cuts, 660])
    assert np.all(np.abs(sizes * n_classes / 660 - 1) <= BAND + 1e-9)
    assert value == pytest.approx(value_of(space.signs(candidate)))
    assert value > value_of(space.signs(candidate._replace(cuts=np.arange(1, n_classes) * 660 // n_classes)))


@pytest.mark.parametrize("seed", range(5))
def test_two_class_labels_are_the_top_eigenvectors_signs(seed):
    rows, scores, known = problem(2, 40, 0, seed)
    scores = scores[0] + 0.8 * scores
    toll, space = TOLL().fit(rows, scores), LabelSpace(scores, np.array([0.5, 0.5]), BAND, known)
    vectors = np.hstack([space.signs(candidate) for candidate in toll.candidates_])
    top = np.linalg.eigh(vectors * toll.weights_ @ vectors.T)[1][:, -1]
    assert len(toll.candidates_) > 1
    np.testing.assert_array_equal(toll.labels_, top * np.sign(top @ scores.mean(axis=0)) > 0)


@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_the_member_that_follows_the_clusters_wins(n_classes):
    generator, labels = np.random.default_rng(0), np.arange(240) % n_classes
    rows = normalize(synthetic.term_matrix(0.03 + 0.4 * (labels[:, None] == np.arange(60) % n_classes)))
    scores = np.array([generator.normal(size=240), labels + generator.normal(0, 0.2, 240)])
    toll = TOLL(n_classes, band=0.05).fit(rows, scores)
    assert toll.member_weights_[1] > 0.7
    assert np.mean(toll.labels_ == labels) > 0.9
    assert np.mean(toll.predict(scores) == toll.labels_) > 0.98


@pytest.mark.parametrize("n_classes", [2, 3, 11])
@pytest.mark.parametrize("n_posts", [1, 2, 5])
def test_fewer_posts_than_classes(n_classes, n_posts):
    rows, scores, _ = problem(n_classes, n_posts, 0, 0)
    toll = TOLL(n_classes).fit(rows, scores[0])
    assert np.isfinite(toll.objective_)
    assert np.all(np.diff(toll.labels_[np.argsort(scores[0])]) >= 0)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_all_labels_known(n_classes):
    rows, scores, known = problem(n_classes, 12, 12, 0)
    np.testing.assert_array_equal(TOLL(n_classes).fit(rows, scores, known).labels_, known)


@pytest.mark.parametrize("shares", [(0, 1), (1, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0, 1, 0)])
def test_a_class_of_share_zero_stays_empty(shares):
    rows, scores, _ = problem(len(shares), 30, 0, 0)
    assert set(TOLL(len(shares), shares).fit(rows, scores).labels_) == set(np.flatnonzero(shares))


def test_posts_without_features_are_cut_by_their_ranking():
    toll = TOLL(band=0).fit(sparse.csr_matrix((6, 4)), np.arange(6))
    assert toll.labels_.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("settings", "known", "message"),
    [
        ({"cost": 1}, None, "cost"),
        ({}, [0, 1], "same posts"),
        ({"n_classes": 2, "shares": (1, 1, 1)}, None, "shares"),
        ({"n_classes": 3, "shares": (1, 1)}, None, "shares"),
        ({"shares": (0, 0)}, None, "shares"),
        ({}, [-1] * 6, "ranks"),
    ],
)
def test_bad_arguments_are_refused(settings, known, message):
    with pytest.raises(ValueError, match=message):
        TOLL(**settings).fit(*problem(2, 6, 0, 0)[:2], known)
