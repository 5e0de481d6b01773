"""The diagnostics: how a target's model was built, and the words and posts behind each class."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tollspark.analysis.explain import sense_log_odds
from tollspark.analysis.scored_target import ScoredTarget, Table
from tollspark.core.schemas import COUNT, NUMBER, ORDINAL, TEXT, Row
from tollspark.learn.terms import MIN_WORD_POSTS
from tollspark.model.batch import Batch
from tollspark.model.decisions import centred, class_shares, polarity
from tollspark.model.linear import meaningful
from tollspark.model.views import ANSWERED
from tollspark.text.lexicon import NEGATORS
from tollspark.text.tokens import Tokens

WORDS_SHOWN = 10
# In log-odds between the highest and the lowest class. A tweet weighs each of its words by about a quarter.
CLEAR_POLARITY, FAINT_POLARITY = 1.0, 0.5

_SIMILARITIES_COLUMNS = {
    "source": TEXT,
    "similarity": NUMBER,
    "chosen_order": ORDINAL,
    "complementarity": NUMBER,
    "filled": pa.bool_(),
}

_WEIGHTS = {"agreement": "agreement", "start_weight": "start", "toll_weight": "toll", "final_weight": "weights"}
_MEMBERS_COLUMNS = {"member": ORDINAL, "name": TEXT, "sources": pa.list_(TEXT), "pivots": pa.list_(TEXT)}

ROUNDS = Table(
    "diagnostics/rounds",
    {"round": ORDINAL, "added": pa.list_(COUNT), "weights": pa.list_(NUMBER)},
    lambda target: target.model.diagnostics.get("rounds", []),
)
"""One row per target and round of MSIDA: the pseudo-labels added per class, and the members' weights."""

_STOP_WORDS = (ENGLISH_STOP_WORDS - NEGATORS) | {"i'm", "it's", "i've", "i'll", "you're", "that's", "just", "im", "rt"}
_WORDS_COLUMNS = {
    "kind": TEXT,
    "label_rank": ORDINAL,
    "word": TEXT,
    "negated": pa.bool_(),
    **dict.fromkeys(("n_posts", "n_sampled"), COUNT),
    **dict.fromkeys(("polarity", "source_polarity"), NUMBER),
}

_TYPICAL_SHOWN, _DOUBTFUL_SHOWN = 3, 4


@dataclass(frozen=True)
class WordUsage:
    """The senses that several sampled posts use. A sense is twice a word's number, plus one if it is negated."""

    posts: pa.Table
    """One readable post per text, in an order that the files' partitioning does not affect."""
    tokens: Tokens
    senses: np.ndarray
    counts: np.ndarray
    """(senses, K): the posts of each label that use it."""
    uses: tuple[np.ndarray, np.ndarray]
    """Each distinct pair of a post and one of its senses, rare ones too."""
    weights: np.ndarray
    """(senses, K): its log-odds in the target's model."""
    source_weights: np.ndarray
    """(senses, K): its log-odds in the pooled classifier."""
    driving: np.ndarray
    """(senses, K), positive for at most one class: the word pushes towards it, and its posts do end up there."""


def word_usage(target: ScoredTarget) -> WordUsage | None:
    """Count and weigh the words of the target's sample. It gives None if no sampled post has a known word."""
    posts = target.sample().filter(pc.field("status") == "ok").sort_by([("text_key", "ascending"), ("id", "ascending")])
    if not len(posts):
        return None
    posts = posts.take(np.unique(posts["text_key"].to_numpy(), return_index=True)[1])
    predictor = target.predictor
    reading = predictor.masked(Batch(posts["text"])).reading(predictor.model.feature_version)
    ranks, n_classes, tokens = posts["label_rank"].to_numpy(), len(target.scale), reading.tokens
    n_senses = max(2 * len(tokens.hashes), 1)
    pairs = np.sort(np.repeat(np.arange(len(ranks)), np.diff(tokens.post_starts)) * n_senses + reading.senses)
    users, senses = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], n_senses)
    counts = np.bincount(senses * n_classes + ranks[users], minlength=n_senses * n_classes).reshape(-1, n_classes)
    common = np.flatnonzero(counts.sum(axis=1) >= MIN_WORD_POSTS)
    common = common[meaningful(tokens)[common >> 1]]

    temperature = target.model.params.temperature
    weights = sense_log_odds(reading, predictor.words.weights_at)[common]
    source_weights = temperature * sense_log_odds(reading, predictor.pooled.linear.weights_at)[common]
    driving = _driving(counts[common], centred(weights), class_shares(ranks, n_classes))
    return WordUsage(posts, tokens, common, counts[common], (users, senses), weights, source_weights, driving)


def _driving(counts: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    excess = counts - counts.sum(axis=1, keepdims=True) * shares
    pushes = (weights >= FAINT_POLARITY / 2) & (weights >= weights.max(axis=1, keepdims=True) / 2) & (counts >= 2)
    merit = pushes * weights * np.sqrt(np.maximum(excess, 0))
    return merit * (np.arange(len(shares)) == merit.argmax(axis=1)[:, None])


def _similarities(target: ScoredTarget) -> Iterator[Row]:
    selection = target.model.diagnostics.get("selection", {})
    chosen = {row["source"]: row | {"chosen_order": order} for order, row in enumerate(selection.get("chosen", []), 1)}
    for source, similarity in selection.get("similarities", {}).items():
        yield {"source": source, "similarity": similarity} | chosen.get(source, {})


SIMILARITIES = Table("diagnostics/similarities", _SIMILARITIES_COLUMNS, _similarities)
"""One row per target and source: how alike they are, and whether the source was chosen."""


def _members(target: ScoredTarget) -> Iterator[Row]:
    diagnostics = target.model.diagnostics
    n_word_members = len(diagnostics.get("weights", []))
    for member in range(n_word_members):
        row = {column: diagnostics[key][member] for column, key in _WEIGHTS.items() if key in diagnostics}
        if member == 0:
            yield row | {"member": 0, "name": "pooled"}
        else:
            sources, pivots = diagnostics["selection"]["groups"][member - 1], diagnostics["pivots"][member - 1]
            yield row | {"member": member, "name": sources[0], "sources": sources, "pivots": pivots}
    for member, row in enumerate(diagnostics.get("other_members", []), n_word_members):
        yield row | {"member": member}


MEMBERS = Table("diagnostics/members", _MEMBERS_COLUMNS | dict.fromkeys(_WEIGHTS, NUMBER), _members)
"""One row per target and member of its ensemble: where the member came from, and its weights."""


def _words(target: ScoredTarget) -> Iterator[Row]:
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


WORDS = Table("diagnostics/words", _WORDS_COLUMNS, _words, for_report=True)
"""The words that the report shows: those that drive each class, and those that adapting learned or flipped."""


def _examples(target: ScoredTarget) -> Iterator[Row]:
    """Typical posts are drawn from the surer half of their class: the very surest are merely the most extreme."""
    if (usage := target.once(word_usage)) is None:
        return
    posts, driving, (users, senses) = usage.posts, usage.driving, usage.uses
    ranks, confidence = posts["label_rank"].to_numpy(), posts["confidence"].to_numpy()
    by_model = ~np.isin(posts["scored_by"].to_numpy(), ANSWERED)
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
    kinds, seen = list(chosen.values()), target.most_seen()
    if len(seen):  # Where posts have a reach, those that most people saw stand for their class.
        seen = target.once(ScoredTarget.examples)
        ranks = seen["label_rank"].to_numpy()
        seen = seen.append_column("polarity", [polarity(ranks, seen["score"].to_numpy(), len(target.scale))])
        best = [post for rank in np.unique(ranks) for post in np.flatnonzero(ranks == rank)[:_TYPICAL_SHOWN]]
        rows = seen.select(list(rows[0])).take(best).to_pylist() + rows[kinds.count("typical") :]
        kinds = ["typical"] * len(best) + ["doubtful"] * kinds.count("doubtful")
    yield from (row | {"kind": kind, "quotes": {row["id"]: row["text"]}} for row, kind in zip(rows, kinds, strict=True))


EXAMPLES = Table(
    "diagnostics/examples",
    {"kind": TEXT, "id": TEXT, "label_rank": ORDINAL, "confidence": NUMBER, "polarity": NUMBER},
    _examples,
    for_report=True,
)
"""The posts that the report quotes: typical ones of each class, and doubtful ones. Their texts are not stored."""
