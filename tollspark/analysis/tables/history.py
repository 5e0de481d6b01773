"""The tables that span all runs: shares, trends, themes, events, and the days that the next run goes on from."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tollspark.analysis.events import Findings, find_events
from tollspark.analysis.history import joined_days, shares_of
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, LABEL, NUMBER, ORDINAL, TEXT, TIME, Row

CLASS_COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high"), NUMBER),
}
_CHANGE_COLUMNS = dict.fromkeys(("change", "change_low", "change_high"), NUMBER)

_JUDGED_BY = ("digest", "model_id", "themes_since", "partial")
_EVENTS_COLUMNS = {
    "day": pa.date32(),
    "kind": TEXT,
    "size": NUMBER,
    "kinds": pa.list_(TEXT),
    "partial": pa.bool_(),
    **dict.fromkeys(("n_posts", "usual_posts"), COUNT),
    **dict.fromkeys(("net_sentiment", "usual_net_sentiment"), NUMBER),
    **dict.fromkeys(("words", "themes", EXAMPLE_IDS), pa.list_(TEXT)),
    "found_in": TEXT,
}

_HISTORY_DAYS_COLUMNS = {
    "day": pa.date32(),
    "runs": pa.list_(TEXT),
    **dict.fromkeys(("n_posts", "digest"), COUNT),
    **dict.fromkeys(("first_post", "last_post"), TIME),
    **dict.fromkeys(("counts", "informative"), pa.list_(COUNT)),
    **dict.fromkeys(("probabilities", "shares", "low", "high"), pa.list_(NUMBER)),
    **dict.fromkeys(("change", "change_low", "change_high"), pa.list_(NUMBER)),
    **dict.fromkeys(("model_id", "basis", "themes_since"), TEXT),
    "theme_names": pa.list_(TEXT),
    **dict.fromkeys(("theme_posts", "theme_negative"), pa.list_(COUNT)),
    "partial": pa.bool_(),
    "n_sampled": COUNT,
    "term_keys": pa.list_(COUNT),
    "term_counts": pa.list_(ORDINAL),
    **dict.fromkeys(("words", EXAMPLE_IDS), pa.list_(TEXT)),
}


def class_rows(target: ScoredTarget, counts: np.ndarray, estimates: Sequence) -> Iterator[Row]:
    """A row per class, from the posts (K,) with each label, and the shares with the ends of their intervals (3, K)."""
    for rank, (label, count, *estimate) in enumerate(zip(target.scale.values, counts, *estimates, strict=True)):
        counted = count / counts.sum() if counts.any() else None
        yield dict(zip(CLASS_COLUMNS, (label, rank, count, counted, *estimate), strict=True))


def _history_trends(target: ScoredTarget) -> Iterator[Row]:
    for one in target.once(joined_days):
        if one.day and one.n_counted:
            for row in class_rows(target, one.sums.counts, (one.shares, one.low, one.high)):
                change = {name: getattr(one, name)[row["label_rank"]] for name in _CHANGE_COLUMNS}
                yield row | change | {"day": one.day, "partial": one.partial}


HISTORY_TRENDS = Table(
    "history/trends", {"day": pa.date32(), **CLASS_COLUMNS, **_CHANGE_COLUMNS, "partial": pa.bool_()}, _history_trends
)
"""One row per target, day and class, over all runs."""


def _history_shares(target: ScoredTarget) -> Iterator[Row]:
    if days := target.once(joined_days):
        yield from class_rows(target, np.sum([one.sums.counts for one in days], axis=0), shares_of(days, target))


HISTORY_SHARES = Table("history/shares", CLASS_COLUMNS, _history_shares)
"""One row per target and class: its share among the posts of all runs."""


def _history_themes(target: ScoredTarget) -> Iterator[Row]:
    for one in target.once(joined_days):
        for name, n_posts, n_negative in zip(one.theme_names, one.theme_posts, one.theme_negative, strict=True):
            if n_posts:
                yield {"day": one.day, "theme": name, "n_posts": n_posts, "n_negative": n_negative}


HISTORY_THEMES = Table(
    "history/themes", {"day": pa.date32(), "theme": TEXT, "n_posts": COUNT, "n_negative": COUNT}, _history_themes
)
"""One row per target, day and theme, over all runs."""


def findings(target: ScoredTarget) -> Findings:
    """Judge the days that are new or have changed. This also gives the target's days their words."""
    days = target.once(joined_days)
    if not (target.settings.events and any(one.day for one in days)):
        return Findings(set(), [], {})
    stored = target.past.stored.rows("history/days", target.name, ["day", *_JUDGED_BY, "n_sampled"])
    before = {row["day"]: [row[name] for name in _JUDGED_BY] for row in stored}
    unsampled = {row["day"] for row in stored if not row["n_sampled"]} & target.aggregate.extents.keys()
    changed = {
        one.day
        for one in days
        if one.day and (one.day in unsampled or [getattr(one, name) for name in _JUDGED_BY] != before.get(one.day))
    }
    return find_events(days, changed, target.daily_sample, target.name)


def _events(target: ScoredTarget) -> Iterator[Row]:
    found = target.once(findings)
    earlier = {row["day"]: row for row in target.past.stored.rows("events", target.name)}
    rows = [row for day, row in earlier.items() if day not in found.judged]
    rows += [row | {"found_in": earlier.get(row["day"], {}).get("found_in", target.run_id)} for row in found.events]
    partial = {one.day: one.partial for one in target.once(joined_days)}
    rows = [row for row in rows if row["day"] in partial]  # A day's posts may all have moved to others.
    yield from (row | {"partial": partial[row["day"]]} for row in sorted(rows, key=lambda row: row["day"]))


EVENTS = Table("events", _EVENTS_COLUMNS, _events)
"""One row per target and unusual day, over the whole history."""


def _history_days(target: ScoredTarget) -> Iterator[Row]:
    quotes = target.once(findings).quotes
    for day in target.once(joined_days):
        yield day.row() | {"quotes": {post: quotes[post] for post in day.example_ids[:1] if post in quotes}}


HISTORY_DAYS = Table("history/days", _HISTORY_DAYS_COLUMNS, _history_days)
"""One row per target and day of its history: all that the next run needs in order to continue it."""
