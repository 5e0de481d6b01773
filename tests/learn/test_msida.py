import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from tests import synthetic
from tollspark.learn.msida import MSIDA, cross_fit


def members(*chances):
    """Two-class log-odds, from each member's probabilities of the higher class."""
    return np.log(np.stack([1 - np.array(chances), np.array(chances)], axis=-1))


def fitted(log_odds, first, later, max_rounds=5, **given):
    """Posts without words leave the target classifier at zero, so each round can be followed by hand."""
    msida = MSIDA(first, later, per_class=False, max_rounds=max_rounds)
    return msida.fit(sparse.csr_matrix((log_odds.shape[1], 3)), log_odds, **given)


ONE = members([0.95, 0.08, 0.7, 0.35, 0.52])


@pytest.mark.parametrize(
    ("first", "later", "max_rounds", "rounds", "reason"),
    [
        (0.8, 0.2, 5, [0, 0, 1, 1, np.nan], "none_confident"),
        (0.85, 0.0, 5, [0, 1, 1, 1, 1], "all_labelled"),
        (0.35, 0.0, 0, [0, 0, 0, np.nan, np.nan], "max_rounds"),
    ],
)
def test_thresholds_and_stop_reasons(first, later, max_rounds, rounds, reason):
    msida = fitted(ONE, first, later, max_rounds)
    np.testing.assert_array_equal(msida.round_labelled_, rounds)
    np.testing.assert_array_equal(msida.pseudo_labels_, np.where(np.isnan(rounds), np.nan, [1, 0, 1, 0, 1]))
    assert msida.stop_reason_ == reason


def test_the_vote_can_veto_and_known_labels_stand():
    msida = fitted(ONE, 0.2, 1, vote=np.array([1, 1, 1, 0, 0]), known=np.array([0, np.nan, np.nan, np.nan, 0]))
    np.testing.assert_array_equal(msida.pseudo_labels_, [0, np.nan, 1, 0, 0])


def test_the_weight_update_by_hand():
    msida = fitted(members([0.99, 0.9, 0.2], [0.99, 0.5, 0.5]), 0.9, 0.1)
    # The last two posts come in round 1, as 1 and 0. The target classifier repeats the ensemble: odds of 3 and 1/2.
    losses = np.array([0.1**2 + 0.2**2, 0.5**2 + 0.5**2, (1 / 4) ** 2 + (1 / 3) ** 2]) / 2
    assert [entry["added"] for entry in msida.history_] == [[0, 1], [1, 1]]
    np.testing.assert_allclose([entry["weights"] for entry in msida.history_], [[1 / 3] * 3, softmax(-0.5 * losses)])


def test_without_a_confident_post_it_is_the_plain_ensemble():
    log_odds, rows = np.random.default_rng(0).normal(size=(2, 30, 3)), synthetic.term_matrix(np.full((30, 9), 0.3))
    msida, plain = (
        MSIDA(first_threshold=1).fit(rows, log_odds, np.array([3, 1])),
        0.75 * log_odds[0] + 0.25 * log_odds[1],
    )
    assert (msida.stop_reason_, msida.target_weight_, msida.history_) == ("none_confident", 0, [])
    np.testing.assert_allclose(msida.log_odds_, plain)
    np.testing.assert_array_equal(msida.predict(rows, log_odds), plain.argmax(axis=1))


def test_per_class_confidence_starves_no_class():
    log_odds = members([0.99, 0.98, 0.97, 0.96, 0.45, 0.44, 0.43, 0.42])
    msida = MSIDA(max_rounds=0).fit(sparse.csr_matrix((8, 3)), log_odds)
    assert np.flatnonzero(msida.round_labelled_ == 0).tolist() == [0, 1, 6, 7]


def test_cross_fitting_leaves_a_post_out():
    rows, labels, folds = synthetic.term_matrix(np.full((40, 15), 0.3)), np.arange(40) // 20, np.arange(40) % 4
    before, after = (
        cross_fit(rows, np.eye(2)[ranks], np.zeros((40, 2)), folds, 0.5, np.zeros((15, 4, 2), np.float32))
        for ranks in (labels, labels ^ (folds == 0))
    )
    np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
    assert np.abs(before - after)[folds != 0].max() > 0.1


@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_it_learns_the_targets_own_words(n_classes, residual):
    labels, log_odds = synthetic.calibrated_log_odds(900, np.full(n_classes, 1 / n_classes), 1.2)
    rows = synthetic.term_matrix(np.where(labels[:, None] == np.arange(30) % n_classes, 0.5, 0.03), 1)
    msida = MSIDA(residual=residual).fit(rows, log_odds[None])
    assert np.mean(msida.labels_ == labels) > np.mean(log_odds.argmax(axis=1) == labels) + 0.05
    by_planted_class = msida.coef_.mean(axis=1).reshape(-1, n_classes, n_classes).mean(axis=0)
    np.testing.assert_array_equal(by_planted_class.argmax(axis=0), np.arange(n_classes))
    own = np.einsum("nd,dnk->nk", rows.toarray(), msida.coef_[:, np.arange(900) % 4])
    np.testing.assert_allclose(
        msida.member_weights_ * log_odds + msida.target_weight_ * own, msida.log_odds_, atol=1e-4
    )
