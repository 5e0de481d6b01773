"""One row per target and round of MSIDA: the pseudo-labels added per class, and the members' weights."""

import pyarrow as pa

from tollspark.analysis.tables import Table
from tollspark.core.schemas import COUNT, NUMBER, ORDINAL

TABLE = Table(
    {"round": ORDINAL, "added": pa.list_(COUNT), "weights": pa.list_(NUMBER)},
    lambda target: target.model.diagnostics.get("rounds", []),
)
