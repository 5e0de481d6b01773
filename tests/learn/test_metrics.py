import numpy as np
import pytest
from scipy.stats import wasserstein_distance
from sklearn import metrics as peer

from tollspark.learn import metrics


@pytest.mark.parametrize("n_posts", [1, 6, 200])
@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_metrics_equal_scikit_learns(n_classes, n_posts):
    truth, predicted = np.random.default_rng(n_posts).integers(n_classes, size=(2, n_posts))
    matrix = metrics.confusion(truth, predicted, n_classes)
    np.testing.assert_array_equal(matrix, peer.confusion_matrix(truth, predicted, labels=range(n_classes)))
    assert metrics.accuracy(matrix) == pytest.approx(peer.accuracy_score(truth, predicted))
    assert metrics.macro_f1(matrix) == pytest.approx(peer.f1_score(truth, predicted, average="macro"))
    balanced = peer.mean_absolute_error(truth, predicted, sample_weight=1 / np.bincount(truth)[truth])
    assert metrics.balanced_mae(matrix) == pytest.approx(balanced)
    shares = matrix.sum(axis=1) / n_posts, matrix.sum(axis=0) / n_posts
    assert metrics.share_error(*shares) == pytest.approx(wasserstein_distance(truth, predicted))


def test_calibration_error_by_hand():
    confidence, correct = np.array([0.55, 0.55, 0.9, 1.0]), np.array([True, False, True, False])
    assert metrics.calibration_error(confidence, correct) == pytest.approx(0.5 * 0.05 + 0.5 * 0.45)
