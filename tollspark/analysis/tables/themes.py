"""What a target's posts are about, and what they say of each theme: its shares, its words and its examples."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.mentions import by_mention
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.analysis.sums import Aggregate
from tollspark.analysis.tables.shares import CLASS_COLUMNS, NET_COLUMNS, Group, share_rows
from tollspark.core.schemas import COUNT, EXAMPLE_IDS, NUMBER, TEXT, Row
from tollspark.learn.terms import MIN_WORD_POSTS, Terms, read_terms
from tollspark.model.batch import Batch
from tollspark.model.decisions import class_signs
from tollspark.model.mentions import Mentions
from tollspark.model.themes import Themes
from tollspark.text.phrases import Phrases, inflected

_EXAMPLES, _WORDS = 3, 5
# A post of a few words matches its theme best, and shows the least of it.
_FULL_TOKENS = 18
# A word is listed for a label if its posts there exceed chance by so many standard deviations.
_TELLING = 1.0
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


class Said(NamedTuple):
    """What sampled posts say of themes, (n,) each: a row for each mention, and for each post of a learned theme."""

    posts: pa.Table
    rows: np.ndarray
    places: np.ndarray
    """The theme, among the target's."""
    ranks: np.ndarray
    merit: np.ndarray
    """Larger for a better example."""
    terms: Terms
    """Of the clauses round a mention, or of the whole post."""

    def quotes(self, own: np.ndarray) -> dict[str, str]:
        """The texts by id of the best of the marked rows."""
        best = np.flatnonzero(own)[np.argsort(-self.merit[own], kind="stable")[:_EXAMPLES]]
        return {
            post["id"]: post["text"] for post in self.posts.select(["id", "text"]).take(self.rows[best]).to_pylist()
        }


def _said(target: ScoredTarget) -> Said:
    posts, themes = target.once(ScoredTarget.examples), target.themes
    assert themes
    batch, names = Batch(posts["text"]), pa.array(themes.names, pa.string())
    tokens, everything = batch.tokens, np.arange(len(posts))
    places, match = themes.assign(tokens)
    # A post that holds the words of its theme's name shows why it is there.
    parts = ([*name.split(", "), *words[:2]] for name, words in zip(themes.names, themes.words, strict=True))
    named = Phrases([form for part in own for form in inflected(part)] for own in parts)
    found = named.find(tokens, everything)
    pairs = np.unique(np.stack([found.posts, found.groups]), axis=1)
    match = match + np.minimum(np.bincount(pairs[0], pairs[1] == places[pairs[0]], len(posts)), 2)
    rows = np.flatnonzero((places >= len(themes.keywords)) & (places < len(names)))
    columns = [rows, places[rows], posts["label_rank"].to_numpy()[rows], (match * posts["confidence"].to_numpy())[rows]]
    texts = batch.texts.take(rows).to_pylist()
    for part in posts.select(["theme_labels"]).append_column("row", [everything]).combine_chunks().to_batches():
        stored = by_mention(part)
        own = stored["row"], pc.index_in(stored["mention"], names), stored["label_rank"], stored["confidence"]
        columns = [np.append(old, new.to_numpy()) for old, new in zip(columns, own, strict=True)]
        clauses = Mentions.of(batch, themes.mentioned(tokens, everything)).texts(batch)
        texts += [clauses.get(pair, "") for pair in zip(*(one.to_pylist() for one in own[:2]), strict=True)]
    rows, merit = columns[0], columns[3] * np.minimum(np.diff(tokens.post_starts) / _FULL_TOKENS, 1)[columns[0]]
    reach = posts["reach"].fill_null(0).to_numpy()[rows]
    return Said(posts, rows, columns[1], columns[2], merit + 10 * reach, read_terms(texts, [target.name]))


def _kinds(themes: Themes) -> list[str]:
    kinds = ["keywords"] * len(themes.keywords) + ["learned"] * themes.n_fitted
    return kinds + ["added"] * (len(themes.names) - len(kinds)) + ["other"]


def _themes(target: ScoredTarget) -> Iterator[Row]:
    if (themes := target.themes) is None:
        return
    aggregate, signs, rows, said = target.aggregate, class_signs(len(target.scale)), list[Row](), target.once(_said)
    for place, (name, kind, words) in enumerate(zip(themes.labels, _kinds(themes), [*themes.words, []], strict=True)):
        sums, own = aggregate.themes.get(name, Aggregate.empty(len(signs))), said.places == place
        row: Row = {"theme": name, "kind": kind, "words": words, "n_posts": aggregate.by_theme[name], "negative": 0}
        if counted := sums.counts.sum():
            shares, low, high = target.model.estimator.estimate(sums.tally, aggregate.whole.tally)
            negative = shares[signs < 0].sum()
            row |= {"shares": shares, "low": low, "high": high, "net_sentiment": shares @ signs}
            row |= {"negative_share": negative, "negative": negative * counted}
        own &= said.posts["theme"].fill_null("").to_numpy()[said.rows] == name
        quotes = said.quotes(own & (said.ranks == np.bincount(said.ranks[own], minlength=1).argmax()))
        rows.append(row | {EXAMPLE_IDS: list(quotes), "quotes": quotes})
    n_posts = max(aggregate.by_status.total() - aggregate.by_status["off_topic"], 1)
    n_negative = sum(row["negative"] for row in rows)
    for row in sorted(rows, key=lambda row: (row["kind"] == "other", -row["n_posts"])):
        part = row["negative"] / n_negative if n_negative else None
        yield row | {"share_of_posts": row["n_posts"] / n_posts, "part_of_negative": part}


THEMES = Table("themes", _COLUMNS, _themes)
"""One row per target and theme. Each post counts for one theme, with the label of the whole post."""


def _whole(target: ScoredTarget, days: dict[date | None, Aggregate]) -> Aggregate:
    return sum(days.values(), Aggregate.empty(len(target.scale)))


def _theme_shares(target: ScoredTarget) -> Iterator[Row]:
    if (themes := target.themes) is None:
        return
    aggregate, said, groups = target.aggregate, target.once(_said), []
    for place, (name, kind) in enumerate(zip(themes.names, _kinds(themes), strict=False)):
        sums = _whole(target, aggregate.mentions[name]) if kind == "keywords" else aggregate.themes.get(name)
        groups += [Group({"theme": name, "kind": kind, "place": place}, sums)] if sums and sums.counts.any() else []
    for row in share_rows(target, groups, aggregate.whole.tally):
        own = (about := said.places == row["place"]) & (said.ranks == row["label_rank"])
        quotes = said.quotes(own)
        yield row | {"words": _telling_words(said, about, own), EXAMPLE_IDS: list(quotes), "quotes": quotes}


def _telling_words(said: Said, about: np.ndarray, own: np.ndarray) -> list[str]:
    """Those that are frequent in the rows with this label, and less so in the theme's other rows."""
    if own.sum() < MIN_WORD_POSTS:
        return []
    terms, part = said.terms, own.sum() / about.sum()
    used, usual = terms.matrix[own].getnnz(axis=0), terms.matrix[about].getnnz(axis=0)
    excess = (used - part * usual) / np.sqrt(part * (1 - part) * usual + 0.25)
    merit = used * (excess >= _TELLING) * (used >= MIN_WORD_POSTS) * ~terms.is_ignored * excess
    return terms.spell(np.argsort(-merit, kind="stable")[: min(_WORDS, np.count_nonzero(merit))], np.flatnonzero(own))


THEME_SHARES = Table(
    "theme_shares",
    {"theme": TEXT, "kind": TEXT, **CLASS_COLUMNS, **NET_COLUMNS, "words": pa.list_(TEXT), EXAMPLE_IDS: pa.list_(TEXT)},
    _theme_shares,
)
"""One row per target, theme and class, with what the theme is praised or blamed for. Keyword themes count mentions."""


def _theme_trends(target: ScoredTarget) -> Iterator[Row]:
    for name, days in sorted(target.aggregate.mentions.items()):
        groups = [Group({"theme": name, "day": day}, days[day]) for day in sorted(filter(None, days))]
        yield from share_rows(target, groups, _whole(target, days).tally)


THEME_TRENDS = Table("theme_trends", {"theme": TEXT, "day": pa.date32(), **CLASS_COLUMNS, **NET_COLUMNS}, _theme_trends)
"""One row per target, keyword theme, day and class: the shares of that day's mentions."""
