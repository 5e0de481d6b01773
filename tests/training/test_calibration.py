import itertools

import numpy as np
import pytest

from tollspark.training.calibration import best_f1_labels


@pytest.mark.parametrize("mix", [(1, 1, 1), (0.2, 3, 0.6), (4, 0.3)])
def test_no_class_offsets_give_a_higher_f1_than_the_labels_chosen_for_it(mix):
    probabilities = np.random.default_rng(0).dirichlet(mix, 4000)

    def expected_f1(ranks):
        chosen = np.eye(len(mix))[ranks]
        return np.mean(2 * (chosen * probabilities).sum(axis=0) / (chosen + probabilities).sum(axis=0))

    grid = itertools.product([0], *[np.linspace(-2, 2, 21)] * (len(mix) - 1))
    best = max(expected_f1((np.log(probabilities + 1e-12) + offsets).argmax(axis=1)) for offsets in grid)
    assert expected_f1(best_f1_labels(probabilities)) > best - 1e-4
