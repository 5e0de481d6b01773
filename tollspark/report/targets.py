"""What the page says of each target, gathered from a run's small tables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.scored_target import StoredRows, read_table
from tollspark.core.schemas import EXAMPLE_IDS, SMALL_TABLES, Row
from tollspark.model.decisions import class_signs
from tollspark.model.shares import FEW_POSTS, Difference, between_targets, net_of
from tollspark.model.themes import OTHER
from tollspark.report import wording
from tollspark.report.timeline import Timeline, chance, timeline
from tollspark.store.run import RunFolder

RECENT_DAYS = 28
DAY_COLUMNS = ["day", "counts", "shares", "partial", "theme_names", "theme_negative", "words", EXAMPLE_IDS]
_FRESH_DAYS, _THEMES_NAMED = 2, 2
# A standard deviation counts for as much as this swing in net sentiment.
_WEIGHT_OF_SIZE = 0.02

_WIDE_RANGE = 0.3
_NOTABLE_COPIES = 0.03
_EVENTS_SHOWN, _COLUMNS_SHOWN, _GROUPS_SHOWN = 6, 4, 8
# A column such as the author's has values that hold little of the target, and has no place in a page to forward.
_MIN_COVERED = 0.3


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
    recent = [row for row in recent if sum(row["counts"]) >= FEW_POSTS]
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


@dataclass(frozen=True)
class Group:
    """The posts with one value of a kept column. `apart` is their net sentiment minus that of the rest."""

    value: str
    n_posts: int
    shares: list[float]
    net: float
    apart: Difference


@dataclass
class Target:
    """One target's results. Each field after `newest` holds its rows of the small table of that name."""

    summary: Row
    timeline: Timeline | None
    worst: WorstDay | None
    newest: date
    """The last day of any target."""
    shares: list[Row]
    group_shares: list[Row]
    comparisons: list[Row]
    themes: list[Row]
    events: list[Row]
    previous_shares: list[Row]
    words: list[Row]
    examples: list[Row]
    similarities: list[Row]
    members: list[Row]
    rounds: list[Row]

    @property
    def name(self) -> str:
        """The name of the target's collection."""
        return self.summary["collection"]

    @cached_property
    def n_counted(self) -> int:
        """The posts behind the shares. Without any, the shares are only the model's expectation, and are not shown."""
        return sum(row["n_posts"] for row in self.shares)

    @property
    def is_ranked(self) -> bool:
        """Whether it has enough posts for a place among the others."""
        return self.n_counted >= FEW_POSTS

    @property
    def net(self) -> float:
        """The share above the middle of the scale minus the share below, from -1 to 1."""
        return self.summary["net_sentiment"]

    @cached_property
    def net_range(self) -> tuple[float, float]:
        """The least and the most net sentiment that the classes' intervals allow, given that shares sum to one."""
        return -self._highest_net(-1), self._highest_net(1)

    def _highest_net(self, direction: int) -> float:
        signs = (direction * class_signs(len(self.shares))).tolist()
        spare, net = 1 - sum(row["low"] for row in self.shares), 0.0
        for row in sorted(self.shares, key=lambda row: -signs[row["label_rank"]]):
            extra = min(row["high"] - row["low"], spare)
            spare, net = spare - extra, net + signs[row["label_rank"]] * (row["low"] + extra)
        return net

    @cached_property
    def change(self) -> float | None:
        """The change in net sentiment since the run before, or None if the two cannot be compared."""
        if not self.previous_shares or not self.n_counted or self.summary["status"] != "ok":
            return None
        signs = class_signs(len(self.shares))
        return self.net - float(sum(signs[row["label_rank"]] * row["share"] for row in self.previous_shares))

    @cached_property
    def cautions(self) -> list[wording.Caution]:
        """The target's warning codes, put into words."""
        return [wording.caution(code) for code in self.summary["warnings"] or ()]

    @property
    def has_wide_intervals(self) -> bool:
        """Whether the interval of some class's share is over 30 points wide."""
        return self.n_counted > 0 and max(row["high"] - row["low"] for row in self.shares) > _WIDE_RANGE

    @property
    def trust(self) -> str:
        """`Low`, `Fair` or `Good`. For a run that does not state it, a rule of thumb from what that run has."""
        if stated := self.summary.get("trust"):
            return stated.capitalize()
        caps = [*(caution.trust for caution in self.cautions), "Fair" if self.has_wide_intervals else "Good"]
        return wording.trust(self.summary["expected_accuracy"], len(self.shares), caps)

    @property
    def trust_in_brief(self) -> str:
        """A few words on how many labels are right, or on the gravest warning."""
        grave = [caution.title for caution in self.cautions if caution.trust == self.trust != "Good"]
        accuracy = self.summary["expected_accuracy"]
        return grave[0] if grave else "" if accuracy is None else f"About {accuracy:.0%} right"

    @property
    def copies_matter(self) -> bool:
        """Whether a share is notably different when each text counts once."""
        known = (row for row in self.shares if row.get("distinct_share") is not None)
        return any(abs(row["distinct_share"] - row["share"]) >= _NOTABLE_COPIES for row in known)

    @property
    def period(self) -> Row | None:
        """The net sentiment of its latest days against those before."""
        return next((row for row in self.comparisons if row["label_rank"] is None), None)

    @property
    def direction(self) -> int:
        """1 or -1 if its latest days are clearly up or down, and otherwise 0."""
        return int(np.sign(self.period["difference"])) if self.period and self.period["clear"] else 0

    @property
    def event(self) -> Row | None:
        """The event that the overview names."""
        return main_event(self.events, self.newest, self.direction, bool(self.previous_shares))

    @property
    def latest_events(self) -> list[Row]:
        """Those that its section lists, in order."""
        return self.events[-_EVENTS_SHOWN:]

    @property
    def worst_stands_out(self) -> bool:
        """Whether its worst day differs from its others by more than chance explains."""
        extremes = self.timeline.extremes if self.timeline else None
        days = [row["day"] for row in self.events] + ([extremes[0].start] if extremes else [])
        return self.worst is not None and self.worst.day in days

    @property
    def has_older_days(self) -> bool:
        """Whether its history reaches further back than the days among which the worst is sought."""
        return self.timeline is not None and (self.newest - self.timeline.span[0]).days >= RECENT_DAYS

    @property
    def shown_themes(self) -> list[Row]:
        """The themes that have posts, largest first, unless there is only `other`."""
        rows = [row for row in self.themes if row["shares"]]
        return rows if any(row["kind"] != "other" for row in rows) else []

    @property
    def complaints(self) -> list[str]:
        """The themes that hold negative posts, from the one with most."""
        rows = [row for row in self.shown_themes if row["kind"] != "other" and row["part_of_negative"]]
        return [row["theme"] for row in sorted(rows, key=lambda row: -row["part_of_negative"])]

    @property
    def groups(self) -> dict[str, list[Group]]:
        """The largest groups of some kept columns."""
        found, n_classes = defaultdict[str, list[Group]](list), len(self.shares)
        for start in range(0, len(self.group_shares), n_classes):
            rows = self.group_shares[start : start + n_classes]
            n_posts, shares = sum(row["n_posts"] for row in rows), [row["share"] for row in rows]
            apart = net_of(*(np.array([row[f"difference{end}"] for row in rows]) for end in ("", "_low", "_high")))
            if FEW_POSTS <= n_posts < self.n_counted and len(own := found[rows[0]["column"]]) < _GROUPS_SHOWN:
                own.append(Group(rows[0]["value"], n_posts, shares, float(class_signs(n_classes) @ shares), apart))
        wide = [name for name, own in found.items() if sum(one.n_posts for one in own) >= _MIN_COVERED * self.n_counted]
        return {name: found[name] for name in wide[:_COLUMNS_SHOWN]}

    @property
    def quoted_ids(self) -> list[str]:
        """The posts that the page may quote."""
        lists = [row[EXAMPLE_IDS] for row in (*self.themes, *self.latest_events)]
        lists += [self.worst.example_ids] if self.worst else []
        return [row["id"] for row in self.examples] + [ids[0] for ids in lists if ids]

    def differs_from(self, other: "Target") -> bool:
        """Whether their net sentiments differ by more than chance and the models' errors can explain."""
        return between_targets(self.shares, other.shares)[-1].is_clear

    def standing(self, ranked: Sequence["Target"]) -> tuple[list["Target"], ...]:
        """The other targets that are clearly above it, not clearly apart from it, and clearly below it."""
        others = sorted((one for one in ranked if one is not self), key=lambda one: abs(one.net - self.net))
        sides = [np.sign(self.net - one.net) * self.differs_from(one) for one in others]
        return tuple([one for one, own in zip(others, sides, strict=True) if own == side] for side in (-1, 0, 1))

    @property
    def mood(self) -> str:
        """A few words for what the whole range of the net sentiment supports."""
        return wording.mood(*self.net_range)

    @property
    def chosen(self) -> list[Row]:
        """The similarity rows of the sources that were chosen, in the order of choosing."""
        return sorted((row for row in self.similarities if row["chosen_order"]), key=lambda row: row["chosen_order"])

    @property
    def similarity_by_source(self) -> dict[str, Row]:
        """The rows of `similarities`, keyed by the source's name."""
        return {row["source"]: row for row in self.similarities}

    def words_of(self, kind: str, rank: int | None = None) -> list[Row]:
        """List the `driving` words of the class `rank`, or with no rank the `learned` or `flipped` ones."""
        return [row for row in self.words if (row["kind"], row["label_rank"]) == (kind, rank)]

    def examples_of(self, kind: str, rank: int | None = None) -> list[Row]:
        """List the `typical` or `doubtful` examples, of one class or of all, from the lowest polarity."""
        rows = [row for row in self.examples if row["kind"] == kind and rank in (None, row["label_rank"])]
        return sorted(rows, key=lambda row: row.get("polarity") or 0)


def read_targets(run: RunFolder, n_classes: int) -> list[Target]:
    """Read every target of a run, from the highest net sentiment to the lowest, and then those with few posts."""
    stored, folders = StoredRows(run), {table.removeprefix("diagnostics/"): table for table in SMALL_TABLES}
    # A stale target's rows may be from a release without histories.
    history, trends, targets = read_table(run, "history/trends"), read_table(run, "trends"), []
    newest = max(filter(None, (pc.max(one["day"]).as_py() for one in (history, trends) if len(one))), default=date.min)
    for summary in read_table(run, "summary").to_pylist():
        name = summary["collection"]
        tables = {field.name: stored.rows(folders[field.name], name) for field in fields(Target)[4:]}
        unusual = [row["day"] for row in tables["events"]]
        own = (one.filter(pc.equal(one["collection"], name)) for one in (history, trends) if len(one))
        line = timeline(next(filter(len, own), pa.table({})), n_classes, unusual)
        days, own_days = stored.rows("history/days", name, DAY_COLUMNS), stored.rows("trends", name, ["day"])
        held = {row["day"] for row in own_days}
        for row in (*days, *tables["events"]):  # In this run, an earlier one's row numbers name other posts.
            row[EXAMPLE_IDS] = row[EXAMPLE_IDS] if row["day"] in held else []
        worst = worst_day(days, unusual, newest)
        targets.append(Target(summary, line, worst, newest, **tables))
    return sorted(targets, key=lambda target: (-target.net if target.is_ranked else 2, target.name))
