"""The rows of a run's small tables, from each target's model and tally."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tollspark.analysis.aggregates import Aggregate, CollectionAggregate
from tollspark.core.scale import Scale
from tollspark.model.target import TargetModel
from tollspark.training.refit import Assignment

Row = dict[str, Any]

_FEW_POSTS, _MUCH_OTHER_LANGUAGE = 100, 0.1


def target_rows(
    model: TargetModel, assignment: Assignment, aggregate: CollectionAggregate, scale: Scale
) -> dict[str, list[Row]]:
    """By table; the caller adds `run_id` and `collection`."""
    shares = list(_share_rows(model, aggregate.whole, scale))
    days = sorted(aggregate.days.items())
    return {
        "shares": shares,
        "trends": [row | {"day": day} for day, part in days for row in _share_rows(model, part, scale)],
        "summary": [_summary_row(model, assignment, aggregate, np.array([row["share"] for row in shares]))],
        "diagnostics/similarities": list(_similarity_rows(model.diagnostics)),
        "diagnostics/members": [*_member_rows(model.diagnostics), *_other_member_rows(model.diagnostics)],
        "diagnostics/rounds": model.diagnostics.get("rounds", []),
    }


def _share_rows(model: TargetModel, aggregate: Aggregate, scale: Scale) -> Iterator[Row]:
    shares, low, high = model.estimator.estimate(aggregate.informative, aggregate.probabilities)
    total = aggregate.counts.sum()
    for rank, label in enumerate(scale.values):
        yield {
            "label": label,
            "label_rank": rank,
            "n_posts": aggregate.counts[rank],
            "share_counted": aggregate.counts[rank] / total if total else None,
            "share": shares[rank],
            "low": low[rank],
            "high": high[rank],
        }


def _summary_row(model: TargetModel, assignment: Assignment, aggregate: CollectionAggregate, shares: np.ndarray) -> Row:
    n_posts, counted, params = sum(aggregate.by_status.values()), int(aggregate.whole.counts.sum()), model.params
    other_language, unknown = (
        aggregate.by_status.get(status, 0) for status in ("unsupported_language", "no_known_words")
    )
    warnings = {
        "pooled_model": assignment.status == "pooled",
        "too_few_posts": counted < _FEW_POSTS,
        "other_language": other_language >= _MUCH_OTHER_LANGUAGE * n_posts,
        "mostly_unknown_words": unknown > n_posts / 2,
    }
    codes = sorted({*model.warnings, *(code for code, applies in warnings.items() if applies)})
    accuracy = float(np.clip(aggregate.confidence / counted + params.accuracy_offset, 0, 1)) if counted else None
    return {
        "status": "ok",
        "n_posts": n_posts,
        "n_unsupported_language": other_language,
        "n_no_known_words": unknown,
        "n_given_labels": len(model.user_keys),
        "newest_post": aggregate.newest,
        "net_sentiment": float(shares @ np.sign(np.arange(len(shares)) - (len(shares) - 1) / 2)),
        "expected_accuracy": accuracy,
        "warnings": codes,
        "model_id": assignment.entry.model_id,
        "model_status": assignment.status,
        "model_since": assignment.entry.since,
        "refit_reason": assignment.reason,
        "top_similarity": max(model.diagnostics.get("selection", {}).get("similarities", {}).values(), default=None),
        "transfer_members": params.members,
        "transfer_self_training": params.self_training,
        "held_out_sources": params.n_held_out,
        "held_out_gain": params.gain if params.n_held_out else None,
    }


def _similarity_rows(diagnostics: dict[str, Any]) -> Iterator[Row]:
    selection = diagnostics.get("selection", {})
    chosen = {row["source"]: row | {"chosen_order": order} for order, row in enumerate(selection.get("chosen", []), 1)}
    for source, similarity in selection.get("similarities", {}).items():
        yield {"source": source, "similarity": similarity} | chosen.get(source, {})


def _member_rows(diagnostics: dict[str, Any]) -> Iterator[Row]:
    columns = {"agreement": "agreement", "start_weight": "start", "toll_weight": "toll", "final_weight": "weights"}
    for member in range(len(diagnostics.get("weights", []))):
        row = {column: diagnostics[key][member] for column, key in columns.items() if key in diagnostics}
        if member == 0:
            yield row | {"member": 0, "name": "pooled"}
        else:
            sources, pivots = diagnostics["selection"]["groups"][member - 1], diagnostics["pivots"][member - 1]
            yield row | {"member": member, "name": sources[0], "sources": sources, "pivots": pivots}


def _other_member_rows(diagnostics: dict[str, Any]) -> Iterator[Row]:
    for member, row in enumerate(diagnostics.get("other_members", []), len(diagnostics.get("weights", []))):
        yield row | {"member": member}
