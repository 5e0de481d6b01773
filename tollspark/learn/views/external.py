"""Weighing models that were trained elsewhere. All that is known of one is how it ranks the target's posts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from tollspark.core.stored import stored
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.learn.adaptation import MIN_POSTS, agreement_with, run_toll
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method, TollSettings
from tollspark.learn.views.base import TargetPosts, ViewFit
from tollspark.learn.views.dense_classifier import Embedded
from tollspark.model.decisions import centred, expected_rank
from tollspark.model.linear import Linear, fold
from tollspark.model.predictor import Predictor
from tollspark.model.views.base import values_at
from tollspark.model.views.external import ClassifierView, QuantileMap, TableView
from tollspark.text.columns import column_counts

_START, _KNOTS = 0.4, 16
# Trust grows from none to full between these correlations with the rest of the model, less chance.
_NO_TRUST, _FULL_TRUST = 0.1, 0.5


@stored("scoretable", "name posts scores")
@dataclass(frozen=True)
class ScoreTable:
    """The posts of one target that a table scores, in seeded order. A higher score (n,) is a higher class."""

    name: str
    posts: Sample
    scores: np.ndarray


@stored("exported", "name linear")
@dataclass(frozen=True)
class Exported:
    """Another team's pooled classifier."""

    name: str
    linear: Linear


def weigh(
    name: str, rows: sparse.csr_matrix, anchor: np.ndarray, member: np.ndarray, settings: TollSettings
) -> tuple[float, ViewFit]:
    """A member's share of the log-odds, and a fit without a view that reports it.

    `anchor` and `member` are the log-odds (u, K) of the base and of the member, on the `rows` that the member covers.
    """
    row = {"name": name, "agreement": None, "start_weight": _START, "toll_weight": None, "final_weight": 0.0}
    if len(anchor) < MIN_POSTS:
        return 0.0, ViewFit(None, [row], ["outside_member_unmatched"])
    both, chance = centred(np.array([anchor, member])), 2 / np.sqrt(len(anchor))  # Two standard errors.
    agreement = agreement_with(anchor, both)
    trust, weight = np.clip((agreement[1] - chance - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST), 0, 1), _START
    if trust > 0 and settings.enabled:
        found = float(run_toll(rows, both, np.array([1 - _START, _START]), agreement, settings, None)[0][1])
        row["toll_weight"], weight = found, weight + settings.influence * (found - _START)
    share, inverted = float(trust * min(weight, 0.99)), agreement[1] < -_NO_TRUST - chance
    warnings = ["outside_member_inverted"] if inverted else ["outside_member_useless"] * (share < _START / 10)
    return share, ViewFit(None, [row | {"agreement": float(agreement[1]), "final_weight": share}], warnings)


def fit_scores(
    name: str, keys: np.ndarray, scores: np.ndarray, target: TargetPosts, base: Predictor, method: Method
) -> ViewFit:
    """A TableView of the `scores` (n,), on any scale, that a model gave to the posts with these text `keys` (n,)."""
    order = np.argsort(keys)
    own = values_at(target.keys, keys[order], scores[order])
    covered = ~np.isnan(own)
    anchor = centred(target.log_odds(base)[covered])
    if len(anchor) < MIN_POSTS:
        return weigh(name, target.rows[covered], anchor, anchor, method.toll)[1]
    quantiles = match_quantiles(own[covered], anchor)
    share, fit = weigh(name, target.rows[covered], anchor, quantiles(own[covered]), method.toll)
    return replace(fit, view=TableView(share / (1 - share), quantiles, keys[order], scores[order])) if share else fit


def match_quantiles(scores: np.ndarray, anchor: np.ndarray) -> QuantileMap:
    """A score (u,) is worth the log-odds of the posts that the anchor (u, K) ranks as high. Ties share a knot."""
    ranked = anchor[np.argsort(expected_rank(anchor), kind="stable")]
    scores = np.sort(scores)
    bins = ((rankdata(scores) - 0.5) * _KNOTS / len(scores)).astype(int)
    groups = [bins == number for number in np.unique(bins)]
    knots = np.array([np.median(scores[group]) for group in groups])
    return QuantileMap(knots, np.array([ranked[group].mean(axis=0) for group in groups]))


@dataclass(frozen=True)
class TableTrainer:
    """Weighs a table of scores."""

    table: ScoreTable

    def fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        """A view that speaks on the posts in the table."""
        return fit_scores(self.table.name, self.table.posts.keys, self.table.scores, target, base, method)


@dataclass(frozen=True)
class ClassifierTrainer:
    """Weighs a sequence classifier, by its `scores` of the target's posts."""

    name: str
    spec: ClassifierSpec
    scores: Embedded

    def fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        """A view that remembers those scores, and runs the classifier on other posts."""
        scores = self.scores.vectors[target.used, 0].astype(np.float64)
        fit = fit_scores(self.name, target.keys, scores, target, base, method)
        return replace(fit, view=ClassifierView(**vars(fit.view), spec=self.spec)) if fit.view else fit


@dataclass(frozen=True)
class ExportedTrainer:
    """Weighs another team's classifier."""

    exported: Exported

    def fit(self, target: TargetPosts, base: Predictor, method: Method) -> ViewFit:
        """It is linear in the same features, so its part for this target's columns folds into the word model.

        Feature versions hash plain words alike, so a classifier of an earlier one still serves.
        """
        columns, native, model = column_counts(target.rows)[0], ~target.foreign, base.model
        theirs, rows = Linear(columns, self.exported.linear.weights_at(columns)), target.rows[native]
        share, fit = weigh(self.exported.name, rows, target.log_odds(base)[native], theirs.log_odds(rows), method.toll)
        if not share:
            return fit
        own, self_trained = fold([(1 - share, model.own), (share, theirs)]), fold([(1 - share, model.self_trained)])
        pooled_weight = (1 - share) * model.pooled_weight
        return replace(fit, model=replace(model, pooled_weight=pooled_weight, own=own, self_trained=self_trained))


def on_scale(linear: Linear, n_classes: int) -> Linear:
    """The same classifier for a scale of another length, whose ends it shares."""
    theirs, ours = np.linspace(0, 1, linear.weights.shape[1]), np.linspace(0, 1, n_classes)
    mapping = np.array([np.interp(ours, theirs, unit) for unit in np.eye(len(theirs))], np.float32)
    return Linear(linear.columns, centred(linear.weights @ mapping))
