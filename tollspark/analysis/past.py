"""What earlier runs add to a target's history."""

from dataclasses import dataclass, field
from datetime import date

from tollspark.analysis.aggregates import CollectionAggregate
from tollspark.analysis.stored_rows import StoredRows
from tollspark.store.run import RunFolder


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
