"""Putting what earlier models counted on the footing of tonight's, so that a new model moves no change."""

import functools
from datetime import date

import numpy as np
import pyarrow.compute as pc

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.sums import Aggregate, CollectionAggregate, Extent
from tollspark.core.schemas import Row
from tollspark.model.batch import Batch
from tollspark.model.predictor import Predictor
from tollspark.model.shares import FEW_POSTS, Tally
from tollspark.model.views import GIVEN
from tollspark.store.models import Models, has_whole_model
from tollspark.store.run import RunFolder


def on_this_footing(target: ScoredTarget, sums: Aggregate, run: RunFolder | None) -> Aggregate:
    """Sums that are on the footing of the model in `run`, as the target's present model would have counted them."""
    if run is None:
        return sums
    entry, links = run.manifest.models[target.name], target.once(_known_links)
    if entry.model_id not in links:
        links[entry.model_id] = _link(target, Models.of(run).open(entry.model_id)) if has_whole_model(run, entry) else 0
    moved = links[entry.model_id] * (sums.informative - sums.answered).sum()
    return Aggregate(sums.counts, sums.informative + moved, sums.answered)


def _known_links(target: ScoredTarget) -> dict[str, np.ndarray | int]:
    return {target.assignment.entry.model_id: 0}


def _link(target: ScoredTarget, earlier: Predictor) -> np.ndarray:
    """How the counted shares (K,) of tonight's sample move from an earlier model to the present one."""
    texts, estimator = target.sample().filter(pc.field("status") == "ok")["text"].drop_null(), target.model.estimator
    if not len(texts):
        return np.zeros(len(target.scale))
    batch, count = Batch(texts), functools.partial(np.bincount, minlength=len(target.scale))
    old, new = (one.predict(batch, use_budget=False) for one in (earlier, target.predictor))
    predicted = old.scored_by != GIVEN
    # A post that has been answered since needs no correction, and the earlier counts will get one.
    spared = np.sum(predicted & (new.scored_by == GIVEN)) * (estimator.shares - estimator.counted)
    moved = count(new.ranks[predicted]) - count(old.ranks[predicted]) - spared
    return moved / max(predicted.sum(), FEW_POSTS)


def baseline_row(target: ScoredTarget) -> Row:
    """The posts of the target's first night, as `history/baseline` holds them."""
    past, tonight = target.past, _as_baseline(target.aggregate)
    run, first = (past.first[0], _as_baseline(past.first[1])) if past.first else (past.last, past.baseline)
    # The same posts may have been labelled since, and a night with nothing to count is no baseline.
    if not first or first["digest"] == tonight["digest"] or not sum(first["informative"]):
        return tonight
    return first | vars(on_this_footing(target, Aggregate.of_row(first), run))


def _as_baseline(posts: CollectionAggregate) -> Row:
    days, digest = sorted(filter(None, posts.extents)), sum(posts.extents.values(), Extent()).digest
    return {"first_day": min(days, default=None), "last_day": max(days, default=None), "digest": digest} | vars(
        posts.whole
    )


def baseline(target: ScoredTarget) -> Tally:
    """What every change of the target is measured from."""
    row = target.once(baseline_row)
    first, last = row["first_day"] or date.max, row["last_day"] or date.min
    return target.tally(Aggregate.of_row(row), [day for day in target.draws if not day or first <= day <= last])


def previous_shares(target: ScoredTarget) -> list[Row]:
    """The target's shares in the run before. An earlier release's are estimated afresh, since its formula differed."""
    rows = target.previous.rows("shares", target.name)
    if not (rows and target.past.before):
        return rows
    run, posts = target.past.before
    shares = target.model.estimator.estimate(
        target.tally(on_this_footing(target, posts.whole, run), posts.extents)
    ).value
    return [row | {"share": shares[row["label_rank"]]} for row in rows]
