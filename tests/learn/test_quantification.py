import numpy as np
import pytest
from scipy.special import softmax

from tests import synthetic
from tollspark.learn.quantification import estimate_shares, offsets_for, powered_by_labels
from tollspark.model.shares import ShareEstimator, arcsine


@pytest.mark.parametrize("mix", [(0.15, 0.85), (0.6, 0.3, 0.1), (0.05, 0.1, 0.2, 0.4, 0.25)])
def test_a_planted_mix_is_recovered_better_than_by_counting(mix):
    _, log_odds = synthetic.calibrated_log_odds(5000, mix, 2.2)
    shares = estimate_shares(log_odds, np.full(len(mix), 1 / len(mix)))
    np.testing.assert_allclose(shares, mix, atol=0.05)
    assert np.abs(shares - mix).sum() < np.abs(np.bincount(log_odds.argmax(axis=1)) / 5000 - mix).sum()
    np.testing.assert_allclose(
        softmax(log_odds + offsets_for(log_odds, shares), axis=1).mean(axis=0), shares, atol=1e-4
    )


def test_the_linearised_estimator_follows_the_full_one():
    even = np.full(3, 1 / 3)
    sample, later = (synthetic.calibrated_log_odds(5000, mix, 2)[1] for mix in ((0.3, 0.3, 0.4), (0.45, 0.3, 0.25)))
    shares = estimate_shares(sample, even)
    offsets = offsets_for(sample, shares)
    estimator = ShareEstimator.around(shares, sample.argmax(axis=1), softmax(sample + offsets, axis=1), np.full(3, 0.1))
    found, low, high = estimator.estimate(
        np.bincount(later.argmax(axis=1)), softmax(later + offsets, axis=1).sum(axis=0)
    )
    np.testing.assert_allclose(found, estimate_shares(later, even), atol=0.015)
    assert np.all((low < found) & (found < high))
    assert [end.tolist() for end in estimator.estimate(np.zeros(3), np.zeros(3))[1:]] == [[0] * 3, [1] * 3]


def powered(n_labels, separation, bias):
    """Coverage and mean half-width over repeated draws, when the label-free estimate is off by `bias`."""
    mix, generator, covered, widths = np.array([0.5, 0.35, 0.15]), np.random.default_rng(0), [], []
    labels, log_odds = synthetic.calibrated_log_odds(4000, mix, separation)
    truth, probabilities = np.bincount(labels) / 4000, softmax(log_odds + np.log(mix), axis=1)
    for _ in range(200):
        drawn, guess = generator.choice(4000, n_labels, replace=False), truth + bias * np.array([-1, 0, 1])
        shares, error = powered_by_labels(guess, np.full(3, 0.2), probabilities, drawn, labels[drawn])
        covered.append(np.abs(arcsine(shares) - arcsine(truth)) <= error)
        widths.append(error)
    return np.mean(covered), np.mean(widths)


@pytest.mark.parametrize("bias", [0, 0.1, 0.3])
@pytest.mark.parametrize("separation", [0.5, 2.5])
@pytest.mark.parametrize("n_labels", [25, 100])
def test_prediction_powered_intervals_cover(n_labels, separation, bias):
    assert powered(n_labels, separation, bias)[0] >= 0.85


def test_they_narrow_with_more_labels_and_with_a_better_model():
    assert 0.2 > powered(50, 0.5, 0)[1] > powered(50, 2.5, 0)[1] > powered(300, 2.5, 0)[1]
