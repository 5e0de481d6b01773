"""One row per target: what it held, how far to trust its results, and which model gave them."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.copies import driven_by_copies
from tollspark.analysis.footing import previous_shares
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.tables.shares import SHARES
from tollspark.core.schemas import COUNT, NUMBER, TEXT, TIME, Row
from tollspark.core.subjects import Subjects
from tollspark.model.batch import Batch
from tollspark.model.decisions import class_signs
from tollspark.model.predictor import TargetModel
from tollspark.model.shares import Z_90, Estimate, arcsine
from tollspark.model.trust import Trust
from tollspark.model.views import ANSWERED

LEVELS = ("low", "fair", "good")
# Skill is the part of the way from guessing to being always right. Fair needs it at the low end of the range.
_FAIR_SKILL, _GOOD_SKILL = 0.2, 0.5
# Either is evidence enough for `good`.
_CLOSE, _MANY_LABELS = 0.5, 25
_LABEL = "tollspark sample --run OUTPUT --output to_label.xlsx"
_OR_ASK = (
    "  # Or let a language model answer 500 posts, for more right labels and shares with about half the error: "
    "tollspark run ... --set llm.url=URL --set llm.model=NAME"
)
_CHECK = "tollspark run --dry-run --targets FILE"
_MULTILINGUAL = "tollspark run ... --set encoder.model=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_FEW_POSTS, _MUCH_OTHER_LANGUAGE = 100, 0.1
_COLUMNS = {
    **dict.fromkeys(("status", "error", "scored_in"), TEXT),
    **dict.fromkeys(("n_posts", "n_unsupported_language", "n_no_known_words", "n_off_topic"), COUNT),
    **dict.fromkeys(("n_given_labels", "n_answers"), COUNT),
    "newest_post": TIME,
    **dict.fromkeys(("net_sentiment", "share_change", "expected_accuracy", "corrected_share"), NUMBER),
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


class Verdict(NamedTuple):
    """One of LEVELS, a sentence that says why, and the command that helps most, if any would."""

    level: str
    reason: str
    advice: str | None = None


# The most that a target with each warning can get. The first of the lowest gives the reason.
_CAPS = {
    "too_few_posts": Verdict("low", "It has too few posts for its shares to be steady.", "tollspark collect --help"),
    "mostly_other_language": Verdict("low", "Most posts are in a language that the model cannot read.", _MULTILINGUAL),
    "mostly_unknown_words": Verdict("low", "Most of its words occur in no labelled collection.", _CHECK),
    "repeated_text": Verdict(
        "fair", "Copies of one text drive its shares.", "tollspark run ... --set output.copies_in_shares=false"
    ),
    "other_language": Verdict("fair", "Many posts are in a language that the model cannot read.", _MULTILINGUAL),
    "pooled_model": Verdict("fair", "It has no model of its own, so a general one scored it.", "tollspark run ..."),
}


def accuracy_of(model: TargetModel, confidence: float, n_posts: int, n_unreadable: int) -> tuple[float, float, float]:
    """The expected share of right labels among so many posts of this mean confidence, and its 90% range.

    Detection can miss half of a language's posts. So beside `n_unreadable` posts, as many of these may be guesses.
    """
    trust, n_classes = model.trust, len(model.label_offsets)
    accuracy = trust.accuracy(confidence + model.params.accuracy_offset, n_classes)
    error = math.hypot(trust.accuracy_error, Z_90 * math.sqrt(accuracy * (1 - accuracy) / n_posts))
    low = max(accuracy - error, 0)
    if trust.n_labels < _MANY_LABELS:
        low -= min(n_unreadable / n_posts, 1) * max(low - 1 / n_classes, 0)
    return accuracy, low, min(accuracy + error, 1)


def verdict(
    trust: Trust,
    accuracy: float,
    low: float,
    n_classes: int,
    warnings: Collection[str],
    n_answers: int = 0,
    n_labels: int = 0,
) -> Verdict:
    """Rate a target from its expected accuracy and the `low` end of that, and no higher than its warnings allow."""
    skill, least_skill = ((value - 1 / n_classes) / (1 - 1 / n_classes) for value in (accuracy, low))
    if trust.n_labels >= _MANY_LABELS or trust.closeness >= _CLOSE:
        evidence = "your random labels show" if trust.n_labels >= _MANY_LABELS else "a close source suggests"
        level = "good" if skill >= _GOOD_SKILL else "fair" if least_skill >= _FAIR_SKILL else "low"
        reason = f"{evidence.capitalize()} that about {accuracy:.0%} of its labels are right."
        earned = Verdict(level, reason, None if level == "good" else _LABEL)
    else:
        cause = (
            f"It learned from {n_answers:,} answers that no person has checked"
            if n_answers
            else f"Too few of its {n_labels:,} labels were drawn at random to measure it by"
            if n_labels
            else _distance(trust, warnings)
        )
        reason = f"{cause}, so as few as {low:.0%} of its labels may be right."
        earned = Verdict("fair" if least_skill >= _FAIR_SKILL else "low", reason, _LABEL + _OR_ASK * (not n_answers))
    caps = [cap for code, cap in _CAPS.items() if code in warnings]
    if {"encoder_only_language", "mostly_unknown_words"} <= set(warnings):  # The language explains the words.
        caps.insert(0, Verdict("low", f"{_distance(trust, warnings)}.", _LABEL))
    return min([*caps, earned], key=lambda one: LEVELS.index(one.level))


def _distance(trust: Trust, warnings: Collection[str]) -> str:
    if "encoder_only_language" in warnings:
        return "No labelled collection is in its language"
    if "other_language" in warnings:
        return "Many posts are in a language that the model cannot read, and more may have gone undetected"
    if "no_sources" in warnings:
        return "The model learned from the starter set alone"
    if trust.sources_alike:
        return "The labelled collections are few or all alike, and unlike this one"
    return "No labelled collection is close to this one"


def labels_needed(model: TargetModel, shares: Estimate, accuracy: float, width: float) -> int:
    """About how many more random labels would bring every class's interval down to this width."""
    if (shares.high - shares.low).max() <= width:
        return 0
    estimator, chance = model.estimator, 1 / len(shares.value)
    # An interval of ±e round the angle a is sin(2a) sin(2e) wide. The share itself may move towards one half.
    wanted = np.arcsin(np.minimum(width / np.sin(2 * arcsine(np.clip(0.5, shares.low, shares.high))), 1)) / 2
    explained = min(max(accuracy - chance, 0) / (1 - chance), 0.9) ** 2
    # Labels that contradict the estimate without labels take away its weight, so only earlier labels count.
    known = (model.trust.n_labels > 0) / np.maximum(estimator.error, 1e-3) ** 2
    needed = Z_90**2 / 4 * (1 - explained) * (1 / wanted**2 - known)
    return 10 * math.ceil(max(needed.max(), 0) / 10)


def _corrected_share(target: ScoredTarget) -> float | None:
    """Of the sampled posts with a label or an answer, those that the model would have labelled otherwise."""
    if not (len(target.model.user_keys) or target.model.answers):
        return None
    posts = target.sample().filter(pc.field("scored_by").isin(ANSWERED) & pc.field("text").is_valid())
    (batch := Batch(posts["text"], subjects=Subjects().of_rows(posts))).keys = posts["text_key"].to_numpy()
    return float(np.mean(target.predictor.residuals(batch).any(axis=1))) if len(posts) else None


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
    n_answers = len(model.answers.keys) if model.answers else 0
    trust = verdict(model.trust, accuracy or 0, low or 0, len(shares), codes, n_answers, len(model.user_keys))
    moves = [abs(shares[row["label_rank"]] - row["share"]) for row in previous_shares(target)]
    yield {
        "status": "ok",
        "scored_in": target.run_id,
        "n_posts": n_posts,
        "n_unsupported_language": other_language,
        "n_no_known_words": unknown,
        "n_off_topic": aggregate.by_status["off_topic"],
        "n_given_labels": len(model.user_keys),
        "n_answers": n_answers,
        "newest_post": aggregate.newest,
        "net_sentiment": float(shares @ class_signs(len(shares))),
        "share_change": max(moves, default=None),
        "expected_accuracy": accuracy,
        "corrected_share": _corrected_share(target),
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
        "labels_needed": labels_needed(model, estimate, accuracy, target.settings.wanted_width) if accuracy else None,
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
