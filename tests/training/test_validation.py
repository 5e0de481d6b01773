import numpy as np
import pytest

from tests import synthetic
from tollspark.core.settings import TransferSettings
from tollspark.training.adaptation import Outputs
from tollspark.training.validation import Trial, choose_params, group_similar


def policy_for(outputs_of, n_classes):
    """`outputs_of` takes the pooled classifier's log-odds, and independent evidence on the same posts."""
    mix, trials = np.full(n_classes, 1 / n_classes), []
    for seed in range(4):
        labels, pooled = synthetic.calibrated_log_odds(500, mix, 1.2, seed)
        evidence = 1.5 * np.eye(n_classes)[labels] + np.random.default_rng(seed + 9).normal(size=pooled.shape)
        trials.append(Trial(Outputs(*outputs_of(pooled, evidence)), labels, mix, mix))
    return choose_params(trials, TransferSettings())


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_no_transfer_when_it_hurts(n_classes):
    params = policy_for(lambda pooled, evidence: (pooled, pooled - evidence, -evidence), n_classes)
    assert (params.members, params.self_training, params.n_held_out) == (0, 0, 4)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_the_configured_amounts_when_they_help(n_classes):
    params = policy_for(lambda pooled, evidence: (pooled, pooled, 2 * evidence), n_classes)
    assert (params.members, params.self_training) == (TransferSettings().members, TransferSettings().self_training)
    assert params.gain > 0.05


def test_overconfidence_is_undone_and_a_tie_keeps_the_defaults():
    params = policy_for(lambda pooled, evidence: (2 * pooled, 2 * pooled, 0 * evidence), 3)
    assert (params.members, params.self_training) == (TransferSettings().members, TransferSettings().self_training)
    assert params.temperature == pytest.approx(0.5, abs=0.06)
    assert abs(params.accuracy_offset) < 0.03


def test_similar_sources_are_held_out_together():
    family = np.arange(9) % 3
    groups = group_similar(np.where(family[:, None] == family, 0.8, 0.1))
    assert sorted(map(sorted, groups)) == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
