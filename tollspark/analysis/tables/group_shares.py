"""One row per target, value of a kept column and class: the shares among those posts, against all the others."""

from collections.abc import Iterator

from tollspark.analysis.comparisons import Difference
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.analysis.tables.comparisons import DIFFERENCE_COLUMNS
from tollspark.analysis.tables.history_trends import CLASS_COLUMNS, class_rows
from tollspark.core.schemas import TEXT, Row


def _rows(target: ScoredTarget) -> Iterator[Row]:
    groups, estimator = target.aggregate.groups, target.model.estimator
    for column, value in sorted(groups, key=lambda key: (key[0], -groups[key].counts.sum(), key[1])):
        posts, rest = groups[column, value], target.aggregate.whole - groups[column, value]
        own = posts.informative, posts.probabilities
        apart = estimator.difference(own, (rest.informative.clip(0), rest.probabilities))
        rows = class_rows(target, posts.counts, estimator.estimate(*own))
        for row, difference in zip(rows, map(Difference, *(part.tolist() for part in apart)), strict=True):
            yield row | {"column": column, "value": value} | difference.row()


TABLE = Table({"column": TEXT, "value": TEXT, **CLASS_COLUMNS, **DIFFERENCE_COLUMNS}, _rows)
