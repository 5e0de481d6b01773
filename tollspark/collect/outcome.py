"""What a run did, or would do, for one collection."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Outcome:
    """One collection's status and counts. `reason` says why it is not up to date."""

    collection: str
    status: Literal["up to date", "budget spent", "failed", "refused"] = "up to date"
    reason: str = ""
    posts: int = 0
    """Results stored by this run, or in a dry run still to be fetched."""
    counted: bool = True
    """False where a dry run could not learn the number of posts."""
    partial_errors: int = 0
    warnings: list[str] = field(default_factory=list)
