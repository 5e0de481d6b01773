"""Cross-source validation: held-out sources decide how much to transfer, and how far to trust the result."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import squareform

from tollspark.core.settings import TransferSettings
from tollspark.core.stored import stored
from tollspark.learn.metrics import balanced_mae, confusion, macro_f1
from tollspark.model.decisions import class_shares, softmax
from tollspark.model.shares import Z_90, arcsine, estimate_shares, offsets_for
from tollspark.model.trust import USUAL_SHARE_ERROR, TransferParams
from tollspark.training.adaptation import Outputs
from tollspark.training.profiles import SIBLING_SIMILARITY
from tollspark.training.word_classifier import class_mix

MIN_SOURCES, N_GROUPS = 3, 3
_MEMBERS, _SELF_TRAINING = (0.0, 0.5, 1.0, 1.5), (0.0, 0.5, 2.0, 5.0)
# A few held-out sources are noisy, so other amounts must beat the configured ones by this many standard errors.
_EVIDENCE = 1.5
# The usual share error counts as this many held-out sources, which steadies an estimate from few.
_USUAL_ERROR_WEIGHT = 2


@stored("trial")
@dataclass(frozen=True)
class Trial:
    """One held-out source, adapted to as if it were a target."""

    outputs: Outputs
    labels: np.ndarray
    expected_mix: np.ndarray
    source_mix: np.ndarray
    likeness: float = 0.0
    """Its median H-similarity to the user's other sources, or 1 if it has only siblings."""


def group_similar(similarities: np.ndarray) -> list[list[int]]:
    """Split sources into groups of about equal size, keeping similar ones together."""
    distances = squareform(1 - (similarities + similarities.T) / 2, checks=False)
    order = hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True))
    return [group.tolist() for group in np.array_split(order, N_GROUPS)]


def unvalidated(settings: TransferSettings) -> TransferParams:
    """The settings' amounts of transfer as they stand, for sources too few to hold out."""
    amounts = (settings.members, settings.self_training, settings.class_mix) if settings.adapt else (0, 0, 0)
    return TransferParams(*amounts)


def choose_params(trials: Sequence[Trial], settings: TransferSettings, search: bool = True) -> TransferParams:
    """Keep the settings' amounts unless others do clearly better. Without `search`, the only other is no transfer."""
    default = unvalidated(settings)
    amounts = itertools.product(_MEMBERS, _SELF_TRAINING) if settings.adapt and search else ()
    candidates = [default, TransferParams(0, 0, 0), *(TransferParams(*pair, default.class_mix) for pair in amounts)]
    candidates = [replace(params, temperature=_temperature(params, trials)) for params in candidates]
    quality = np.array([_quality(params, trials) for params in candidates])
    gains = quality - quality[0]
    # The jackknife leaves out one held-out source at a time.
    errors = np.sqrt(len(trials) - 1) * gains[:, 1:].std(axis=1)
    best = int(np.argmax(gains[:, 0] - _EVIDENCE * errors - 0.002 * (np.arange(len(candidates)) > 0)))
    gain, alike = quality[best, 0] - quality[1, 0], np.median([one.likeness for one in trials]) >= SIBLING_SIMILARITY[0]
    params = replace(candidates[best], n_held_out=len(trials), gain=float(gain), sources_alike=bool(alike))
    params = replace(params, share_error=_share_error(params, trials), accuracy_offset=_accuracy_offset(params, trials))
    return replace(params, share_bias=_share_bias(params, trials))


def _temperature(params: TransferParams, trials: Sequence[Trial]) -> float:
    n_classes = len(trials[0].source_mix)
    log_odds = np.concatenate([trial.outputs.calibrated(params) for trial in trials])
    labels, sizes = np.concatenate([trial.labels for trial in trials]), [len(trial.labels) for trial in trials]
    mixes = [class_mix(np.bincount(trial.labels, minlength=n_classes)) for trial in trials]
    offsets, weights = np.repeat(np.log(mixes), sizes, axis=0), np.repeat(1 / np.sqrt(sizes), sizes)

    def loss(temperature: float) -> float:
        probabilities = softmax(temperature * log_odds + offsets)[np.arange(len(labels)), labels]
        return -weights @ np.log(probabilities + 1e-9)

    return float(minimize_scalar(loss, bounds=(0.2, 2.5), method="bounded", options={"xatol": 0.02}).x)


def _labels(params: TransferParams, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    log_odds = trial.outputs.calibrated(params)
    shares = estimate_shares(log_odds, trial.expected_mix)
    return params.label(log_odds, params.lean(shares, trial.source_mix)), shares


def _quality(params: TransferParams, trials: Sequence[Trial]) -> list[float]:
    """On all trials, then without each in turn."""
    n_classes = len(trials[0].source_mix)
    matrices = np.array([confusion(trial.labels, _labels(params, trial)[0], n_classes) for trial in trials])
    subsets = [np.arange(len(trials)) != left_out for left_out in range(-1, len(trials))]
    if n_classes > 3:
        return [-balanced_mae(matrices[subset].sum(axis=0)) for subset in subsets]
    scores, weights = np.array([macro_f1(matrix) for matrix in matrices]), np.sqrt(matrices.sum(axis=(1, 2)))
    return [np.average(scores[subset], weights=weights[subset]) for subset in subsets]


def _share_bias(params: TransferParams, trials: Sequence[Trial]) -> list[float] | None:
    """Median labels crowd the middle of a long scale. A bias towards one end would be the sources' own, and is left."""
    if (n_classes := len(trials[0].source_mix)) <= 3:
        return None
    bias = np.mean([_labels(params, trial)[1] - class_shares(trial.labels, n_classes) for trial in trials], axis=0)
    return ((bias + bias[::-1]) / 2).tolist()


def _share_error(params: TransferParams, trials: Sequence[Trial]) -> float:
    """Each source counts as it is, and tilted either way: a target's mix may be unlike any source's."""
    squares = []
    for trial in trials:
        n_classes, log_odds = len(trial.source_mix), trial.outputs.calibrated(params)
        generator, errors = np.random.default_rng(0), []
        for tilt in (0.0, -1.0, 1.0):
            chances = np.exp(tilt * np.linspace(-1, 1, n_classes))[trial.labels]
            drawn = generator.choice(len(chances), 1000, p=chances / chances.sum())
            estimate = estimate_shares(log_odds[drawn], trial.expected_mix)
            errors.append(arcsine(estimate) - arcsine(class_shares(trial.labels[drawn], n_classes)))
        squares.append(np.mean(np.square(errors)))
    total = Z_90**2 * np.sum(squares) + _USUAL_ERROR_WEIGHT * USUAL_SHARE_ERROR**2
    return float(np.sqrt(total / (len(trials) + _USUAL_ERROR_WEIGHT)))


def _accuracy_offset(params: TransferParams, trials: Sequence[Trial]) -> float:
    gaps = []
    for trial in trials:
        (labels, shares), log_odds = _labels(params, trial), trial.outputs.calibrated(params)
        confidence = softmax(log_odds + offsets_for(log_odds, shares))[np.arange(len(labels)), labels]
        gaps.append(np.mean(labels == trial.labels) - confidence.mean())
    return float(np.clip(np.mean(gaps), -0.3, 0))
