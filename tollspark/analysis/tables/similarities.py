"""One row per target and source: how alike they are, and whether the source was chosen."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.core.schemas import NUMBER, ORDINAL, TEXT, Row

_COLUMNS = {
    "source": TEXT,
    "similarity": NUMBER,
    "chosen_order": ORDINAL,
    "complementarity": NUMBER,
    "filled": pa.bool_(),
}


def _rows(target: ScoredTarget) -> Iterator[Row]:
    selection = target.model.diagnostics.get("selection", {})
    chosen = {row["source"]: row | {"chosen_order": order} for order, row in enumerate(selection.get("chosen", []), 1)}
    for source, similarity in selection.get("similarities", {}).items():
        yield {"source": source, "similarity": similarity} | chosen.get(source, {})


TABLE = Table(_COLUMNS, _rows)
