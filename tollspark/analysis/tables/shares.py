"""The estimated class shares of a run's posts, with their intervals: by target, day, subject, group and theme."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tollspark.analysis.copies import distinct_shares
from tollspark.analysis.footing import baseline, previous_shares
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, LABEL, NUMBER, ORDINAL, TEXT, Row
from tollspark.model.decisions import class_signs
from tollspark.model.shares import Tally, net_of
from tollspark.model.themes import Themes
from tollspark.text.tokens import tokenize

CLASS_COLUMNS = {
    "label": LABEL,
    "label_rank": ORDINAL,
    "n_posts": COUNT,
    **dict.fromkeys(("share_counted", "share", "low", "high"), NUMBER),
}
_CHANGES, _NET = ("change", "change_low", "change_high"), ("net_sentiment", "net_sentiment_low", "net_sentiment_high")
COLUMNS = CLASS_COLUMNS | dict.fromkeys(_CHANGES, NUMBER)
DAILY_COLUMNS = {"day": pa.date32(), **COLUMNS, **dict.fromkeys(_NET, NUMBER)}

PREVIOUS_SHARES = Table(
    "diagnostics/previous_shares",
    {"label_rank": ORDINAL, "share": NUMBER},
    previous_shares,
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


class Group(NamedTuple):
    """Some of a target's posts: the columns that `name` them, and their sums."""

    name: Row
    sums: Aggregate


def share_rows(target: ScoredTarget, groups: Sequence[Group], within: Tally | None = None) -> Iterator[Row]:
    """Estimate each group's shares and their change, as one row per class, lowest first."""
    if not groups:
        return
    estimator, posts = target.model.estimator, Tally.stacked(one.sums.tally for one in groups)
    levels, changes = estimator.estimate(posts, within), estimator.difference(posts, target.once(baseline), within)
    for group, level, change in zip(groups, np.stack(levels, 1), np.stack(changes, 1), strict=True):
        counts, net = group.sums.counts, dict(zip(_NET, np.clip(net_of(*level), -1, 1), strict=True))
        for rank, label in enumerate(target.scale.values):
            counted = counts[rank] / counts.sum() if counts.any() else None
            values = label, rank, counts[rank], counted, *level[:, rank], *change[:, rank]
            yield group.name | dict(zip(COLUMNS, values, strict=True)) | net


def _shares(target: ScoredTarget) -> Iterator[Row]:
    distinct = distinct_shares(target)
    for row in share_rows(target, [Group({}, target.aggregate.total)]):
        yield row | {"distinct_share": None if distinct is None else distinct[row["label_rank"]]}


SHARES = Table("shares", COLUMNS | {"distinct_share": NUMBER}, _shares)
"""One row per target and class: its estimated share, with an interval."""


def _trends(target: ScoredTarget) -> Iterator[Row]:
    return share_rows(target, [Group({"day": day}, target.aggregate.on(day)) for day in sorted(target.aggregate.days)])


TRENDS = Table("trends", DAILY_COLUMNS, _trends)
"""One row per target, day and class: the shares of that day's posts."""


def _subject_shares(target: ScoredTarget) -> Iterator[Row]:
    groups = [Group({"subject": subject}, sums) for subject, sums in sorted(target.aggregate.subjects.items())]
    return share_rows(target, groups, target.aggregate.whole.tally)


SUBJECT_SHARES = Table("subject_shares", {"subject": TEXT, **COLUMNS}, _subject_shares)
"""One row per target, subject and class: the shares among the posts about that subject."""


def _rows(target: ScoredTarget) -> Iterator[Row]:
    if (themes := target.themes) is None:
        return
    aggregate, signs, rows = target.aggregate, class_signs(len(target.scale)), list[Row]()
    kinds = ["keywords"] * len(themes.keywords) + ["learned"] * themes.n_fitted
    kinds += ["added"] * (len(themes.names) - len(kinds)) + ["other"]
    examples, whole = _typical_posts(target, themes), target.aggregate.whole.tally
    for name, kind, words, quotes in zip(themes.labels, kinds, [*themes.words, []], examples, strict=True):
        sums = aggregate.themes.get(name, Aggregate.empty(len(signs)))
        row: Row = {"theme": name, "kind": kind, "words": words, "n_posts": aggregate.by_theme[name], "negative": 0}
        if counted := sums.counts.sum():
            shares, low, high = target.model.estimator.estimate(sums.tally, whole)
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
