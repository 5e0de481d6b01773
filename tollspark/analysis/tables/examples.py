"""The posts that the report quotes: typical ones of each class, and doubtful ones. Their texts are not stored."""

from collections.abc import Iterator

import numpy as np

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.analysis.word_usage import WORDS_SHOWN, word_usage
from tollspark.core.schemas import NUMBER, ORDINAL, TEXT, Row
from tollspark.model.decisions import polarity

_TYPICAL_SHOWN, _DOUBTFUL_SHOWN = 3, 4


def _rows(target: ScoredTarget) -> Iterator[Row]:
    """Typical posts are drawn from the surer half of their class: the very surest are merely the most extreme."""
    if (usage := target.once(word_usage)) is None:
        return
    posts, driving, (users, senses) = usage.posts, usage.driving, usage.uses
    ranks, confidence = posts["label_rank"].to_numpy(), posts["confidence"].to_numpy()
    by_model = posts["scored_by"].to_numpy() != "given"
    lengths = np.diff(usage.tokens.post_starts)
    ordinary = (lengths >= np.quantile(lengths, 0.2)) & (lengths <= np.quantile(lengths, 0.9))
    drives = np.zeros((senses.max(initial=0) + 1, driving.shape[1]), bool)
    drives[usage.senses] = (driving > 0) & (driving >= np.sort(driving, axis=0)[-2 * WORDS_SHOWN :][:1])
    has_driving_word = np.bincount(users, drives[senses, ranks[users]], len(ranks)) > 0

    chosen: dict[int, str] = {}
    for rank in np.unique(ranks):
        own = np.flatnonzero(ranks == rank)
        own = own[confidence[own] >= np.median(confidence[own])]
        # Posts stand in the order of their hashes, so ties are broken at random.
        best = own[np.lexsort((~ordinary[own], ~has_driving_word[own]))[:_TYPICAL_SHOWN]]
        chosen |= dict.fromkeys(best[np.argsort(-confidence[best], kind="stable")].tolist(), "typical")
    unsure = [post for post in np.argsort(confidence, kind="stable")[:100].tolist() if by_model[post]]
    chosen |= dict.fromkeys([post for post in unsure if post not in chosen][:_DOUBTFUL_SHOWN], "doubtful")
    posts = posts.append_column("polarity", [polarity(ranks, posts["score"].to_numpy(), len(target.scale))])
    rows = posts.select(["id", "label_rank", "confidence", "polarity", "text"]).take(list(chosen)).to_pylist()
    yield from (
        row | {"kind": kind, "quotes": {row["id"]: row["text"]}}
        for row, kind in zip(rows, chosen.values(), strict=True)
    )


TABLE = Table(
    {"kind": TEXT, "id": TEXT, "label_rank": ORDINAL, "confidence": NUMBER, "polarity": NUMBER}, _rows, for_report=True
)
