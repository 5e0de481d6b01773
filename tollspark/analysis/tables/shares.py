"""The estimated class shares of a run's posts, with their intervals: by target, day, subject, group and theme."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tollspark.analysis.copies import distinct_shares
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate, class_signs
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, LABEL, NUMBER, ORDINAL, TEXT, Row
from tollspark.model.themes import Themes
from tollspark.text.tokens import tokenize

COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high", "change", "change_low", "change_high"), NUMBER),
}

PREVIOUS_SHARES = Table(
    "diagnostics/previous_shares",
    {"label_rank": ORDINAL, "share": NUMBER},
    lambda target: target.previous.rows("shares", target.name),
    for_report=True,
)
"""The shares of the run before, which the report compares with even after that run is pruned."""

_EXAMPLES = 3
# A post of a few words matches its theme best, and shows the least of it.
_FULL_TOKENS = 18
_COLUMNS = {
    "theme": TEXT,
    "kind": TEXT,
    "words": pa.list_(TEXT),
    "n_posts": COUNT,
    "share_of_posts": NUMBER,
    **dict.fromkeys(("shares", "low", "high"), pa.list_(NUMBER)),
    **dict.fromkeys(("net_sentiment", "negative_share", "part_of_negative"), NUMBER),
    EXAMPLE_IDS: pa.list_(TEXT),
}


def share_rows(target: ScoredTarget, posts: Aggregate) -> Iterator[Row]:
    """Estimate the class shares among some of the target's posts, as one row per class, lowest first."""
    shares, low, high = target.model.estimator.estimate(posts.informative, posts.probabilities)
    change = target.model.estimator.change(posts.informative, posts.probabilities)
    total = posts.counts.sum()
    for rank, label in enumerate(target.scale.values):
        yield {
            "label": label,
            "label_rank": rank,
            "n_posts": posts.counts[rank],
            "share_counted": posts.counts[rank] / total if total else None,
            "share": shares[rank],
            "low": low[rank],
            "high": high[rank],
            "change": change.value[rank],
            "change_low": change.low[rank],
            "change_high": change.high[rank],
        }


def _shares(target: ScoredTarget) -> Iterator[Row]:
    distinct = distinct_shares(target)
    for row in share_rows(target, target.aggregate.whole):
        yield row | {"distinct_share": None if distinct is None else distinct[row["label_rank"]]}


SHARES = Table("shares", COLUMNS | {"distinct_share": NUMBER}, _shares)
"""One row per target and class: its estimated share, with an interval."""


def _trends(target: ScoredTarget) -> Iterator[Row]:
    for day, posts in sorted(target.aggregate.days.items()):
        yield from (row | {"day": day} for row in share_rows(target, posts))


TRENDS = Table("trends", {"day": pa.date32(), **COLUMNS}, _trends)
"""One row per target, day and class: the shares of that day's posts."""


def _subject_shares(target: ScoredTarget) -> Iterator[Row]:
    for subject, posts in sorted(target.aggregate.subjects.items()):
        yield from (row | {"subject": subject} for row in share_rows(target, posts))


SUBJECT_SHARES = Table("subject_shares", {"subject": TEXT, **COLUMNS}, _subject_shares)
"""One row per target, subject and class: the shares among the posts about that subject."""


def _rows(target: ScoredTarget) -> Iterator[Row]:
    if (themes := target.themes) is None:
        return
    aggregate, signs, rows = target.aggregate, class_signs(len(target.scale)), list[Row]()
    kinds = ["keywords"] * len(themes.keywords) + ["learned"] * themes.n_fitted
    kinds += ["added"] * (len(themes.names) - len(kinds)) + ["other"]
    examples, whole = _typical_posts(target, themes), (aggregate.whole.informative, aggregate.whole.probabilities)
    for name, kind, words, quotes in zip(themes.labels, kinds, [*themes.words, []], examples, strict=True):
        sums = aggregate.themes.get(name, Aggregate.empty(len(signs)))
        row: Row = {"theme": name, "kind": kind, "words": words, "n_posts": aggregate.by_theme[name], "negative": 0}
        if counted := sums.counts.sum():
            shares, low, high = target.model.estimator.of_theme((sums.informative, sums.probabilities), whole)
            negative = shares[signs < 0].sum()
            row |= {"shares": shares, "low": low, "high": high, "net_sentiment": shares @ signs}
            row |= {"negative_share": negative, "negative": negative * counted}
        rows.append(row | {EXAMPLE_IDS: list(quotes), "quotes": quotes})
    n_posts, n_negative = aggregate.by_status.total(), sum(row["negative"] for row in rows)
    for row in sorted(rows, key=lambda row: (row["kind"] == "other", -row["n_posts"])):
        part = row["negative"] / n_negative if n_negative else None
        yield row | {"share_of_posts": row["n_posts"] / n_posts, "part_of_negative": part}


def _typical_posts(target: ScoredTarget, themes: Themes) -> Iterator[dict[str, str]]:
    """For each theme, the texts by id of distinct posts that match it well and have its most frequent label."""
    posts = target.sample().sort_by([("text_key", "ascending"), ("id", "ascending")])
    posts = posts.take(np.unique(posts["text_key"].to_numpy(), return_index=True)[1])
    tokens, ranks = tokenize(posts["text"]), posts["label_rank"].to_numpy()
    places, match = themes.assign(tokens)
    merit = match * np.minimum(np.diff(tokens.post_starts) / _FULL_TOKENS, 1) * posts["confidence"].to_numpy()
    for place in range(len(themes.names)):
        own = np.flatnonzero(places == place)
        usual = ranks[own] == np.bincount(ranks[own], minlength=1).argmax()
        chosen = posts.select(["id", "text"]).take(own[np.lexsort((-merit[own], ~usual))[:_EXAMPLES]])
        yield {post["id"]: post["text"] for post in chosen.to_pylist()}
    yield {}


THEMES = Table("themes", _COLUMNS, _rows)
