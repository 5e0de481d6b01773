"""The words that the report shows: those that drive each class, and those that adapting learned or flipped."""

from collections.abc import Container, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.analysis.tables import Table
from tollspark.analysis.word_usage import CLEAR_POLARITY, FAINT_POLARITY, WORDS_SHOWN, WordUsage, word_usage
from tollspark.core.schemas import COUNT, NUMBER, ORDINAL, TEXT, Row
from tollspark.text.lexicon import NEGATORS

_STOP_WORDS = (ENGLISH_STOP_WORDS - NEGATORS) | {"i'm", "it's", "i've", "i'll", "you're", "that's", "just", "im", "rt"}
_COLUMNS = {
    "kind": TEXT,
    "label_rank": ORDINAL,
    "word": TEXT,
    "negated": pa.bool_(),
    **dict.fromkeys(("n_posts", "n_sampled"), COUNT),
    **dict.fromkeys(("polarity", "source_polarity"), NUMBER),
}


def _rows(target: ScoredTarget) -> Iterator[Row]:
    if (usage := target.once(word_usage)) is None:
        return
    now, before = (weights[:, -1] - weights[:, 0] for weights in (usage.weights, usage.source_weights))
    n_posts = usage.counts.sum(axis=1)
    change = np.abs(now - before) * np.log(n_posts)
    merits = [
        *(("driving", rank, merit) for rank, merit in enumerate(usage.driving.T)),
        ("learned", None, change * (np.abs(before) < FAINT_POLARITY) * (np.abs(now) >= CLEAR_POLARITY)),
        ("flipped", None, change * (now * before < 0) * (np.minimum(np.abs(now), np.abs(before)) >= FAINT_POLARITY)),
    ]
    skipped = _STOP_WORDS | set(target.model.diagnostics.get("search_terms", ()))
    for kind, rank, merit in merits:
        for place, word in islice(_by_merit(usage, merit, skipped), WORDS_SHOWN):
            yield {
                "kind": kind,
                "label_rank": rank,
                "word": word,
                "negated": bool(usage.senses[place] & 1),
                "n_posts": int(n_posts[place]),
                "n_sampled": len(usage.posts),
                "polarity": float(now[place]),
                "source_polarity": float(before[place]),
            }


def _by_merit(usage: WordUsage, merit: np.ndarray, skipped: Container[str]) -> Iterator[tuple[int, str]]:
    """The senses of positive merit, best first, each as its place in `usage.senses` and its word."""
    for place in np.argsort(-merit, kind="stable")[: np.count_nonzero(merit > 0)]:
        word = usage.tokens.spell(usage.senses[place] >> 1)
        if word not in skipped and not word.isdigit() and (len(word) > 1 or not word.isascii()):
            yield place, word


TABLE = Table(_COLUMNS, _rows, for_report=True)
