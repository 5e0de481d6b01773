"""The shares of the run before, which the report compares with even after that run is pruned."""

from tollspark.analysis.tables import Table
from tollspark.core.schemas import NUMBER, ORDINAL

TABLE = Table(
    {"label_rank": ORDINAL, "share": NUMBER},
    lambda target: target.previous.rows("shares", target.name),
    for_report=True,
)
