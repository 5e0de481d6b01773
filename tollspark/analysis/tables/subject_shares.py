"""One row per target, subject and class: the shares among the posts about that subject."""

from collections.abc import Iterator

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table, shares
from tollspark.core.schemas import TEXT, Row


def _rows(target: ScoredTarget) -> Iterator[Row]:
    for subject, posts in sorted(target.aggregate.subjects.items()):
        yield from (row | {"subject": subject} for row in shares.share_rows(target, posts))


TABLE = Table({"subject": TEXT, **shares.COLUMNS}, _rows)
