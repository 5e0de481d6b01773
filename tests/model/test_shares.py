from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from tests import synthetic
from tollspark.model.shares import (
    Anchor,
    ShareEstimator,
    Tally,
    arcsine,
    estimate_shares,
    nearest_shares,
    offsets_for,
    powered_by_answers,
)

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


def day(mix, n_posts, seed, n_drawn=0, checked_by=None):
    """Some posts' true shares, and their tally under a weak model. The first `n_drawn` are answered."""
    labels, log_odds = synthetic.calibrated_log_odds(n_posts, mix, 1.2, seed)
    answered, own = np.arange(n_posts) < n_drawn, log_odds.argmax(axis=1)
    tally = Tally.of(np.where(answered, labels, own), answered, np.ones(n_posts), len(mix))
    if checked_by and n_drawn:
        tally = checked_by.checked(
            tally, (np.eye(len(mix))[labels] - np.eye(len(mix))[own])[answered], np.ones(n_drawn)
        )
    return np.bincount(labels, minlength=len(mix)) / n_posts, tally


def fitted(mix=CALM, error=0.2, bias=0.0):
    """The estimator that a first night in this mood gives without answers, and that night."""
    true, tally = day(mix, 2000, 0)
    shares = estimate_shares(synthetic.calibrated_log_odds(2000, mix, 1.2)[1], np.full(len(mix), 1 / len(mix)))
    return ShareEstimator(shares, tally.predicted / 2000, np.full(len(mix), error), 2000, bias), true, tally


def holds(found, true):
    return (found.low - 1e-9 <= true) & (true <= found.high + 1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_nights_changes_no_level_beyond_its_noise(seed):
    moods = [*np.random.default_rng(seed).dirichlet([2, 2, 2], 2), (0.95, 0.03, 0.02)]
    nights = Tally.stacked(day(mood, 300, 1)[1] for mood in moods)
    levels = np.array([fitted(first)[0].estimate(nights).value for first in moods])
    assert np.ptp(levels, axis=0).max() < 0.06  # Chance alone moves a night of 300 posts as far.


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_shares_stay_in_range_and_add_up(n_classes):
    generator = np.random.default_rng(n_classes)
    for _ in range(50):
        estimator = ShareEstimator(*generator.dirichlet(np.full(n_classes, 0.3), 2), generator.random(n_classes) / 3)
        sizes = generator.choice([0, 1, 3, 40, 10**6], (3, 20, 1))
        counts = np.round(sizes * generator.dirichlet(np.full(n_classes, 0.3), (3, 20)))
        posts, other = Tally(*counts), Tally(*counts[:, 0])
        (shares, low, high), change = estimator.estimate(posts, other), estimator.difference(posts, other)
        np.testing.assert_allclose(shares.sum(axis=1), 1)
        np.testing.assert_allclose(change.value.sum(axis=1), 0, atol=1e-9)
        assert np.all(np.diff([0 * low, low, shares, high, 0 * high + 1], axis=0) >= -1e-9)
        assert np.all(np.diff([0 * low - 1, change.low, change.value, change.high, 0 * low + 1], axis=0) >= -1e-9)


@pytest.mark.parametrize("n_drawn", [0, 60])
@pytest.mark.parametrize("spread", [2, 200])
@pytest.mark.parametrize("calm", [(0.3, 0.7), CALM])
def test_levels_and_changes_are_covered_on_calm_days_and_in_swings(calm, spread, n_drawn):
    (estimator, first, baseline), generator = fitted(np.array(calm)), np.random.default_rng(0)
    if n_drawn:  # Answers also set the correction.
        estimator = replace(estimator, shares=first, error=np.full(len(calm), 0.03))
    days = [
        day(generator.dirichlet(3 * spread * np.array(calm)), 300, seed, n_drawn, estimator) for seed in range(1, 201)
    ]
    true, posts = np.array([one for one, _ in days]), Tally.stacked(one for _, one in days)
    assert holds(estimator.estimate(posts), true).mean() >= 0.85
    assert holds(estimator.difference(posts, baseline), true - first).mean() >= 0.85


def test_a_change_is_the_counted_one_and_its_interval_reaches_outwards():
    (estimator, first, baseline), (true, crisis) = fitted(), day((0.8, 0.1, 0.1), 1000, 1)
    value, low, high = (part[0] for part in estimator.difference(crisis, baseline))
    assert value == pytest.approx(crisis.predicted[0] / 1000 - baseline.predicted[0] / 2000, abs=0.005)
    assert 0 < low < value < true[0] - first[0] < high
    assert high - value > 3 * (value - low)


@pytest.mark.parametrize(("n_posts", "most"), [(5, 0), (19, 0), (30, 0.13), (300, 0.13)])
def test_calm_days_seldom_show_a_swing_and_a_handful_of_posts_never(n_posts, most):
    estimator, _, baseline = fitted()
    _, low, high = estimator.difference(Tally.stacked(day(CALM, n_posts, seed)[1] for seed in range(1, 201)), baseline)
    assert np.mean((low > 0) | (high < 0)) <= most


def test_a_small_group_is_shrunk_towards_its_target_and_no_posts_say_nothing():
    estimator, angry, none = fitted()[0], day((0.9, 0.05, 0.05), 500, 1)[1], np.zeros(3)
    four = Tally(np.array([0, 0, 4.0]), none, none)
    shares, low, high = estimator.estimate(four, angry)
    assert shares[2] < estimator.estimate(four).value[2] < 0.7 and high[2] - low[2] > 0.6
    assert [end.tolist() for end in estimator.estimate(Tally(none, none, none))[1:]] == [[0] * 3, [1] * 3]


def test_answers_count_as_themselves_and_only_random_ones_are_extrapolated():
    estimator = fitted()[0]
    (true, chosen), (_, drawn) = (day((0.8, 0.1, 0.1), 1000, 1, 200, one) for one in (None, estimator))
    rest = estimator.estimate(Tally(chosen.predicted, *np.zeros((2, 3)))).value
    np.testing.assert_allclose(estimator.estimate(chosen).value, 0.8 * rest + chosen.answered / 1000)
    assert estimator.estimate(chosen).value[0] < true[0] - 0.1
    np.testing.assert_allclose(estimator.estimate(drawn).value, true, atol=0.06)


@pytest.mark.parametrize("kind", ["predicted", "answered"])
def test_a_storm_of_copies_stays_in_the_share_though_the_draw_holds_each_text_once(kind):
    estimator, posts = fitted()[0], day(CALM, 4000, 1)[1]
    posts = posts._replace(**{kind: getattr(posts, kind) + np.array([6000, 0, 0])})
    labels, log_odds = synthetic.calibrated_log_odds(200, CALM, 1.2, 2)
    checked = estimator.checked(posts, np.eye(3)[labels] - np.eye(3)[log_odds.argmax(axis=1)], np.ones(200))
    assert estimator.estimate(checked).value[0] == pytest.approx(0.6 + 0.4 * CALM[0], abs=0.1)


def test_a_draw_from_a_small_crisis_does_not_speak_for_a_large_calm_backlog():
    parts = [synthetic.calibrated_log_odds(n, mix, 1.2, n) for n, mix in ((30_000, CALM), (1000, (0.9, 0.05, 0.05)))]
    labels, own = np.concatenate([one for one, _ in parts]), np.vstack([one for _, one in parts]).argmax(axis=1)
    drawn, estimator = np.r_[:200, 30_000:30_200], fitted()[0]
    posts = Tally.of(own, np.zeros(len(own), bool), np.ones(len(own)), 3)
    checked = estimator.checked(posts, (np.eye(3)[labels] - np.eye(3)[own])[drawn], np.repeat([150, 5], 200))
    assert estimator.estimate(checked).value[0] == pytest.approx(np.mean(labels == 0), abs=0.06)


@pytest.mark.parametrize("bias", [0, 0.1])
def test_no_number_of_answers_shrinks_their_bias(bias):
    true, posts = day((0.5, 0.5), 5000, 1, n_drawn=5000)
    shares, low, high = fitted(np.array([0.5, 0.5]), bias=bias)[0].estimate(posts)
    np.testing.assert_allclose(shares, true)
    np.testing.assert_allclose(high - low, 2 * bias, atol=0.005)


def test_weights_move_a_share_as_copies_would_and_widen_its_interval():
    estimator, generator = fitted()[0], np.random.default_rng(0)
    ranks = generator.choice(3, 3000, p=CALM)
    weights = np.where(ranks == 0, generator.integers(1, 9, 3000), 1)
    weighted, scaled, copied = (
        Tally.of(own, np.zeros(len(own), bool), by, 3)
        for own, by in [(ranks, weights), (ranks, weights / 1e4), (ranks.repeat(weights), np.ones(weights.sum()))]
    )
    np.testing.assert_allclose(estimator.estimate(weighted), estimator.estimate(scaled))
    np.testing.assert_allclose(estimator.estimate(weighted).value, estimator.estimate(copied).value, atol=0.002)
    widths = [np.ptp(estimator.difference(one, one), axis=0) for one in (weighted, copied)]
    assert np.all(widths[0] > 1.1 * widths[1])


def powered(n_answers, separation, off, then=None, bias=0):
    """Coverage, mean half-width and mean shares over repeated draws, when the estimate without answers is `off`."""
    mix, generator, found = np.array([0.7, 0.2, 0.1]), np.random.default_rng(0), []
    labels, log_odds = synthetic.calibrated_log_odds(3000, mix, separation)
    truth = np.bincount(labels) / 3000
    pool = (labels, log_odds) if then is None else synthetic.calibrated_log_odds(4000, then, separation, 1)
    free = Anchor(truth + off * np.array([-1, 0, 1]), np.full(3, 0.25))
    sample, drawable = (softmax(one + offsets_for(log_odds, free.shares), axis=1) for one in (log_odds, pool[1]))
    for _ in range(100):
        drawn = generator.choice(len(pool[0]), n_answers)
        found.append(powered_by_answers(free, sample, drawable[drawn], pool[0][drawn], bias))
    shares, errors = (np.array([getattr(one, name) for one in found]) for name in ("shares", "error"))
    return np.mean(np.abs(arcsine(shares) - arcsine(truth)) <= errors), errors.mean(), shares.mean(axis=0)


@pytest.mark.parametrize("off", [0, 0.2])
@pytest.mark.parametrize("separation", [0.5, 2.5])
@pytest.mark.parametrize("n_answers", [25, 100])
def test_prediction_powered_intervals_cover(n_answers, separation, off):
    assert powered(n_answers, separation, off)[0] >= 0.8


def test_they_narrow_with_more_answers_and_with_a_better_model_but_not_past_a_bias():
    assert 0.2 > powered(50, 0.5, 0)[1] > powered(50, 2.5, 0)[1] > powered(300, 2.5, 0)[1]
    assert powered(3000, 2.5, 0, bias=0.1)[1] > 0.09


def test_answers_from_a_calm_week_do_not_pin_a_crisis():
    coverage, _, shares = powered(100, 1.2, 0.1, then=CALM)
    assert shares[0] == pytest.approx(0.7, abs=0.15)
    assert coverage >= 0.8
