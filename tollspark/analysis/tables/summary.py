"""One row per target: what it held, how far to trust its results, and which model gave them."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tollspark.analysis.copies import driven_by_copies
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import class_signs
from tollspark.analysis.tables.shares import SHARES
from tollspark.analysis.trust import accuracy_of, labels_needed, verdict
from tollspark.core.schemas import COUNT, NUMBER, TEXT, TIME, Row
from tollspark.model.shares import Estimate

_FEW_POSTS, _MUCH_OTHER_LANGUAGE = 100, 0.1
_COLUMNS = {
    **dict.fromkeys(("status", "error", "scored_in"), TEXT),
    **dict.fromkeys(("n_posts", "n_unsupported_language", "n_no_known_words", "n_given_labels"), COUNT),
    "newest_post": TIME,
    **dict.fromkeys(("net_sentiment", "share_change", "expected_accuracy"), NUMBER),
    "warnings": pa.list_(TEXT),
    **dict.fromkeys(("model_id", "model_status", "model_since", "refit_reason"), TEXT),
    "labels_changed": COUNT,
    **dict.fromkeys(("top_similarity", "transfer_members", "transfer_self_training"), NUMBER),
    "held_out_sources": COUNT,
    "held_out_gain": NUMBER,
    **dict.fromkeys(("accuracy_low", "accuracy_high"), NUMBER),
    **dict.fromkeys(("trust", "trust_reason", "trust_advice"), TEXT),
    "labels_needed": COUNT,
}


def _rows(target: ScoredTarget) -> Iterator[Row]:
    model, assignment, aggregate, params = target.model, target.assignment, target.aggregate, target.model.params
    n_posts, counted = aggregate.by_status.total(), int(aggregate.whole.counts.sum())
    other_language, unknown = aggregate.by_status["unsupported_language"], aggregate.by_status["no_known_words"]
    warnings = {
        "pooled_model": assignment.status == "pooled",
        "no_sources": assignment.entry.starter == "alone",
        "starter_joined": assignment.entry.starter == "joined",
        "source_labels_unreliable": bool(assignment.entry.unreliable_sources),
        "too_few_posts": counted < _FEW_POSTS,
        "other_language": other_language >= _MUCH_OTHER_LANGUAGE * n_posts,
        "mostly_other_language": other_language > n_posts / 2,
        "mostly_unknown_words": unknown > n_posts / 2,
        "repeated_text": driven_by_copies(target),
    }
    codes = sorted({*model.warnings, *(code for code, applies in warnings.items() if applies)})
    estimate = Estimate(*(np.array([row[end] for row in target.rows(SHARES)]) for end in ("share", "low", "high")))
    shares = estimate.value
    unreadable = other_language * warnings["other_language"]
    accuracy, low, high = (
        accuracy_of(model, aggregate.confidence / counted, counted, unreadable) if counted else (None,) * 3
    )
    trust = verdict(model.trust, accuracy or 0, low or 0, len(shares), codes)
    moves = [abs(shares[row["label_rank"]] - row["share"]) for row in target.previous.rows("shares", target.name)]
    yield {
        "status": "ok",
        "scored_in": target.run_id,
        "n_posts": n_posts,
        "n_unsupported_language": other_language,
        "n_no_known_words": unknown,
        "n_given_labels": len(model.user_keys),
        "newest_post": aggregate.newest,
        "net_sentiment": float(shares @ class_signs(len(shares))),
        "share_change": max(moves, default=None),
        "expected_accuracy": accuracy,
        "warnings": codes,
        "model_id": assignment.entry.model_id,
        "model_status": assignment.status,
        "model_since": assignment.entry.since,
        "refit_reason": assignment.reason,
        "labels_changed": target.labels_changed,
        "top_similarity": max(model.diagnostics.get("selection", {}).get("similarities", {}).values(), default=None),
        "transfer_members": params.members,
        "transfer_self_training": params.self_training,
        "held_out_sources": params.n_held_out,
        "held_out_gain": params.gain if params.n_held_out else None,
        "accuracy_low": low,
        "accuracy_high": high,
        "trust": trust.level,
        "trust_reason": trust.reason,
        "trust_advice": trust.advice,
        "labels_needed": labels_needed(model, estimate, target.settings.wanted_width) if counted else None,
    }


def with_failures(rows: list[Row], failed: Mapping[str, str]) -> list[Row]:
    """Give each failed target its cause. It is `stale` if its last row was carried over, and otherwise `failed`."""
    by_name = {row["collection"]: row for row in rows}
    unchanged = {"model_status": "kept", "refit_reason": None, "labels_changed": None, "share_change": None}
    for name, cause in failed.items():
        if name in by_name:
            by_name[name] = by_name[name] | {"status": "stale", "error": cause} | unchanged
        else:
            by_name[name] = {"collection": name, "status": "failed", "error": cause, "n_posts": 0, "warnings": []}
    return list(by_name.values())


SUMMARY = Table("summary", _COLUMNS, _rows)
