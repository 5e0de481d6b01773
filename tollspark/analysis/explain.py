"""Why a post got its score: a saved model's reading of it, word by word. Needs no Spark on a local run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from tollspark.core.errors import InputError
from tollspark.core.schemas import SUBJECT_COLUMNS, has_own
from tollspark.core.subjects import row_id
from tollspark.model.batch import NO_KNOWN_WORDS, STATUSES, Batch
from tollspark.model.decisions import polarity, softmax
from tollspark.model.views import SCORERS, WORDS
from tollspark.store.models import Models
from tollspark.store.run import RunFolder, chosen_target, find_posts, require_collections, score_columns
from tollspark.text.features import BREVITY, INTERCEPT, Reading

WeightsAt = Callable[[np.ndarray], np.ndarray]
"""Gives the weights (len(columns), K) of sorted, distinct columns."""

_PATH_STEPS = 512

_STORED = ("label", "score", "confidence", "status", "scored_by")


def sense_log_odds(reading: Reading, weights_at: WeightsAt) -> np.ndarray:
    """(senses, K): what a word adds by itself, its character n-grams and its valence, before any emphasis."""
    columns, places = np.unique(reading.sense_columns, return_inverse=True)
    shape = len(reading.sense_starts) - 1, len(columns)
    return sparse.csr_matrix((reading.sense_values, places, reading.sense_starts), shape) @ weights_at(columns)


def token_log_odds(reading: Reading, weights_at: WeightsAt) -> np.ndarray:
    """(tokens, K). The two words of a pair each get half of what the pair adds."""
    emphasis = reading.emphasis.astype(np.float64)[:, None]
    added = emphasis * sense_log_odds(reading, weights_at)[reading.senses]
    ends = np.flatnonzero(reading.pairs)
    columns, places = np.unique(reading.pairs[ends], return_inverse=True)
    halves = emphasis[ends] * weights_at(columns)[places] / 2
    added[ends] += halves
    added[ends - 1] += halves
    return added


def score_of(log_odds: np.ndarray) -> np.ndarray:
    """The expected class, from -1 to 1."""
    return softmax(log_odds) @ np.linspace(-1, 1, log_odds.shape[-1])


def score_contributions(start: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Share out among `parts` (n, K) how far they move the score from that of the log-odds `start` (K,).

    Log-odds add up, but the score is not linear in them. Each part is weighed by the score's mean gradient on the
    straight way from the start to the end (Aumann-Shapley values), which makes the order of the parts irrelevant.
    """
    whole, steps = parts.sum(axis=0), np.linspace(-1, 1, len(start))
    probabilities = softmax(start + np.outer((np.arange(_PATH_STEPS) + 0.5) / _PATH_STEPS, whole))
    gradient = (probabilities * (steps - (probabilities @ steps)[:, None])).mean(axis=0)
    contributions = parts @ gradient
    # What the finite steps missed is spread by size, so that the sum is exact.
    missed, sizes = score_of(start + whole) - score_of(start) - contributions.sum(), np.abs(contributions)
    return contributions + missed * sizes / sizes.sum() if sizes.any() else contributions


@dataclass(frozen=True)
class Word:
    """A token, and what it adds to the score."""

    word: str
    negated: bool
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """`score` is `intercept`, plus the words' contributions, plus `override`."""

    collection: str | None
    """None for the pooled model."""
    id: str | None
    text: str
    label: Any
    likeliest: Any
    """The class that the words make most probable."""
    score: float
    confidence: float
    status: str
    scored_by: str
    model_id: str
    intercept: float
    """The score of a post of this length before its words are read."""
    words: list[Word]
    override: float
    """How far a given label or an encoder moved the score from that of the words. Zero otherwise."""
    subject: str | None = None
    """What the label is about, where that is not the post as a whole."""
    polarity: float = 0.0
    """From -1 to 1. Unlike `score`, it always agrees with `label`."""


def explain_text(
    run: RunFolder, text: str, collection: str | None = None, words_only: bool = False, subject: str | None = None
) -> Explanation:
    """Any text, by a collection's model. Without one: by the only target's, or if there are several, the pooled one.

    An encoder or outside models take part as they do in `scores/`, unless `words_only` leaves them out.
    """
    collection = chosen_target(run, collection)
    entry = run.manifest.fallback if collection is None else run.manifest.models[collection]
    return _explain(
        run,
        entry.model_id,
        collection,
        text,
        (subject, *run.subjects.rivals_in([text], [subject])),
        words_only=words_only,
    )


def explain_post(
    run: RunFolder, post_id: str, collection: str | None = None, subject: str | None = None
) -> Explanation:
    """A post of the run, with its stored label and score. No pretrained model runs.

    A post with several subjects is named by the id of one of its rows, or by its own id and a `subject`.
    """
    require_collections(run, [] if collection is None else [collection])
    names = list(run.manifest.models) if collection is None else [collection]
    subject = run.subjects.name_of(subject)
    columns = ["text", "lang", "model_id", "label_rank", *_STORED]
    columns += SUBJECT_COLUMNS * has_own(score_columns(run), "subject")
    ids = [post_id, *([row_id(post_id, subject)] if subject else [])]
    found = find_posts(run, {(name, one) for name in names for one in ids}, columns)
    if subject:
        found = {key: post for key, post in found.items() if (post.get("subject") or "").lower() == subject.lower()}
    if not found:
        where = ("" if collection is None else f" in {collection}") + (f" about {subject}" if subject else "")
        raise InputError(f"{run.folder} has no post {post_id}{where}. Give a value of the `id` column of scores/.")
    if len(found) > 1:
        holders = ", ".join(sorted(name for name, _ in found))
        raise InputError(f"Several collections have a post {post_id}: {holders}. Choose one with --collection.")
    (((name, post_id), post),) = found.items()
    if post.get("text") is None:
        raise InputError(
            f"{run.folder} holds no text for post {post_id}, since output.text was off. "
            f"Give the text yourself, with --text and --collection {name}."
        )
    about = tuple(map(post.get, SUBJECT_COLUMNS))
    read = _explain(run, post["model_id"], name, post["text"], about)
    if read.status != post["status"]:  # Only then does the stated language matter, and reading it imports pandas.
        read = _explain(run, post["model_id"], name, post["text"], about, post["lang"])
    override = 0.0 if post["scored_by"] == "words" else read.override + post["score"] - read.score
    stored = {column: post[column] for column in _STORED}
    agreeing = polarity(np.array(post["label_rank"]), np.array(post["score"]), len(run.scale))
    return replace(read, id=post_id, override=override, polarity=float(agreeing), **stored)


def _explain(
    run: RunFolder,
    model_id: str,
    collection: str | None,
    text: str,
    about: tuple[str | None, ...],
    lang: str | None = None,
    words_only: bool = True,
) -> Explanation:
    predictor, (subject, rivals) = Models.of(run).open(model_id), about
    batch = predictor.masked(
        Batch([text], pa.array([lang], pa.string()) if lang else None, run.subjects.with_aliases([subject], [rivals]))
    )
    prediction, own_words, replaced = predictor.predict(batch, words_only=words_only), predictor.model.own_words, {}
    if own_words and (rewritten := own_words.rewritten(batch, np.arange(1))[1]):
        replaced, batch = own_words.spellings(batch), rewritten
    reading = batch.reading(predictor.model.feature_version)
    spellings = [next(replaced[one], one) if one in replaced else one for one in reading.tokens.of_post(0)]

    def weights_at(columns: np.ndarray) -> np.ndarray:
        return predictor.words.weights_at(columns, int(batch.keys[0]))

    intercept, brevity = weights_at(np.array([INTERCEPT, BREVITY]))
    start, parts = intercept + brevity / np.sqrt(max(len(spellings), 1)), token_log_odds(reading, weights_at)
    if prediction.status[0] == NO_KNOWN_WORDS or not spellings:
        start, parts = predictor.words.log_odds(batch, np.arange(1))[0], 0 * parts
    start = start + predictor.model.probability_offsets
    contributions, score = score_contributions(start, parts), float(prediction.score[0])
    negated = (reading.senses & 1).astype(bool)
    return Explanation(
        collection=collection,
        id=None,
        text=text,
        label=run.scale.values[prediction.ranks[0]],
        likeliest=run.scale.values[prediction.probabilities[0].argmax()],
        score=score,
        confidence=float(prediction.confidence[0]),
        status=STATUSES[prediction.status[0]],
        scored_by=SCORERS[prediction.scored_by[0]],
        model_id=model_id,
        intercept=float(score_of(start)),
        words=list(map(Word, spellings, negated.tolist(), contributions.tolist())),
        override=0.0 if prediction.scored_by[0] == WORDS else score - float(score_of(start) + contributions.sum()),
        subject=run.subjects.name_of(subject),
        polarity=float(polarity(prediction.ranks, prediction.score, len(run.scale))[0]),
    )
