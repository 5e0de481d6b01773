"""What a run knows of a target once it is scored, from which every small table takes its rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from tollspark.analysis.aggregates import CollectionAggregate
from tollspark.analysis.past import Past
from tollspark.analysis.stored_rows import StoredRows
from tollspark.analysis.tables import small_table
from tollspark.config import OutputSettings
from tollspark.core.scale import Scale
from tollspark.core.schemas import SCORES, Row, table_schema
from tollspark.model.predictor import Predictor
from tollspark.model.target import TargetModel
from tollspark.model.themes import Themes
from tollspark.training.refit import Assignment

Result = TypeVar("Result")

SAMPLED_COLUMNS = (
    *("collection", "id", "text_key", "created_at", "text"),
    *("label_rank", "score", "probabilities", "confidence", "status", "scored_by"),
)
SAMPLE_SCHEMA = pa.schema([*map(table_schema(SCORES).field, SAMPLED_COLUMNS), ("day", pa.date32())])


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
