"""What a run knows of a target once it is scored, from which every small table takes its rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from tollspark.analysis.aggregates import CollectionAggregate
from tollspark.analysis.tables import small_table
from tollspark.core.scale import Scale
from tollspark.core.schemas import SCORES, Row, table_schema
from tollspark.model.predictor import Predictor
from tollspark.model.target import TargetModel
from tollspark.store.run import RunFolder
from tollspark.training.refit import Assignment

Result = TypeVar("Result")

SAMPLED_COLUMNS = ("collection", "id", "text_key", "label_rank", "confidence", "status", "scored_by", "text")
SAMPLE_SCHEMA = pa.schema(map(table_schema(SCORES).field, SAMPLED_COLUMNS))


class EarlierRun:
    """The small tables of an earlier run, each read once, without the rows about the `purged` post ids."""

    def __init__(self, run: RunFolder | None = None, purged: Collection[str] = ()) -> None:
        self._run, self._purged = run, set(purged)
        self._tables: dict[str, dict[str, list[Row]]] = {}

    def rows(self, table: str, collection: str) -> list[Row]:
        """Give one target's rows. There are none if the run is older than the table, or if there is no run."""
        if table not in self._tables:
            self._tables[table] = defaultdict(list)
            for row in self._run.rows(table) if self._run else ():
                if row.get("id") not in self._purged:
                    self._tables[table][row["collection"]].append(row)
        return self._tables[table][collection]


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
    previous: EarlierRun = field(default_factory=EarlierRun)
    """The run before this one, which is empty unless it has the same scale."""
    carried_from: EarlierRun | None = None
    """For a stale target, the run that its scores were copied from."""
    _results: dict[Callable, Any] = field(default_factory=dict, init=False)

    @property
    def model(self) -> TargetModel:
        """The model that scored the target, which is opened on demand so that few are in memory at once."""
        return self.open_model(self.assignment.entry.model_id).model

    def once(self, compute: Callable[["ScoredTarget"], Result]) -> Result:
        """Return `compute(self)`, which is computed once however many tables ask for it."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]

    def rows(self, name: str) -> list[Row]:
        """Give the target's rows of a small table, so that one table can build on another."""
        table = small_table(name)
        if self.carried_from and not table.for_report:
            return [dict.fromkeys(table.columns) | row for row in self.carried_from.rows(name, self.name)]
        if table.rows not in self._results:
            self._results[table.rows] = [row | {"collection": self.name} for row in table.rows(self)]
        return self._results[table.rows]


def table_rows(targets: Iterable[ScoredTarget], names: Sequence[str]) -> dict[str, list[Row]]:
    """Gather all the targets' rows of the named tables, holding the working data of one target at a time."""
    tables: dict[str, list[Row]] = {name: [] for name in names}
    for target in targets:
        for name in names:
            tables[name] += target.rows(name)
        target._results.clear()
    return tables
