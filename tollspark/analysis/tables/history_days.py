"""One row per target and day of its history: all that the next run needs in order to continue it."""

from collections.abc import Iterator

import pyarrow as pa

from tollspark.analysis.history import joined_days
from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.analysis.tables.events import findings
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, NUMBER, ORDINAL, TEXT, TIME, Row

_COLUMNS = {
    "day": pa.date32(),
    "runs": pa.list_(TEXT),
    **dict.fromkeys(("n_posts", "digest"), COUNT),
    **dict.fromkeys(("first_post", "last_post"), TIME),
    **dict.fromkeys(("counts", "informative"), pa.list_(COUNT)),
    **dict.fromkeys(("probabilities", "shares", "low", "high"), pa.list_(NUMBER)),
    **dict.fromkeys(("change", "change_low", "change_high"), pa.list_(NUMBER)),
    **dict.fromkeys(("model_id", "basis", "themes_since"), TEXT),
    "theme_names": pa.list_(TEXT),
    **dict.fromkeys(("theme_posts", "theme_negative"), pa.list_(COUNT)),
    "partial": pa.bool_(),
    "n_sampled": COUNT,
    "term_keys": pa.list_(COUNT),
    "term_counts": pa.list_(ORDINAL),
    **dict.fromkeys(("words", EXAMPLE_IDS), pa.list_(TEXT)),
}


def _rows(target: ScoredTarget) -> Iterator[Row]:
    quotes = target.once(findings).quotes
    for day in target.once(joined_days):
        yield day.row() | {"quotes": {post: quotes[post] for post in day.example_ids[:1] if post in quotes}}


TABLE = Table(_COLUMNS, _rows)
