"""What a night's alert says. Each line has a key, under which it is announced only once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from tollspark.analysis.scored_target import StoredRows
from tollspark.config import AlertSettings
from tollspark.core.errors import some
from tollspark.core.schemas import Row
from tollspark.report.findings import DAY_COLUMNS, LATEST_DAYS, Finding, broken_rules, newest_day, night_of, turns
from tollspark.report.wording import counted, points, shortened, weekday, without_folders
from tollspark.store.run import RunFolder, find_posts

# A night's job may start so much earlier than the last. A feed that has stopped would usually have had so many posts.
_EARLY, _MISSED_POSTS = timedelta(hours=4), 10
_USUAL_DAYS, _CALM_TARGETS = 14, 6


class Line(NamedTuple):
    """A sentence of the message. The `quote` is never stored, since a purge could not reach it."""

    key: str
    text: str
    quote: str = ""


class Seen(NamedTuple):
    """A `mark` of a target's latest posts, `since` when it has had them, its newest day, and its last `waits`."""

    mark: str
    since: datetime
    day: date | None
    waits: tuple[timedelta, ...] = ()


def failure(cause: str) -> Line:
    """For a run that ended without results."""
    cause = shortened(without_folders(cause), 400)
    return Line(f"failed {datetime.now(UTC).date()} {cause}", f"The run failed, and published nothing. {cause}")


def lines_of(run: RunFolder, settings: AlertSettings, seen: dict[str, Seen], gone: Collection[str]) -> list[Line]:
    """All that is worth a message tonight, the most urgent first. It brings `seen` up to date.

    The targets that are `gone` have left the input since the last run.
    """
    alerts, night, stored = run.manifest.alerts, night_of(run.manifest), StoredRows(run)
    if gates := without_folders(" ".join(alerts.gates_failed)):
        return [Line(f"held {night.date()} {gates}", f"The run was held back. {shortened(gates, 400)}")]
    lines = [
        Line(f"failed {name} {night.date()}", f"{name} could not be scored. {shortened(without_folders(cause), 300)}")
        for name, cause in alerts.failed_targets.items()
        if name not in alerts.empty_targets
    ]
    lines += [_stopped(name, seen.get(name, Seen("", night, None))) for name in {*alerts.empty_targets, *gone}]
    found, broken = [], dict[str, Finding]()
    for row in (row for row in run.rows("summary") if row["status"] == "ok"):
        name, days = row["collection"], stored.rows("history/days", row["collection"], [*DAY_COLUMNS, "digest"])
        before, newest = seen.get(name), newest_day((one["day"] for one in days), run.manifest)
        days = [one for one in days if not newest or (one["day"] and one["day"] <= newest)]
        mark = str([(one["day"], one["digest"]) for one in days[-1:]])
        if before is None or before.mark != mark:
            seen[name] = Seen(mark, night, newest, (*before.waits[-6:], night - before.since) if before else ())
        elif _has_stopped(night - before.since, before.waits, _usual_posts(days)):
            lines.append(_stopped(name, before))
        if newest:  # Days that came since the last alert are news too.
            since = min(newest - timedelta(LATEST_DAYS - 1), (before and before.day) or newest)
            found += [one for one in turns(stored.rows("events", name), days, since) if one.is_bad]
            broken |= broken_rules(settings.rules, stored, name, since)
    found.sort(key=lambda one: -one.n_people)
    wanted = {(one.target, post) for one in found for post in one.example_ids[:1] if settings.quotes}
    posts = find_posts(run, wanted, ["text"]) if wanted else {}
    for one in found:
        words = f" The words behind it: {', '.join(one.words)}." if one.words else ""
        quote = next((posts.get((one.target, post), {}).get("text") for post in one.example_ids[:1]), None)
        lines.append(
            Line(f"turn {one.target} {one.day}", f"{one.target} {one.sentence}{words}", shortened(quote or "", 280))
        )
    return lines + [Line(key, f"{one.target} {one.sentence}") for key, one in broken.items()]


def calm_line(run: RunFolder) -> Line:
    """For a night with nothing to announce."""
    rows = sorted((row for row in run.rows("summary") if row["status"] == "ok"), key=lambda row: -row["n_posts"])
    nets = ", ".join(f"{points(row['net_sentiment'])} for {row['collection']}" for row in rows[:_CALM_TARGETS])
    size = f"{counted(run.manifest.alerts.n_posts, 'post')} of {counted(len(rows), 'target')}"
    text = f"Nothing new to act on in {size}. Net sentiment, which runs from −100 to +100, is {nets}."
    return Line(f"calm {night_of(run.manifest).date()}", text)


def _has_stopped(silence: timedelta, waits: Sequence[timedelta], posts_a_day: float) -> bool:
    """A feed that rests at weekends, or comes once a week, has not."""
    is_late = silence >= max([timedelta(1), *waits]) - _EARLY
    return is_late and posts_a_day * silence / timedelta(1) >= _MISSED_POSTS


def _stopped(name: str, last: Seen) -> Line:
    newest = f" Its newest post is from {weekday(last.day)}." if last.day else ""
    return Line(f"stopped {name} {last.mark}", f"The feed of {name} has stopped: it has no new posts.{newest}")


def _usual_posts(days: list[Row]) -> float:
    """On a day, lately. Posts without a time give no rate, so all of them count as one day's."""
    newest = max(filter(None, (row["day"] for row in days)), default=None)
    recent = [row for row in days if not newest or (row["day"] and (newest - row["day"]).days < _USUAL_DAYS)]
    return sum(sum(row["counts"]) for row in recent) / (1 + (newest - recent[0]["day"]).days if newest else 1)


def unknown_in_rules(settings: AlertSettings, tables: Mapping[str, list[Row]]) -> Iterator[str]:
    """A warning for each rule that can never fire, from a run's rows by table."""
    targets, themes = {row["collection"] for row in tables["summary"]}, {row["theme"] for row in tables["themes"]}
    for rule in settings.rules:
        for kind, name, known in ("target", rule.target, targets), ("theme", rule.theme, themes):
            if name is not None and name not in known:
                yield f"alerts.rules names the {kind} {name!r}, which this run does not have."
    if settings.rules and (
        undated := [row["collection"] for row in tables["summary"] if row["n_posts"] and not row["newest_post"]]
    ):
        yield f"alerts.rules count the posts of a day, and those of {some(undated)} have no times."
