"""A run's tables from rows of `scores/` in memory, so that hundreds of nights can be simulated without Spark."""

import functools
from collections.abc import Sequence
from zoneinfo import ZoneInfo

import pyarrow as pa

from tollspark.analysis.scored_target import Past, ScoredTarget, StoredRows
from tollspark.analysis.sums import SAMPLE_SCHEMA, Aggregate, CollectionAggregate, Extent
from tollspark.core.scale import Scale
from tollspark.core.schemas import Row
from tollspark.model.predictor import Predictor
from tollspark.model.themes import Themes
from tollspark.text.tokens import tokenize
from tollspark.training.refit import Assignment


class RowsInMemory(StoredRows):
    """The tables of one target's last night."""

    def __init__(self, tables: dict[str, list[Row]]) -> None:
        super().__init__()
        self.tables = tables

    def rows(self, table: str, collection: str, columns: Sequence[str] | None = None) -> list[Row]:
        return self.tables.get(table, [])


def aggregate_of(scores: Sequence[Row], n_classes: int, zone: str = "UTC") -> CollectionAggregate:
    """What Spark sums of one target's scores."""
    aggregate = CollectionAggregate(Aggregate.empty(n_classes))
    for row in scores:
        day = (moment := row["created_at"]) and moment.astimezone(ZoneInfo(zone)).date()
        kind = row["status"], row["label_rank"], row.get("scored_by", "words"), row.get("theme")
        aggregate.add(*kind, day, 1, 1, row["confidence"])
        aggregate.extents[day] += Extent(1, hash(int(row["text_key"])), moment, moment)
    return aggregate


def in_memory_target(
    scores: Sequence[Row],
    scale: Scale,
    assignment: Assignment,
    predictor: Predictor,
    run_id: str,
    before: StoredRows,
    themes: Themes | None = None,
) -> ScoredTarget:
    """The target with these scores, which get their `theme`. No day may have other posts in the run `before`."""
    if themes:
        for row, place in zip(scores, themes.assign(tokenize([row["text"] for row in scores]))[0], strict=True):
            row["theme"] = themes.labels[place]

    @functools.cache
    def sample() -> pa.Table:
        rows = [row | {"day": row["created_at"] and row["created_at"].date()} for row in scores]
        return pa.Table.from_pylist(rows, SAMPLE_SCHEMA)

    name = scores[0]["collection"]
    baseline = next(iter(before.rows("history/baseline", name)), None)
    return ScoredTarget(
        *(name, scale, assignment, lambda _: predictor, aggregate_of(scores, len(scale)), run_id),
        sample=sample,
        previous=before,
        daily_sample=lambda: sample().filter(sample()["day"].is_valid()),
        open_themes=lambda: themes,
        past=Past(before, last=before.run if baseline else None, baseline=baseline),
    )
