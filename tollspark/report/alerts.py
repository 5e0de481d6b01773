"""What a night's alert says. Each line has a key, under which it is announced only once."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from tollspark.analysis.scored_target import StoredRows
from tollspark.config import AlertRule, AlertSettings
from tollspark.core.schemas import Row
from tollspark.model.decisions import class_signs
from tollspark.report.findings import DAY_COLUMNS, turns
from tollspark.report.wording import counted, points, shortened, weekday, without_folders
from tollspark.store.run import RunFolder, find_posts

# A feed has stopped once it has been silent for so long that it would usually have had so many posts.
_SILENCE, _MISSED_POSTS = timedelta(hours=20), 10
_USUAL_DAYS, _LATEST_DAYS, _CALM_TARGETS = 14, 2, 6


class Line(NamedTuple):
    """A sentence of the message. The `quote` is never stored, since a purge could not reach it."""

    key: str
    text: str
    quote: str = ""


class Seen(NamedTuple):
    """A `mark` of a target's latest posts, `since` when it has had them, and its newest day."""

    mark: str
    since: datetime
    day: date | None


def night_of(run: RunFolder) -> datetime:
    """The time that a run stands for."""
    return datetime.combine(day, time.min, UTC) if (day := run.manifest.as_of) else run.manifest.started_at


def failure(cause: str) -> Line:
    """For a run that ended without results."""
    cause = shortened(without_folders(cause), 400)
    return Line(f"failed {datetime.now(UTC).date()} {cause}", f"The run failed, and published nothing. {cause}")


def lines_of(run: RunFolder, settings: AlertSettings, seen: dict[str, Seen]) -> list[Line]:
    """All that is worth a message tonight, the most urgent first. It brings `seen` up to date."""
    alerts, night, stored = run.manifest.alerts, night_of(run), StoredRows(run)
    if gates := without_folders(" ".join(alerts.gates_failed)):
        return [Line(f"held {night.date()} {gates}", f"The run was held back. {shortened(gates, 400)}")]
    lines = [
        Line(f"failed {name} {night.date()}", f"{name} could not be scored. {shortened(without_folders(cause), 300)}")
        for name, cause in alerts.failed_targets.items()
        if name not in alerts.empty_targets
    ]
    lines += [_stopped(name, seen[name]) for name in alerts.empty_targets if name in seen]
    found = []
    for row in (row for row in run.rows("summary") if row["status"] == "ok"):
        name, days = row["collection"], stored.rows("history/days", row["collection"], [*DAY_COLUMNS, "digest"])
        before, newest = seen.get(name), max(filter(None, (one["day"] for one in days)), default=None)
        mark = str(row["newest_post"] or [one["digest"] for one in days])
        if before is None or before.mark != mark:
            seen[name] = Seen(mark, night, newest)
        elif (
            night - before.since >= _SILENCE
            and _usual_posts(days) * (night - before.since) / timedelta(1) >= _MISSED_POSTS
        ):
            lines.append(_stopped(name, before))
        if newest:  # Days that came since the last alert are news too.
            since = min(newest - timedelta(_LATEST_DAYS - 1), (before and before.day) or newest)
            found += [one for one in turns(stored.rows("events", name), days, since) if one.is_bad]
            lines += [line for rule in settings.rules for line in _broken(rule, stored, name, since)]
    found.sort(key=lambda one: -one.n_people)
    wanted = {(one.target, post) for one in found for post in one.example_ids[:1] if settings.quotes}
    posts = find_posts(run, wanted, ["text"]) if wanted else {}
    for one in found:
        words = f" The words behind it: {', '.join(one.words)}." if one.words else ""
        quote = next((posts.get((one.target, post), {}).get("text") for post in one.example_ids[:1]), None)
        lines.append(
            Line(f"turn {one.target} {one.day}", f"{one.target} {one.sentence}{words}", shortened(quote or "", 280))
        )
    return lines


def calm_line(run: RunFolder) -> Line:
    """For a night with nothing to announce."""
    rows = sorted((row for row in run.rows("summary") if row["status"] == "ok"), key=lambda row: -row["n_posts"])
    nets = ", ".join(f"{row['collection']} {points(row['net_sentiment'])}" for row in rows[:_CALM_TARGETS])
    size = f"{counted(run.manifest.alerts.n_posts, 'post')} of {counted(len(rows), 'target')}"
    return Line(f"calm {night_of(run).date()}", f"Nothing new to act on in {size}. Net sentiment: {nets}.")


def _stopped(name: str, last: Seen) -> Line:
    newest = f" Its newest post is from {weekday(last.day)}." if last.day else ""
    return Line(f"stopped {name} {last.mark}", f"The feed of {name} has stopped: it has no new posts.{newest}")


def _usual_posts(days: list[Row]) -> float:
    """On a day, lately. Posts without a time give no rate, so all of them count as one day's."""
    newest = max(filter(None, (row["day"] for row in days)), default=None)
    recent = [row for row in days if not newest or (row["day"] and (newest - row["day"]).days < _USUAL_DAYS)]
    return sum(sum(row["counts"]) for row in recent) / (1 + (newest - recent[0]["day"]).days if newest else 1)


def _broken(rule: AlertRule, stored: StoredRows, name: str, since: date) -> Iterator[Line]:
    if rule.target not in (None, name):
        return
    negative = Counter[date]()
    rows = stored.rows("theme_trends" if rule.theme else "history/trends", name)
    signs = class_signs(1 + max((row["label_rank"] for row in rows), default=1))
    for row in (row for row in rows if row.get("theme") == rule.theme):
        negative[row["day"]] += row["n_posts"] * bool(signs[row["label_rank"]] < 0)
    for row in stored.rows("history/themes", name) if not negative else ():  # A learned theme has no mentions.
        negative[row["day"]] += row["n_negative"] * (row["theme"] == rule.theme)
    about = f" about {rule.theme}" if rule.theme else ""
    for day, count in negative.items():
        if day and day >= since and count > rule.negative_posts:
            text = f"{name} had {counted(count, 'negative post')}{about} on {weekday(day)}"
            yield Line(f"rule {rule} {name} {day}", f"{text}, over your limit of {rule.negative_posts:,}.")


def unknown_in_rules(settings: AlertSettings, tables: Mapping[str, list[Row]]) -> Iterator[str]:
    """A warning for each rule that can never fire, from a run's rows by table."""
    targets, themes = {row["collection"] for row in tables["summary"]}, {row["theme"] for row in tables["themes"]}
    for rule in settings.rules:
        for kind, name, known in ("target", rule.target, targets), ("theme", rule.theme, themes):
            if name is not None and name not in known:
                yield f"alerts.rules names the {kind} {name!r}, which this run does not have."
