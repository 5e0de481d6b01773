"""What a team should know of a run this morning. The report's first screen and the alerts both come from here."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from statistics import median

import numpy as np

from tollspark.analysis.scored_target import StoredRows
from tollspark.config import AlertRule
from tollspark.core.schemas import EXAMPLE_IDS, Row
from tollspark.model.decisions import class_signs
from tollspark.model.shares import FEW_POSTS
from tollspark.report.wording import counted, days_to, points, weekday
from tollspark.store.run import Manifest

RECENT_DAYS, LATEST_DAYS = 28, 2
DAY_COLUMNS = ["day", "counts", "partial", "theme_names", "theme_negative"]
# An unusual day is a turn if one side's posts are so many times as usual, and so many standard deviations more.
# So it is if their share is so many standard deviations higher.
_SURGE, _SURE, _TILT = 1.5, 3, 2
_THEME_SHARE = 0.05
_VIRAL_SHARE, _WORDS = 0.5, 4


@dataclass(frozen=True)
class Finding:
    """Something that happened to a target. `sentence` follows its name, and `n_people` ranks it."""

    target: str
    day: date
    is_bad: bool
    n_people: float
    sentence: str
    words: Sequence[str] = ()
    example_ids: Sequence[str] = field(default=())


def turns(events: Sequence[Row], days: Sequence[Row], since: date) -> Iterator[Finding]:
    """The events from this day on at which one side clearly grew. `days` are the target's rows of `history/days`."""
    by_day = {row["day"]: row for row in days if row["day"]}
    for event in (one for one in events if one["day"] >= since and one["day"] in by_day):
        day, net, usual_net = event["day"], event["net_sentiment"], event["usual_net_sentiment"]
        near = [row for other, row in by_day.items() if 0 < abs((other - day).days) <= RECENT_DAYS]
        if usual_net is None or not (near := [row for row in near if not row["partial"]] or near):
            continue
        side = -1 if net <= usual_net else 1
        own, *others = (_on_side(row["counts"], side) for row in (by_day[day], *near))
        usual, weekly = (
            median(others),
            [n for n, row in zip(others, near, strict=True) if (row["day"] - day).days % 7 == 0],
        )
        usual, size = max(usual, median(weekly or [0])), max(sum(by_day[day]["counts"]), 1)
        share = median(count / max(sum(row["counts"]), 1) for count, row in zip(others, near, strict=True))
        is_surge = own >= _SURGE * usual and own - usual >= _SURE * (own + usual) ** 0.5
        is_tilted = own - share * size >= _TILT * max(size * share * (1 - share), 1) ** 0.5
        # A new subject or a busier day is news only if it brings complaints.
        if "mood" in event["kinds"] or (side < 0 and (is_surge or is_tilted)):
            kind, noun = ("bad", "negative post") if side < 0 else ("good", "positive post")
            sentence = (
                f"had a {kind} day on {weekday(day)}{' so far' * event['partial']}: {counted(own, noun)} "
                f"({own / size:.0%}) against the usual {usual:,.0f} ({share:.0%})."
            )
            n_people = max(own - usual, event["n_posts"] * abs(net - usual_net) / 2)
            words = event["words"][:_WORDS] or event["themes"][:1]
            yield Finding(event["collection"], day, side < 0, n_people, sentence, words, event[EXAMPLE_IDS])
        else:
            yield from itertools.islice(_complaints(event, by_day[day], near), 1)


def _complaints(event: Row, day: Row, near: Sequence[Row]) -> Iterator[Finding]:
    """The event's themes whose negative posts have surged, though the mood as a whole has hardly moved."""
    for theme in event["themes"]:
        own, *others = (
            dict(zip(row["theme_names"], row["theme_negative"], strict=True)).get(theme, 0) for row in (day, *near)
        )
        usual = median(others)
        if own >= _SURGE * usual and own - usual >= max(
            _TILT * (own + usual) ** 0.5, _THEME_SHARE * sum(day["counts"])
        ):
            sentence = (
                f"had more complaints about “{theme}” on {weekday(event['day'])}: "
                f"{counted(own, 'negative post')} against the usual {usual:,.0f}."
            )
            yield Finding(
                event["collection"],
                event["day"],
                True,
                own - usual,
                sentence,
                event["words"][:_WORDS],
                event[EXAMPLE_IDS],
            )


def _on_side(counts: Sequence[int], side: int) -> int:
    return int(np.array(counts)[class_signs(len(counts)) == side].sum())


def slow_change(period: Row) -> Finding:
    """From a row of `comparisons/` that shows a clear change of the net sentiment."""
    is_bad, span = period["difference"] < 0, days_to(period["first_day"], period["last_day"])
    sentence = (
        f"is clearly {'down' if is_bad else 'up'}: net sentiment was {points(period['value'])} for {span}, against "
        f"{points(period['previous_value'])} in the days before."
    )
    n_people = period["n_posts"] * abs(period["difference"]) / 2
    return Finding(period["collection"], period["last_day"], is_bad, n_people, sentence)


def viral_posts(trends: Sequence[Row], newest: date) -> Iterator[Finding]:
    """The recent days on which one post had most of the reach, and more than the target usually has in a day."""
    sizes = {row["day"]: 0 for row in trends}
    for row in trends:
        sizes[row["day"]] += row["n_posts"]
    days = [row for row in trends if row["label_rank"] == 0 and row.get("reach")]
    for row in (row for row in days if newest - row["day"] < timedelta(RECENT_DAYS) and sizes[row["day"]] >= FEW_POSTS):
        reach, others = row["top_post_share"] * row["reach"], [one["reach"] for one in days if one is not row]
        if row["top_post_share"] >= _VIRAL_SHARE and reach > 2 * median(others or [0]):
            sentence = (
                f"had one post with a reach of {reach - 1:,.0f} on {weekday(row['day'])}, {row['top_post_share']:.0%} "
                "of that day's. That is one post, and no swing in opinion."
            )
            yield Finding(row["collection"], row["day"], False, 1, sentence, (), row.get(EXAMPLE_IDS) or ())


def broken_rules(rules: Sequence[AlertRule], stored: StoredRows, name: str, since: date) -> dict[str, Finding]:
    """The days from this one on that pass a limit of the user's, by a name for the rule and the day."""
    found = {}
    for rule in (rule for rule in rules if rule.target in (None, name)):
        negative, first_theme = Counter[date](), Counter[date]()
        rows = stored.rows("theme_trends" if rule.theme else "history/trends", name)
        signs = class_signs(1 + max((row["label_rank"] for row in rows), default=1))
        for row in (row for row in rows if row.get("theme") == rule.theme):
            negative[row["day"]] += row["n_posts"] * bool(signs[row["label_rank"]] < 0)
        # Mentions are those of tonight's posts. The history has earlier nights' too, under each post's one theme.
        for row in stored.rows("history/themes", name) if rule.theme else ():
            first_theme[row["day"]] += row["n_negative"] * (row["theme"] == rule.theme)
        for day, count in (negative | first_theme).items():
            if day and day >= since and count > rule.negative_posts:
                posts = counted(count, "negative post") + (f" about {rule.theme}" if rule.theme else "")
                sentence = f"had {posts} on {weekday(day)}, over your limit of {rule.negative_posts:,}."
                found[f"rule {rule} {name} {day}"] = Finding(name, day, True, count - rule.negative_posts, sentence)
    return found


def night_of(run: Manifest) -> datetime:
    """The time that a run stands for."""
    return datetime.combine(day, time.min, UTC) if (day := run.as_of) else run.started_at


def newest_day(days: Iterable[date | None], run: Manifest) -> date | None:
    """The last of these days, but for those of misdated posts in the future. Some zones are a day ahead."""
    limit = night_of(run).date() + timedelta(1)
    return max((day for day in days if day and day <= limit), default=None)
