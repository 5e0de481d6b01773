"""One row per target and unusual day, over the whole history."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.events.detection import Findings, find_events
from tollspark.analysis.history import joined_days
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, NUMBER, TEXT, Row

_JUDGED_BY = ("digest", "model_id", "themes_since", "partial")
_COLUMNS = {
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


def _rows(target: ScoredTarget) -> Iterator[Row]:
    found = target.once(findings)
    earlier = {row["day"]: row for row in target.past.stored.rows("events", target.name)}
    rows = [row for day, row in earlier.items() if day not in found.judged]
    rows += [row | {"found_in": earlier.get(row["day"], {}).get("found_in", target.run_id)} for row in found.events]
    partial = {one.day: one.partial for one in target.once(joined_days)}
    rows = [row for row in rows if row["day"] in partial]  # A day's posts may all have moved to others.
    yield from (row | {"partial": partial[row["day"]]} for row in sorted(rows, key=lambda row: row["day"]))


TABLE = Table(_COLUMNS, _rows)
