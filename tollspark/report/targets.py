"""What the page says of each target, gathered from a run's small tables."""

from dataclasses import dataclass, fields
from functools import cached_property

import pyarrow.compute as pc

from tollspark.analysis.aggregates import class_signs
from tollspark.analysis.stored_rows import StoredRows, read_table
from tollspark.core.schemas import SMALL_TABLES, Row
from tollspark.report import wording
from tollspark.report.timeline import Timeline, timeline
from tollspark.store.run import RunFolder

_WIDE_RANGE = 0.3
_TREND_COLUMNS = ["collection", "day", "label_rank", "n_posts", "share"]


@dataclass
class Target:
    """One target's results. Each field after `timeline` holds its rows of the small table of that name."""

    summary: Row
    timeline: Timeline | None
    shares: list[Row]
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
        """`Low`, `Fair` or `Good`, from the expected accuracy, capped by warnings and wide intervals."""
        caps = [*(caution.trust for caution in self.cautions), "Fair" if self.has_wide_intervals else "Good"]
        return wording.trust(self.summary["expected_accuracy"], len(self.shares), caps)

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
        """List the `typical` or `doubtful` examples, of one class or of all."""
        return [row for row in self.examples if row["kind"] == kind and rank in (None, row["label_rank"])]


def read_targets(run: RunFolder, n_classes: int) -> list[Target]:
    """Read every target of a run, from the highest net sentiment to the lowest, and then those without one."""
    stored, folders = StoredRows(run), {table.removeprefix("diagnostics/"): table for table in SMALL_TABLES}
    trends, targets = read_table(run, "trends", _TREND_COLUMNS), []
    for summary in read_table(run, "summary").to_pylist():
        name = summary["collection"]
        days = timeline(trends.filter(pc.equal(trends["collection"], name)), n_classes) if len(trends) else None
        targets.append(Target(summary, days, *(stored.rows(folders[field.name], name) for field in fields(Target)[2:])))
    return sorted(targets, key=lambda target: (-target.net if target.n_counted else 2, target.name))
