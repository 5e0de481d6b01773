"""Choosing what the page tells of a target's days: the worst one, and its most notable events."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from tollspark.analysis.aggregates import class_signs
from tollspark.core.schemas import EXAMPLE_IDS, Row
from tollspark.model.themes import OTHER
from tollspark.report.timeline import chance

RECENT_DAYS = 28
DAY_COLUMNS = ["day", "counts", "shares", "partial", "theme_names", "theme_negative", "words", EXAMPLE_IDS]
_MIN_POSTS, _FRESH_DAYS, _THEMES_NAMED = 20, 2, 2
# A standard deviation counts for as much as this swing in net sentiment.
_WEIGHT_OF_SIZE = 0.02


@dataclass(frozen=True)
class WorstDay:
    """A target's lowest whole day among the recent ones."""

    day: date
    n_posts: int
    net: float
    at_most: float
    """The net sentiment plus what chance could add, so that a day of few posts does not rank as the worst."""
    usual_net: float | None
    themes: list[str]
    """Those whose complaints rose most that day, or without other days, that had the most."""
    words: list[str]
    example_ids: list[str]


def worst_day(days: Sequence[Row], events: Collection[date], newest: date) -> WorstDay | None:
    """From a target's rows of `history/days` and the days of its events. `newest` is the last day of any target."""
    recent = [row for row in days if row["day"] and newest - row["day"] < timedelta(RECENT_DAYS)]
    recent = [row for row in recent if sum(row["counts"]) >= _MIN_POSTS]
    if not (whole := [place for place, row in enumerate(recent) if not row["partial"]]):
        return None
    shares, sizes = np.array([row["shares"] for row in recent]), np.array([sum(row["counts"]) for row in recent])
    nets = shares @ class_signs(shares.shape[1])
    bounds = nets + list(map(chance, sizes))
    worst = min(whole, key=bounds.__getitem__)
    row, others = recent[worst], np.arange(len(recent)) != worst
    complaints = Counter[str]()
    for other in (*recent[:worst], *recent[worst + 1 :]):
        complaints.update(dict(zip(other["theme_names"], other["theme_negative"], strict=True)))
    rises = {
        name: count / sizes[worst] - complaints[name] / max(sizes[others].sum(), 1)
        for name, count in zip(row["theme_names"], row["theme_negative"], strict=True)
        if name != OTHER and count >= 3
    }
    themes = sorted((name for name in rises if rises[name] > max(rises.values()) / 2), key=lambda name: -rises[name])
    usual = float(np.median(nets[others])) if others.any() else None
    facts = row["day"], int(sizes[worst]), float(nets[worst]), float(bounds[worst]), usual
    # On any day some words rise by chance.
    return WorstDay(*facts, themes[:_THEMES_NAMED], row["words"] if row["day"] in events else [], row[EXAMPLE_IDS])


def main_event(events: Sequence[Row], newest: date, direction: int, is_nightly: bool) -> Row | None:
    """The event to name first: a nightly feed's latest news, or else one that moved the mood in this `direction`."""

    def weight(event: Row) -> tuple[bool, float]:
        usual = event["usual_net_sentiment"]
        swing = 0 if usual is None else (event["net_sentiment"] - usual) * (direction or -1)
        is_news = is_nightly and newest - event["day"] < timedelta(_FRESH_DAYS)
        return is_news, swing + _WEIGHT_OF_SIZE * abs(event["size"])

    recent = (one for one in events if newest - one["day"] < timedelta(RECENT_DAYS))
    best = max(recent, key=weight, default=None)
    # An event that went the other way would read as the reason for the change.
    return best if best and (not direction or weight(best) > (False, 0.1)) else None
