"""What the page says of each target, gathered from a run's small tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.scored_target import StoredRows, read_table
from tollspark.config import AlertSettings
from tollspark.core.schemas import EXAMPLE_IDS, SMALL_TABLES, Row
from tollspark.model.decisions import class_signs
from tollspark.model.shares import FEW_POSTS, Difference, between_targets, net_of
from tollspark.report import wording
from tollspark.report.findings import (
    DAY_COLUMNS,
    LATEST_DAYS,
    RECENT_DAYS,
    Finding,
    broken_rules,
    newest_day,
    slow_change,
    turns,
    viral_posts,
)
from tollspark.report.timeline import Timeline, timeline
from tollspark.store.run import Manifest, RunFolder

_WIDE_RANGE = 0.3
_NOTABLE_COPIES = 0.03
_THEMES_SAID, _FEWEST_SAID, _USUAL_PART = 3, 5, 0.8
_EVENTS_SHOWN, _COLUMNS_SHOWN, _GROUPS_SHOWN = 6, 4, 8
# A column such as the author's has values that hold little of the target, and has no place in a page to forward.
_MIN_COVERED = 0.3


@dataclass(frozen=True)
class Opinion:
    """What some posts say of a theme: all of them, or those on one side."""

    theme: str
    n_posts: int
    net: float
    words: Sequence[str] = ()
    example_ids: Sequence[str] = ()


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
    turns: list[Finding]
    """Its recent good and bad days, and viral posts."""
    n_days: int
    newest: date
    """The last day of any target."""
    shares: list[Row]
    group_shares: list[Row]
    comparisons: list[Row]
    themes: list[Row]
    theme_shares: list[Row]
    ratings: list[Row]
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
        codes = self.summary["warnings"] or ()
        return [wording.caution(code) for code in codes if not (code == "no_sources" and self.is_taught)]

    @property
    def is_taught(self) -> bool:
        """Whether people or a language model have labelled some of its posts."""
        return bool(self.summary["n_given_labels"] or self.summary.get("n_answers"))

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
        """A sentence on what limits the trust most, or else on how many labels are right."""
        codes = [code for code in wording.NEXT_STEPS if code in (self.summary["warnings"] or ())]
        if codes or (accuracy := self.summary["expected_accuracy"]) is None:
            return wording.caution(codes[0]).first_sentence if codes else ""
        return f"About {round(10 * accuracy)} in 10 posts should have the right label."

    @property
    def next_step(self) -> str:
        """The one thing that would raise the trust most."""
        for code in (code for code in wording.NEXT_STEPS if code in (self.summary["warnings"] or ())):
            return f"Next: {wording.NEXT_STEPS[code]}."
        if self.trust == "Good":
            return ""
        n_posts, more = self.summary.get("labels_needed") or 50, "more " * bool(self.summary["n_given_labels"])
        return f"Next: label {n_posts:,} {more}random posts. The command “tollspark sample” picks them."

    @property
    def why_no_shares(self) -> str:
        """For a target without a counted post."""
        if self.summary["error"]:
            return "It could not be scored."
        is_off_topic = self.summary.get("n_off_topic") == self.summary["n_posts"]
        return "All its posts are about other things." if is_off_topic else "No post is in a language that it can read."

    @property
    def stated_before(self) -> float | None:
        """The net sentiment that the run before gave."""
        stated = [row.get("stated_share") for row in self.previous_shares]
        return None if None in stated or not stated else float(class_signs(len(stated)) @ np.array(stated))

    @cached_property
    def opinions(self) -> dict[str, Opinion]:
        """Its themes with enough posts, the largest first."""
        sizes, nets = Counter[str](), {row["theme"]: row["net_sentiment"] for row in self.theme_shares}
        for row in self.theme_shares:
            sizes[row["theme"]] += row["n_posts"]
        return {name: Opinion(name, size, nets[name]) for name, size in sizes.most_common() if size >= FEW_POSTS}

    def most_said(self, side: int) -> list[Opinion]:
        """The themes with the most negative or positive posts beyond what its other themes lead one to expect.

        The user's own themes come before learned ones.
        """
        signs, found = class_signs(len(self.shares)), dict[str, list[Row]]()
        for row in sorted(self.theme_shares, key=lambda row: -row["n_posts"]):
            if signs[row["label_rank"]] == side and row["theme"] in self.opinions:
                found.setdefault(row["theme"], []).append(row)
        usual = sum(row["n_posts"] for row in self.shares if signs[row["label_rank"]] == side) / max(self.n_counted, 1)
        ranked = []
        for name, rows in found.items():
            size, whole = sum(row["n_posts"] for row in rows), self.opinions[name]
            said = Opinion(name, size, whole.net, rows[0]["words"], rows[0][EXAMPLE_IDS])
            if size >= _FEWEST_SAID and (merit := size - _USUAL_PART * usual * whole.n_posts) > 0:
                ranked.append((rows[0]["kind"] != "keywords", -merit, name, said))
        return [one[-1] for one in sorted(ranked)[:_THEMES_SAID]]

    @property
    def has_chart(self) -> bool:
        """Whether its posts span several days."""
        return self.timeline is not None and len(self.timeline.periods) > 1

    @property
    def findings(self) -> list[Finding]:
        """What is worth a line on the first screen. A slower change is named only where no day explains it."""
        if self.summary["status"] != "ok":
            return []
        period = self.period
        slow = [slow_change(period)] if period and period["clear"] else []
        return self.turns + [one for one in slow if not any(turn.is_bad == one.is_bad for turn in self.turns)]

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
    def latest_events(self) -> list[Row]:
        """Those that its section lists, in order."""
        return self.events[-_EVENTS_SHOWN:]

    @property
    def has_older_days(self) -> bool:
        """Whether its history reaches further back than the days in which findings are sought."""
        return self.timeline is not None and (self.newest - self.timeline.span[0]).days >= RECENT_DAYS

    @property
    def shown_themes(self) -> list[Row]:
        """The themes that have posts, largest first, unless there is only `other`."""
        rows = [row for row in self.themes if row["shares"]]
        return rows if any(row["kind"] != "other" for row in rows) else []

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
        lists = [row[EXAMPLE_IDS] for row in (*self.themes, *self.latest_events, *self.ratings)]
        lists += [one.example_ids for one in self.turns]
        lists += [one.example_ids for side in (-1, 1) for one in self.most_said(side)]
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


def read_targets(run: RunFolder, manifest: Manifest) -> list[Target]:
    """Read every target of a run, from the highest net sentiment to the lowest, and then those with few posts."""
    stored, folders = StoredRows(run), {table.removeprefix("diagnostics/"): table for table in SMALL_TABLES}
    # A stale target's rows may be from a release without histories.
    history, trends, targets = read_table(run, "history/trends"), read_table(run, "trends"), []
    every_day = (day for one in (history, trends) if len(one) for day in one["day"].unique().to_pylist())
    newest = newest_day(every_day, manifest) or date.min + timedelta(RECENT_DAYS)
    n_classes, rules = len(manifest.scale), AlertSettings(**manifest.config.get("alerts", {})).rules
    for summary in read_table(run, "summary").to_pylist():
        name = summary["collection"]
        tables = {field.name: stored.rows(folders[field.name], name) for field in fields(Target)[5:]}
        own_days = stored.rows("trends", name)
        held = {row["day"] for row in own_days}
        for row in tables["events"]:  # In this run, an earlier one's row numbers name other posts.
            row[EXAMPLE_IDS] = row[EXAMPLE_IDS] if row["day"] in held else []
        days, since = stored.rows("history/days", name, DAY_COLUMNS), newest - timedelta(RECENT_DAYS - 1) * bool(held)
        found = list(turns(tables["events"], days, since))
        own = (one.filter(pc.equal(one["collection"], name)) for one in (history, trends) if len(one))
        line = timeline(next(filter(len, own), pa.table({})), n_classes, [one.day for one in found])
        n_days = sum(sum(row["counts"]) >= FEW_POSTS / 2 for row in days if row["day"])
        found += broken_rules(rules, stored, name, newest - timedelta(LATEST_DAYS - 1)).values()
        targets.append(Target(summary, line, [*found, *viral_posts(own_days, newest)], n_days, newest, **tables))
    return sorted(targets, key=lambda target: (-target.net if target.is_ranked else 2, target.name))
