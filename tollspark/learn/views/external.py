"""Weighing models that were trained elsewhere. All that is known of one is how it ranks the target's posts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from tollspark.core.stored import stored
from tollspark.learn.adaptation import MIN_POSTS, agreement_with, run_toll
from tollspark.learn.sample import Sample
from tollspark.learn.settings import TollSettings
from tollspark.model.decisions import centred, expected_rank
from tollspark.model.ensemble import Opinion
from tollspark.model.linear import Linear

_START, _KNOTS = 0.4, 16
# Trust grows from none to full between these correlations with the rest of the model, less chance.
_NO_TRUST, _FULL_TRUST = 0.1, 0.5


@stored("scoretable", "name posts scores")
@dataclass(frozen=True)
class ScoreTable:
    """The posts of one target that a table scores, in seeded order. A higher score is a higher class."""

    name: str
    posts: Sample
    scores: np.ndarray


@stored("exported", "name linear")
@dataclass(frozen=True)
class Exported:
    """Another team's pooled classifier."""

    name: str
    linear: Linear


@dataclass(frozen=True)
class Verdict:
    name: str
    n_posts: int
    agreement: float | None = None
    toll: float | None = None
    weight: float = 0.0
    """Its share of the log-odds on the posts that it covers, were it the only outside member."""

    @property
    def warning(self) -> str | None:
        if self.agreement is None:
            return "outside_member_unmatched"
        if self.agreement < -_NO_TRUST - _chance(self.n_posts):
            return "outside_member_inverted"
        return "outside_member_useless" if self.weight < _START / 10 else None

    def row(self) -> dict[str, Any]:
        weights = {"start_weight": _START, "toll_weight": self.toll, "final_weight": self.weight}
        return {"name": self.name, "agreement": self.agreement} | weights


def _chance(n_posts: int) -> float:
    """Two standard errors of a correlation."""
    return 2 / np.sqrt(n_posts)


def judge(
    name: str, rows: sparse.csr_matrix, anchor: np.ndarray, member: np.ndarray, settings: TollSettings
) -> Verdict:
    """From the log-odds (u, K) of the model so far and of a member, on the posts that the member covers."""
    if len(anchor) < MIN_POSTS:
        return Verdict(name, len(anchor))
    both = centred(np.array([anchor, member]))
    agreement = agreement_with(anchor, both)
    trust = np.clip((agreement[1] - _chance(len(anchor)) - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST), 0, 1)
    weight, found = _START, None
    if trust > 0 and settings.enabled:
        found = float(run_toll(rows, both, np.array([1 - _START, _START]), agreement, settings, None)[0][1])
        weight += settings.influence * (found - _START)
    return Verdict(name, len(anchor), float(agreement[1]), found, float(trust * min(weight, 0.99)))


def weigh_scores(
    name: str, rows: sparse.csr_matrix, anchor: np.ndarray, scores: np.ndarray, settings: TollSettings
) -> tuple[Verdict, Opinion | None]:
    """`scores` (u,) may be on any scale, and are NaN where the member is silent."""
    covered = ~np.isnan(scores)
    if covered.sum() < MIN_POSTS:
        return Verdict(name, int(covered.sum())), None
    scores, anchor = scores[covered], centred(anchor[covered])
    knots, log_odds = match_quantiles(scores, anchor)
    verdict = judge(name, rows[covered], anchor, Opinion(1, knots, log_odds).worth(scores), settings)
    return verdict, Opinion(verdict.weight / (1 - verdict.weight), knots, log_odds) if verdict.weight else None


def match_quantiles(scores: np.ndarray, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A score is worth the log-odds of the posts that the anchor ranks as high. Equal scores share a knot."""
    ranked = anchor[np.argsort(expected_rank(anchor), kind="stable")]
    scores = np.sort(scores)
    bins = ((rankdata(scores) - 0.5) * _KNOTS / len(scores)).astype(int)
    groups = [bins == number for number in np.unique(bins)]
    knots = np.array([np.median(scores[group]) for group in groups])
    return knots, np.array([ranked[group].mean(axis=0) for group in groups])


def on_scale(linear: Linear, n_classes: int) -> Linear:
    """The same classifier for a scale of another length, whose ends it shares."""
    theirs, ours = np.linspace(0, 1, linear.weights.shape[1]), np.linspace(0, 1, n_classes)
    mapping = np.array([np.interp(ours, theirs, unit) for unit in np.eye(len(theirs))], np.float32)
    return Linear(linear.columns, centred(linear.weights @ mapping))
