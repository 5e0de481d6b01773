"""The bounded tables that a run keeps for its report. None holds a post's text."""

from collections.abc import Mapping

import pyarrow as pa

from tollspark.store.lookup import PostId

WORDS, EXAMPLES, PREVIOUS_SHARES = "diagnostics/words", "diagnostics/examples", "diagnostics/previous_shares"
Quotes = Mapping[PostId, str]

_TEXT, _RANK, _COUNT, _NUMBER = pa.string(), pa.int32(), pa.int64(), pa.float64()
_COLUMNS = {
    WORDS: {
        "kind": _TEXT,
        "label_rank": _RANK,
        "word": _TEXT,
        "negated": pa.bool_(),
        "n_posts": _COUNT,
        "n_sampled": _COUNT,
        "polarity": _NUMBER,
        "source_polarity": _NUMBER,
    },
    EXAMPLES: {"kind": _TEXT, "id": _TEXT, "label_rank": _RANK, "confidence": _NUMBER},
    PREVIOUS_SHARES: {"label_rank": _RANK, "share": _NUMBER},
}
SCHEMAS = {name: pa.schema({"run_id": _TEXT, "collection": _TEXT} | own) for name, own in _COLUMNS.items()}
