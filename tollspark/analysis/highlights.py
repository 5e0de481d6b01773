"""From a bounded sample of a target's scored posts: the words and the posts that are worth showing."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tollspark.analysis.report_tables import EXAMPLES, PREVIOUS_SHARES, SCHEMAS, WORDS, Quotes
from tollspark.model.decisions import centred
from tollspark.model.explanation import sense_log_odds
from tollspark.model.pooled import Pooled, meaningful
from tollspark.model.target import TargetModel
from tollspark.store.run import RunFolder
from tollspark.text.features import Reading, read
from tollspark.text.lexicon import NEGATORS
from tollspark.text.tokens import Tokens, tokenize
from tollspark.training.saved_models import Models

Row = dict[str, Any]

SAMPLED_COLUMNS = ("collection", "id", "text_key", "label_rank", "confidence", "status", "scored_by", "text")
MIN_WORD_POSTS = 3
"""A word that fewer posts use could give one of them away, and would outlive its deletion."""

_WORDS_SHOWN, _TYPICAL_SHOWN, _DOUBTFUL_SHOWN = 10, 3, 4
_DULL_WORDS = (ENGLISH_STOP_WORDS - NEGATORS) | {"i'm", "it's", "i've", "i'll", "you're", "that's", "just", "im", "rt"}
# In log-odds between the highest and the lowest class. A tweet weighs each of its words by about a quarter.
_CLEAR_POLARITY, _FAINT_POLARITY = 1.0, 0.5


def store_highlights(run: RunFolder, sample: pa.Table, previous: RunFolder | None = None) -> Quotes:
    """Write the report's tables, from a `sample` of the run's scores. Returns the texts of the examples."""
    models, words, examples = Models.of(run), [], []
    readable = sample.filter(pc.equal(sample["status"], "ok"))
    for target in run.rows("summary"):
        name = target["collection"]
        if len(own := readable.filter(pc.equal(readable["collection"], name))):
            own_words, own_examples = highlights(own, *models.open(target["model_id"]))
            words += [row | {"collection": name} for row in own_words]
            examples += [row | {"collection": name} for row in own_examples]
    for table, rows in ((WORDS, words), (EXAMPLES, examples), (PREVIOUS_SHARES, _comparable_shares(run, previous))):
        run.write_table(table, rows, SCHEMAS[table])
    return {(row["collection"], row["id"]): row["text"] for row in examples if row["text"] is not None}


def _comparable_shares(run: RunFolder, previous: RunFolder | None) -> list[Row]:
    now, before = run.rows("shares"), previous.rows("shares") if previous else []
    scales = [{(row["label_rank"], row["label"]) for row in rows} for rows in (now, before)]
    names = {row["collection"] for row in now}
    return [row for row in before if row["collection"] in names] if scales[0] == scales[1] else []


def _distinct_posts(sample: pa.Table) -> pa.Table:
    """One post per text, in an order that the files' partitioning does not affect."""
    ordered = sample.sort_by([("text_key", "ascending"), ("id", "ascending")])
    return ordered.take(np.unique(ordered["text_key"].to_numpy(), return_index=True)[1])


@dataclass(frozen=True)
class _Usage:
    """The senses that several posts use, and which posts those are."""

    tokens: Tokens
    reading: Reading
    senses: np.ndarray
    counts: np.ndarray
    """(senses, K): the posts of each label that use it."""
    uses: tuple[np.ndarray, np.ndarray]
    """Each distinct pair of a post and one of its senses."""

    @classmethod
    def of(cls, texts: pa.ChunkedArray, ranks: np.ndarray, n_classes: int) -> "_Usage":
        tokens = tokenize(texts)
        reading, n_senses = read(tokens), max(2 * len(tokens.hashes), 1)
        pairs = np.sort(np.repeat(np.arange(len(ranks)), np.diff(tokens.post_starts)) * n_senses + reading.senses)
        posts, senses = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], n_senses)
        counts = np.bincount(senses * n_classes + ranks[posts], minlength=n_senses * n_classes).reshape(-1, n_classes)
        common = np.flatnonzero(counts.sum(axis=1) >= MIN_WORD_POSTS)
        common = common[meaningful(tokens)[common >> 1]]
        return cls(tokens, reading, common, counts[common], (posts, senses))

    def best(self, merit: np.ndarray, skipped: Container[str]) -> Iterator[tuple[int, Row]]:
        """The senses of highest positive merit, each with its place in `senses`."""
        shown = 0
        for place in np.argsort(-merit, kind="stable")[: np.count_nonzero(merit > 0)]:
            word, negated = self.tokens.spell(self.senses[place] >> 1), bool(self.senses[place] & 1)
            if word not in skipped and not word.isdigit() and (len(word) > 1 or not word.isascii()):
                yield place, {"word": word, "negated": negated, "n_posts": int(self.counts[place].sum())}
                if (shown := shown + 1) == _WORDS_SHOWN:
                    return


def highlights(sample: pa.Table, model: TargetModel, pooled: Pooled) -> tuple[list[Row], list[Row]]:
    """Rows of the tables of words and of examples. An example also has its `text`, which no table may store."""
    posts = _distinct_posts(sample)
    ranks, n_classes = posts["label_rank"].to_numpy(), len(pooled.class_mix)
    usage = _Usage.of(posts["text"], ranks, n_classes)
    weights = sense_log_odds(usage.reading, lambda columns: model.weights_at(pooled, columns))[usage.senses]
    before = model.params.temperature * sense_log_odds(usage.reading, pooled.linear.weights_at)[usage.senses]
    polarity, source_polarity = weights[:, -1] - weights[:, 0], before[:, -1] - before[:, 0]

    driving = _driving(usage.counts, centred(weights), np.bincount(ranks, minlength=n_classes) / len(ranks))
    merits: list[tuple[str, int | None, np.ndarray]] = [
        ("driving", rank, driving[:, rank]) for rank in range(n_classes)
    ]
    skipped = _DULL_WORDS | set(model.diagnostics.get("search_terms", ()))
    merits += [(kind, None, merit) for kind, merit in _adapted(usage.counts.sum(axis=1), polarity, source_polarity)]
    words = [
        row
        | {"kind": kind, "label_rank": rank, "n_sampled": len(posts)}
        | {"polarity": float(polarity[place]), "source_polarity": float(source_polarity[place])}
        for kind, rank, merit in merits
        for place, row in usage.best(merit, skipped)
    ]
    return words, list(_examples(posts, usage, driving))


def _driving(counts: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(senses, K), positive for at most one class: the word pushes towards it, and its posts do end up there."""
    excess = counts - counts.sum(axis=1, keepdims=True) * shares
    pushes = (weights >= _FAINT_POLARITY / 2) & (weights >= weights.max(axis=1, keepdims=True) / 2) & (counts >= 2)
    merit = pushes * weights * np.sqrt(np.maximum(excess, 0))
    return merit * (np.arange(len(shares)) == merit.argmax(axis=1)[:, None])


def _adapted(n_posts: np.ndarray, now: np.ndarray, before: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    change = np.abs(now - before) * np.log(n_posts)
    yield "learned", change * (np.abs(before) < _FAINT_POLARITY) * (np.abs(now) >= _CLEAR_POLARITY)
    yield "flipped", change * (now * before < 0) * (np.minimum(np.abs(now), np.abs(before)) >= _FAINT_POLARITY)


def _examples(posts: pa.Table, usage: _Usage, driving: np.ndarray) -> Iterator[Row]:
    """Typical posts are drawn from the surer half of their class: the very surest are merely the most extreme."""
    ranks, confidence = posts["label_rank"].to_numpy(), posts["confidence"].to_numpy()
    by_model = posts["scored_by"].to_numpy() != "given"
    lengths = np.diff(usage.tokens.post_starts)
    ordinary = (lengths >= np.quantile(lengths, 0.2)) & (lengths <= np.quantile(lengths, 0.9))
    telling = np.zeros((len(usage.reading.sense_starts), driving.shape[1]), bool)
    telling[usage.senses] = (driving > 0) & (driving >= np.sort(driving, axis=0)[-2 * _WORDS_SHOWN :][:1])
    users, senses = usage.uses
    has_driving_word = np.bincount(users, telling[senses, ranks[users]], len(ranks)) > 0

    chosen: dict[int, str] = {}
    for rank in np.unique(ranks):
        own = np.flatnonzero(ranks == rank)
        own = own[confidence[own] >= np.median(confidence[own])]
        # Posts stand in the order of their hashes, so ties are broken at random.
        best = own[np.lexsort((~ordinary[own], ~has_driving_word[own]))[:_TYPICAL_SHOWN]]
        chosen |= dict.fromkeys(best[np.argsort(-confidence[best], kind="stable")].tolist(), "typical")
    unsure = [post for post in np.argsort(confidence, kind="stable")[:100].tolist() if by_model[post]]
    chosen |= dict.fromkeys([post for post in unsure if post not in chosen][:_DOUBTFUL_SHOWN], "doubtful")
    rows = posts.select(["id", "label_rank", "confidence", "text"]).take(list(chosen)).to_pylist()
    return (row | {"kind": kind} for row, kind in zip(rows, chosen.values(), strict=True))
