"""One row per target and member of its ensemble: where the member came from, and its weights."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.core.schemas import NUMBER, ORDINAL, TEXT, Row

_WEIGHTS = {"agreement": "agreement", "start_weight": "start", "toll_weight": "toll", "final_weight": "weights"}
_COLUMNS = {"member": ORDINAL, "name": TEXT, "sources": pa.list_(TEXT), "pivots": pa.list_(TEXT)}


def _rows(target: ScoredTarget) -> Iterator[Row]:
    diagnostics = target.model.diagnostics
    n_word_members = len(diagnostics.get("weights", []))
    for member in range(n_word_members):
        row = {column: diagnostics[key][member] for column, key in _WEIGHTS.items() if key in diagnostics}
        if member == 0:
            yield row | {"member": 0, "name": "pooled"}
        else:
            sources, pivots = diagnostics["selection"]["groups"][member - 1], diagnostics["pivots"][member - 1]
            yield row | {"member": member, "name": sources[0], "sources": sources, "pivots": pivots}
    for member, row in enumerate(diagnostics.get("other_members", []), n_word_members):
        yield row | {"member": member}


TABLE = Table(_COLUMNS | dict.fromkeys(_WEIGHTS, NUMBER), _rows)
