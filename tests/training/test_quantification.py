import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from tests import synthetic
from tollspark.model.shares import (
    Anchor,
    Quantifier,
    ShareEstimator,
    arcsine,
    estimate_shares,
    nearest_shares,
    offsets_for,
    powered_by_labels,
)
from tollspark.training.calibration import best_f1_labels

CALM = np.array([0.15, 0.55, 0.3])


@pytest.mark.parametrize("mix", [(0.15, 0.85), (0.6, 0.3, 0.1), (0.05, 0.1, 0.2, 0.4, 0.25)])
def test_a_planted_mix_is_recovered_better_than_by_counting(mix):
    _, log_odds = synthetic.calibrated_log_odds(5000, mix, 2.2)
    shares = estimate_shares(log_odds, np.full(len(mix), 1 / len(mix)))
    np.testing.assert_allclose(shares, mix, atol=0.05)
    assert np.abs(shares - mix).sum() < np.abs(np.bincount(log_odds.argmax(axis=1)) / 5000 - mix).sum()
    np.testing.assert_allclose(
        softmax(log_odds + offsets_for(log_odds, shares), axis=1).mean(axis=0), shares, atol=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_nearest_shares_are_a_generic_solvers(seed):
    values = np.random.default_rng(seed).normal(0.2, 0.5, 5)
    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    found = minimize(lambda x: np.sum((x - values) ** 2), np.full(5, 0.2), bounds=[(0, 1)] * 5, constraints=whole)
    np.testing.assert_allclose(nearest_shares(values), found.x, atol=2e-3)


def day(mix, n_posts, seed, anchor=CALM):
    """The true shares of some posts, and their sums under a weak model that is calibrated to the anchor."""
    labels, log_odds = synthetic.calibrated_log_odds(n_posts, mix, 1.2, seed)
    probabilities = softmax(log_odds + np.log(anchor), axis=1)
    counts = np.bincount(log_odds.argmax(axis=1), minlength=len(mix))
    return np.bincount(labels, minlength=len(mix)) / n_posts, (counts, probabilities.sum(axis=0)), probabilities


def anchored(mix=CALM):
    true, group, probabilities = day(mix, 2000, 0, mix)
    quantifier, error = Quantifier.of(probabilities, 1), np.full(len(mix), 0.2)
    return ShareEstimator.around(true, probabilities.argmax(axis=1), probabilities, error, quantifier), group


@pytest.mark.parametrize("calm", [(0.2, 0.8), CALM, (0.1, 0.15, 0.3, 0.3, 0.15)])
def test_a_crisis_shows_at_its_size_where_counting_halves_it(calm):
    estimator, _ = anchored(calm := np.array(calm))
    true, group, _ = day(np.append(0.85, 0.15 * calm[1:] / calm[1:].sum()), 1000, 1, calm)
    assert estimator.estimate(*group).value[0] == pytest.approx(true[0], abs=0.1)
    assert group[0][0] / 1000 < true[0] - 0.15 or len(calm) == 2


def test_a_change_is_covered_and_is_better_known_than_its_level():
    (estimator, whole), generator, covered = anchored(), np.random.default_rng(0), []
    for seed in range(1, 101):
        true, group, _ = day(generator.dirichlet([2, 2, 2]), 300, seed)
        (_, low, high), level = estimator.change(*group), estimator.estimate(*group)
        covered.append((low <= true - estimator.shares) & (true - estimator.shares <= high))
        assert (high - low).mean() < (level.high - level.low).mean()
    assert 0.87 <= np.mean(covered) < 1
    assert not np.any(estimator.change(*whole))
    assert [end.tolist() for end in estimator.estimate(np.zeros(3), np.zeros(3))[1:]] == [[0] * 3, [1] * 3]


@pytest.mark.parametrize("n_posts", [5, 300])
def test_calm_days_show_no_swing(n_posts):
    estimator, _ = anchored()
    days = [day(CALM, n_posts, seed)[1] for seed in range(1, 101)]
    found = [estimator.difference(today, yesterday) for today, yesterday in zip(days[1:], days, strict=False)]
    assert np.mean([(low > 0) | (high < 0) for _, low, high in found]) <= 0.13


def powered(n_labels, separation, bias, then=None):
    """Coverage, mean half-width and mean shares over repeated draws, when the label-free estimate is off by `bias`."""
    mix, generator, found = np.array([0.7, 0.2, 0.1]), np.random.default_rng(0), []
    labels, log_odds = synthetic.calibrated_log_odds(600, mix, separation)
    truth = np.bincount(labels) / 600
    pool = (labels, log_odds) if then is None else synthetic.calibrated_log_odds(4000, then, separation, 1)
    for _ in range(40):
        drawn, free = (
            generator.choice(len(pool[0]), n_labels),
            Anchor(truth + bias * np.array([-1, 0, 1]), np.full(3, 0.2)),
        )
        found.append(powered_by_labels(free, log_odds, pool[1][drawn], pool[0][drawn], 1))
    shares, errors = (np.array([getattr(one, name) for one in found]) for name in ("shares", "error"))
    return np.mean(np.abs(arcsine(shares) - arcsine(truth)) <= errors), errors.mean(), shares.mean(axis=0)


@pytest.mark.parametrize("bias", [0, 0.3])
@pytest.mark.parametrize("separation", [0.5, 2.5])
@pytest.mark.parametrize("n_labels", [25, 100])
def test_prediction_powered_intervals_cover(n_labels, separation, bias):
    assert powered(n_labels, separation, bias)[0] >= 0.8


def test_they_narrow_with_more_labels_and_with_a_better_model():
    assert 0.2 > powered(50, 0.5, 0)[1] > powered(50, 2.5, 0)[1] > powered(300, 2.5, 0)[1]


def test_labels_from_a_calm_week_do_not_pin_a_crisis():
    coverage, _, shares = powered(100, 1.2, 0.25, then=CALM)
    assert shares[0] == pytest.approx(0.67, abs=0.12)
    assert coverage >= 0.8


@pytest.mark.parametrize("mix", [(1, 1, 1), (0.2, 3, 0.6), (4, 0.3)])
def test_no_class_offsets_give_a_higher_f1_than_the_labels_chosen_for_it(mix):
    probabilities = np.random.default_rng(0).dirichlet(mix, 4000)

    def expected_f1(ranks):
        chosen = np.eye(len(mix))[ranks]
        return np.mean(2 * (chosen * probabilities).sum(axis=0) / (chosen + probabilities).sum(axis=0))

    grid = itertools.product([0], *[np.linspace(-2, 2, 21)] * (len(mix) - 1))
    best = max(expected_f1((np.log(probabilities + 1e-12) + offsets).argmax(axis=1)) for offsets in grid)
    assert expected_f1(best_f1_labels(probabilities)) > best - 1e-4
