"""Telling which days a feed covers only in part."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

import numpy as np

# The silence that marks a day as partial is so many hours, and so many mean gaps between its posts, longer than is
# usual. Within the history it takes more, since nights are quiet.
_AT_AN_END, _WITHIN = (1.5, 7), (6, 20)
_USUAL_POSTS = 20


class Dated(Protocol):
    """A day, with the number and the first and last time of its posts."""

    day: date | None
    n_posts: int
    first_post: datetime | None
    last_post: datetime | None


def partial_days(days: Sequence[Dated], zone: str) -> list[bool]:
    """For days in order: whether each is today, or its posts start much later or end much earlier than the others'."""
    place, found = ZoneInfo(zone), []
    silences = np.array([_silences(one, place) for one in days]).reshape(-1, 2)
    usual = np.flatnonzero([one.n_posts >= _USUAL_POSTS for one in days])
    for number, one in enumerate(days):
        others = usual[(usual != number) & (np.abs(usual - number) <= 14)]
        if len(others):
            excess = silences[number] - np.quantile(silences[others], 0.5, axis=0, method="lower")
        else:  # Posts that carry a date alone all have the same time.
            excess = silences[number] * (one.first_post != one.last_post)
        limits = [_AT_AN_END if number == end else _WITHIN for end in (0, len(days) - 1)]
        longest = [max(hours, gaps * 24 / one.n_posts) for hours, gaps in limits]
        found.append(bool((excess > longest).any()) or one.day == datetime.now(place).date())
    return found


def _silences(one: Dated, place: ZoneInfo) -> tuple[float, float]:
    """The hours before a day's first post, and after its last."""
    assert one.day and one.first_post and one.last_post
    start, hour = datetime.combine(one.day, time.min, place), timedelta(hours=1)
    return (one.first_post - start) / hour, 24 - (one.last_post - start) / hour
