"""The stars or labels that a target's posts came with, against what their texts say."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.core.scale import MAX_CLASSES, has_known_order, polarity_of, span_of
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, NUMBER, ORDINAL, TEXT, Row
from tollspark.model.decisions import class_signs

_EXAMPLES = 10


def _ratings(target: ScoredTarget) -> Iterator[Row]:
    posts = target.sample().filter(pc.field("input_label").is_valid() & (pc.field("status") == "ok"))
    posts, signs = posts.sort_by([("confidence", "descending"), ("id", "ascending")]), class_signs(len(target.scale))
    labels, scale = sorted(posts["input_label"].unique().to_pylist()), target.scale
    ordered = [label for label in labels if has_known_order(label) or scale.rank_of(label) is not None]
    if len(ordered) > MAX_CLASSES:
        return
    is_on_scale = all(scale.rank_of(label) is not None for label in ordered)
    span = span_of([label for label in ordered if span_of([label])])
    for label in ordered:
        sign = signs[scale.rank_of(label)] if is_on_scale else polarity_of(label, span if span_of([label]) else None)
        own = posts.filter(pc.field("input_label") == label)
        said = signs[own["label_rank"].to_numpy()]
        clashing = own.select(["id", "text"]).take(np.flatnonzero(said * sign < 0)[:_EXAMPLES]).to_pylist()
        yield {
            "input_label": label,
            "sign": int(sign),
            "n_sampled": len(own),
            "agreeing": np.mean(said == sign),
            "clashing": np.mean(said * sign < 0),
            EXAMPLE_IDS: [post["id"] for post in clashing],
            "quotes": {post["id"]: post["text"] for post in clashing},
        }


RATINGS = Table(
    "ratings",
    {"input_label": TEXT, "sign": ORDINAL, "n_sampled": COUNT, "agreeing": NUMBER, "clashing": NUMBER}
    | {EXAMPLE_IDS: pa.list_(TEXT)},
    _ratings,
)
"""One row per target and rating: the shares of its sampled posts whose text is on the same side, and on the other."""
