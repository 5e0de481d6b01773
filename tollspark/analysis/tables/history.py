"""The tables that span all runs: shares, trends, themes, events, and the days that the next run goes on from."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.events import Comparison, Findings, find_events
from tollspark.analysis.footing import baseline_row
from tollspark.analysis.history import joined_days, sums_of_days
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.tables.shares import CLASS_COLUMNS, DAILY_COLUMNS, Group, share_rows
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, NUMBER, ORDINAL, TEXT, TIME, Row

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

_SUMS_COLUMNS = {"counts": pa.list_(COUNT), **dict.fromkeys(("informative", "answered", "variance"), pa.list_(NUMBER))}
_HISTORY_DAYS_COLUMNS = {
    "day": pa.date32(),
    "runs": pa.list_(TEXT),
    **dict.fromkeys(("n_posts", "digest"), COUNT),
    **dict.fromkeys(("first_post", "last_post"), TIME),
    **_SUMS_COLUMNS,
    "shares": pa.list_(NUMBER),
    **dict.fromkeys(("model_id", "basis", "themes_since"), TEXT),
    "theme_names": pa.list_(TEXT),
    **dict.fromkeys(("theme_posts", "theme_negative"), pa.list_(COUNT)),
    "partial": pa.bool_(),
    "n_sampled": COUNT,
    "term_keys": pa.list_(COUNT),
    "term_counts": pa.list_(ORDINAL),
    **dict.fromkeys(("words", EXAMPLE_IDS), pa.list_(TEXT)),
}


def _history_trends(target: ScoredTarget) -> Iterator[Row]:
    days = [one for one in target.once(joined_days) if one.day and one.n_counted]
    return share_rows(target, [Group({"day": one.day, "partial": one.partial}, one.sums) for one in days])


HISTORY_TRENDS = Table("history/trends", DAILY_COLUMNS | {"partial": pa.bool_()}, _history_trends)
"""One row per target, day and class, over all runs."""


def _history_shares(target: ScoredTarget) -> Iterator[Row]:
    if days := target.once(joined_days):
        yield from share_rows(target, [Group({}, sums_of_days(days))])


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
    days = {one.day: one for one in target.once(joined_days) if one.day}
    # A day's posts may all have moved to others.
    for row in sorted((row for row in rows if row["day"] in days), key=lambda row: row["day"]):
        # The footing may have changed since it was judged, and what was usual then moves with it.
        day, usual = days[row["day"]], row["usual_net_sentiment"]
        if usual is not None and day.net != row["net_sentiment"] and (mood := Comparison(day, [*days.values()]).mood()):
            usual = float(mood.usual[0])
        yield row | {"partial": day.partial, "net_sentiment": day.net, "usual_net_sentiment": usual}


EVENTS = Table("events", _EVENTS_COLUMNS, _events)
"""One row per target and unusual day, over the whole history."""


def _history_days(target: ScoredTarget) -> Iterator[Row]:
    quotes = target.once(findings).quotes
    for day in target.once(joined_days):
        yield day.row() | {"quotes": {post: quotes[post] for post in day.example_ids[:1] if post in quotes}}


HISTORY_DAYS = Table("history/days", _HISTORY_DAYS_COLUMNS, _history_days)
"""One row per target and day of its history: all that the next run needs in order to continue it."""

HISTORY_BASELINE = Table(
    "history/baseline",
    {"digest": COUNT, **_SUMS_COLUMNS},
    lambda target: [target.once(baseline_row)],
)
"""One row per target: the posts of its first night, which every change is measured from."""
