"""What a run knows of a target once it is scored, from which every small table takes its rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tollspark.analysis.sums import SAMPLE_SCHEMA, CollectionAggregate
from tollspark.config import OutputSettings
from tollspark.core.scale import Scale
from tollspark.core.schemas import EXAMPLE_IDS, Columns, Row
from tollspark.model.predictor import Predictor, TargetModel
from tollspark.model.themes import Themes
from tollspark.store.run import RunFolder, opened_part
from tollspark.training.refit import Assignment

Result = TypeVar("Result")


def read_table(run: RunFolder, table: str, columns: list[str] | None = None) -> pa.Table:
    """Read a small table whole. One that the run lacks has no rows and no columns."""
    parts = []
    for part in run.parts(table):
        with opened_part(run, part) as file:
            parts.append(file.read(columns))
    return pa.concat_tables(parts) if parts else pa.table({})


class StoredRows:
    """A run's small tables by target, each read once, without the rows about the `purged` post ids."""

    def __init__(self, run: RunFolder | None = None, purged: Collection[str] = ()) -> None:
        self.run, self._purged = run, set(purged)
        self._tables: dict[str, tuple[pa.Table, dict[str, list[int]]]] = {}

    def rows(self, table: str, collection: str, columns: Sequence[str] | None = None) -> list[Row]:
        """Give one target's rows. There are none if the run is older than the table, or if there is no run."""
        if table not in self._tables:
            whole, places = read_table(self.run, table) if self.run else pa.table({}), defaultdict(list)
            for place, name in enumerate(whole["collection"].to_pylist() if len(whole) else ()):
                places[name].append(place)
            self._tables[table] = whole, places
        whole, found = self._tables[table]
        if collection not in found:
            return []
        rows = (whole.select(columns) if columns else whole).take(found[collection]).to_pylist()
        for row in rows:
            if row.get(EXAMPLE_IDS):
                row[EXAMPLE_IDS] = [post for post in row[EXAMPLE_IDS] if post not in self._purged]
        return [row for row in rows if row.get("id") not in self._purged]


@dataclass(frozen=True)
class Past:
    """The history as the target's last run left it, and the days whose posts lie in several runs."""

    stored: StoredRows = field(default_factory=StoredRows)
    holders: dict[date | None, list[RunFolder]] = field(default_factory=dict)
    """For each day that was counted again: the earlier runs that still have a current post of it, oldest first."""
    recounted: CollectionAggregate | None = None
    """The sums of those days over the distinct posts of those runs and this one."""
    pruned: set[date | None] = field(default_factory=set)
    """Those of these days that had posts in a run which is gone."""
    last: RunFolder | None = None
    baseline: Row | None = None
    """That run's row of `history/baseline`."""
    first: tuple[RunFolder, CollectionAggregate] | None = None
    before: tuple[RunFolder, CollectionAggregate] | None = None
    """After an earlier release, which stored no baseline: the target's first and last run, with their sums."""


@dataclass(frozen=True)
class Table:
    """The definition of a small table. A row names posts in `id` or `example_ids`, where `purge` finds them."""

    name: str
    columns: Columns
    """Those after `run_id` and `collection`."""
    rows: Callable[["ScoredTarget"], Iterable[Row]]
    """Gives one target's rows. A column that a row leaves out is null, and a key that is no column is not stored.

    The key `quotes` gives the report the texts of a row's posts, by id.
    """
    for_report: bool = False
    """Whether it is written only with a report. It is then computed afresh for a stale target, not carried over."""


@dataclass
class ScoredTarget:
    """One target's model, the sums over its scores, a sample of them, and its earlier results."""

    name: str
    scale: Scale
    assignment: Assignment
    open_model: Callable[[str], Predictor]
    aggregate: CollectionAggregate
    run_id: str = ""
    labels_changed: int | None = None
    sample: Callable[[], pa.Table] = SAMPLE_SCHEMA.empty_table
    """Gives a bounded sample of the target's scores. It is drawn when a table first asks for it."""
    previous: StoredRows = field(default_factory=StoredRows)
    """The run before this one, which is empty unless it has the same scale."""
    carried_from: StoredRows | None = None
    """For a stale target, the run that its scores were copied from."""
    daily_sample: Callable[[], pa.Table] = SAMPLE_SCHEMA.empty_table
    """Gives a bounded sample of each of its days."""
    open_themes: Callable[[], Themes | None] = lambda: None
    past: Past = field(default_factory=Past)
    settings: OutputSettings = field(default_factory=OutputSettings)
    most_seen: Callable[[], pa.Table] = SAMPLE_SCHEMA.empty_table
    """Gives the post with the most reach of each day, theme and label."""
    _results: dict[Callable, Any] = field(default_factory=dict, init=False)

    @property
    def predictor(self) -> Predictor:
        """What scored the target. It is opened on demand, so that few are in memory at once."""
        return self.open_model(self.assignment.entry.model_id)

    @property
    def model(self) -> TargetModel:
        """The predictor's own model, with its share estimator and its diagnostics."""
        return self.predictor.model

    @property
    def themes(self) -> Themes | None:
        """What gave its posts their themes, if anything did."""
        return self.open_themes()

    def examples(self) -> pa.Table:
        """The posts to choose examples from: one for each text, in a fixed order that starts with the most reach."""
        posts = pa.concat_tables([self.most_seen(), self.sample()])
        order = [("reach", "descending"), ("text_key", "ascending"), ("id", "ascending")]
        posts = posts.sort_by(order)
        return posts.take(np.sort(np.unique(posts["text_key"].to_numpy(), return_index=True)[1]))

    def once(self, compute: Callable[["ScoredTarget"], Result]) -> Result:
        """Return `compute(self)`, which is computed once however many tables ask for it."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]

    def rows(self, table: Table) -> list[Row]:
        """Give the target's rows of a small table, so that one table can build on another."""
        if self.carried_from and not table.for_report:
            return [dict.fromkeys(table.columns) | row for row in self.carried_from.rows(table.name, self.name)]
        if table.rows not in self._results:
            self._results[table.rows] = [row | {"collection": self.name} for row in table.rows(self)]
        return self._results[table.rows]


def table_rows(targets: Iterable[ScoredTarget], tables: Sequence[Table]) -> dict[str, list[Row]]:
    """Gather all the targets' rows of these tables, by name, holding the working data of one target at a time."""
    rows: dict[str, list[Row]] = {table.name: [] for table in tables}
    for target in targets:
        for table in tables:
            rows[table.name] += target.rows(table)
        target._results.clear()
    return rows
