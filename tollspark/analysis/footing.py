"""Putting what earlier models counted on the footing of tonight's, so that a new model moves no change."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.sums import Aggregate, CollectionAggregate, Extent
from tollspark.core.schemas import Row
from tollspark.model.batch import Batch
from tollspark.model.predictor import Predictor
from tollspark.model.shares import FEW_POSTS, Tally
from tollspark.store.models import Models, has_whole_model
from tollspark.store.run import RunFolder

_TEACHER = "teacher_changed"


def on_this_footing(target: ScoredTarget, sums: Aggregate, run: RunFolder | None) -> Aggregate:
    """Sums that are on the footing of the model in `run`, as the target's present model would have counted them."""
    if run is None:
        return sums
    entry, links = run.manifest.models[target.name], target.once(_known_links)
    is_new_teacher = entry.basis.get(_TEACHER) not in (None, target.assignment.entry.basis.get(_TEACHER))
    if entry.fit not in links:
        is_whole = has_whole_model(run, entry)
        links[entry.fit] = _link(target, run, is_new_teacher) if is_whole else (0, 0)
    link, correction = links[entry.fit]
    informative = sums.informative + link * (sums.informative - sums.answered).sum()
    if not is_new_teacher:
        return replace(sums, informative=informative)
    # Another teacher draws its lines elsewhere, so the earlier answers become counted labels like any others.
    informative = informative + (link - correction) * sums.answered.sum()
    return Aggregate(sums.counts, informative, 0 * sums.answered, 0 * sums.variance)


def _known_links(target: ScoredTarget) -> dict[str, tuple[np.ndarray | int, np.ndarray | int]]:
    return {target.assignment.entry.fit: (0, 0)}


def _link(target: ScoredTarget, run: RunFolder, is_new_teacher: bool) -> tuple[np.ndarray, np.ndarray]:
    """How the counted shares (K,) of tonight's sample move from the run's model to the present one; its correction."""
    posts, n_classes = (
        target.sample().filter((pc.field("status") == "ok") & pc.field("text").is_valid()),
        len(target.scale),
    )
    earlier = Models.of(run).open(run.manifest.models[target.name].model_id)
    then, now = (one.estimator.shares - one.estimator.counted for one in (earlier.model, target.model))
    if not len(posts):
        return np.zeros(n_classes), then
    batch = Batch(posts["text"], subjects=run.subjects.of_rows(posts))
    batch.keys = posts["text_key"].to_numpy()  # Long texts are cut in the sample.

    def level(predictor: Predictor, correction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each post (n, K) adds to the shares, and whether (n,) it is answered."""
        is_answered = ~np.isnan(predictor.model.known(batch.keys))
        ranks = predictor.predict(batch, use_budget=False).ranks
        return np.eye(n_classes)[ranks] + np.outer(~is_answered, correction), is_answered

    (old, was_answered), (new, is_answered) = level(earlier, then), level(target.predictor, now)
    # A post that keeps its answer is read by neither model.
    compared = ~(was_answered & is_answered) | is_new_teacher
    return (new - old - now + then)[compared].sum(axis=0) / max(compared.sum(), FEW_POSTS), then


def baseline_row(target: ScoredTarget) -> Row:
    """The posts of the target's first night, as `history/baseline` holds them."""
    past = target.past
    run, first = (past.first[0], _as_row(past.first[1])) if past.first else (past.last, past.baseline)
    # A night with nothing to count is no baseline.
    return _beside_tonight(target, run, first) if first and sum(first["informative"]) else _as_row(target.aggregate)


def _beside_tonight(target: ScoredTarget, run: RunFolder | None, night: Row) -> Row:
    """An earlier night on this footing. For the very same posts that is tonight, with all that was learned since."""
    if (tonight := _as_row(target.aggregate))["digest"] == night["digest"]:
        return tonight
    return night | vars(on_this_footing(target, Aggregate.of_row(night), run))


def _as_row(posts: CollectionAggregate) -> Row:
    return {"digest": sum(posts.extents.values(), Extent()).digest} | vars(posts.total)


def baseline(target: ScoredTarget) -> Tally:
    """What every change of the target is measured from."""
    return Aggregate.of_row(target.once(baseline_row)).tally


def previous_shares(target: ScoredTarget) -> list[Row]:
    """The target's shares in the run before. An earlier release's are estimated afresh, since its formula differed."""
    rows = [row | {"stated_share": row["share"]} for row in target.previous.rows("shares", target.name)]
    if not (rows and target.past.before):
        return rows
    sums = Aggregate.of_row(_beside_tonight(target, target.past.before[0], _as_row(target.past.before[1])))
    shares = target.model.estimator.estimate(sums.tally).value
    return [row | {"share": shares[row["label_rank"]]} for row in rows]
