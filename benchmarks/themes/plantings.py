"""Planting a day of complaints in a calm month, and counting what is found in months without one."""

import functools
import re
import tempfile
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd

from benchmarks.corpora import load
from benchmarks.in_memory import learn_in_memory
from benchmarks.themes.feed import RowsInMemory, in_memory_target
from benchmarks.themes.quality import themes_of
from tollspark.analysis.events import THRESHOLDS
from tollspark.analysis.scored_target import table_rows
from tollspark.analysis.tables import EVENTS, HISTORY_DAYS
from tollspark.core.scale import Scale
from tollspark.core.schemas import Row
from tollspark.core.settings import Method
from tollspark.model.batch import STATUSES, Batch
from tollspark.model.predictor import Predictor
from tollspark.report.findings import turns
from tollspark.store.run import ModelEntry
from tollspark.training.refit import Assignment

N_DAYS, DAY_POSTS, PLANTED, PLANTINGS = 30, 300, 60, 10
START = datetime(2026, 3, 2, tzinfo=UTC)
SCALE = Scale((-1, 0, 1))
# Each is a corpus, a collection or all, how the complaints are chosen, and the words that count as their subject.
SUBJECTS = [
    ("airlines", None, "Lost Luggage", "bags?|luggage|baggage"),
    ("airlines", None, "Cancelled Flight", "cancel.*"),
    ("airlines", None, "Late Flight", "delay.*|late"),
    ("airlines", None, "Flight Booking Problems", "book.*|reservations?|website"),
    ("airlines", None, "Flight Attendant Complaints", "attendants?|agents?|staff|crew|rude"),
    ("airlines", None, "Customer Service Issue", "customers?|service|hold|call.*|phone"),
    ("apps", "netflix", None, "subscriptions?"),
    ("apps", "spotify", None, "ads?"),
    ("apps", "instagram", None, "reels?"),
    ("apps", "skype", None, "notifications?"),
    ("products", "gop_debate", None, "abortions?"),
]
CALM = [
    *dict.fromkeys(subject[:2] for subject in SUBJECTS),
    *[
        ("products", "sxsw"),
        ("products", "self-driving cars"),
        ("apps", "tiktok"),
        ("amazon12", None),
        ("vaccines", None),
    ],
]
# Posts a day from Monday on, as a share of the usual.
WEEKS = {"even": [1] * 7, "quiet weekends": [1.1, 1.2, 1.2, 1.1, 1, 0.5, 0.4]}

Month = list[list[Row]]


def events_in_one_run(month: Month, predictor: Predictor) -> list[Row]:
    return _with_alerts(_night([row for day in month for row in day], predictor, {}, None)[0], set())


def events_night_by_night(month: Month, predictor: Predictor) -> list[Row]:
    tables, themes, announced = {}, None, set()
    for day in month:
        tables, themes = _night(day, predictor, tables, themes)
        events = _with_alerts(tables, announced, day[0]["created_at"].date() - timedelta(1))
    return events + [
        {"day": day, "kind": None, "words": [], "alert": True} for day in announced - {one["day"] for one in events}
    ]


def _with_alerts(tables: dict, announced: set[date], since: date = date.min) -> list[Row]:
    """The events, of which those that have been announced as bad turns are marked."""
    announced |= {one.day for one in turns(tables["events"], tables["history/days"], since) if one.is_bad}
    return [row | {"alert": row["day"] in announced} for row in tables["events"]]


FEEDS: dict[str, Callable[[Month, Predictor], list[Row]]] = {
    "one run": events_in_one_run,
    "night by night": events_night_by_night,
}


def _night(scores: list[Row], predictor: Predictor, tables: dict, themes: object) -> tuple[dict, object]:
    themes = themes_of(scores[0]["collection"], [row["text"] for row in scores], themes)
    assignment = Assignment(ModelEntry(model_id="own", pooled_id="pooled", since=""), None, "kept")
    target = in_memory_target(scores, SCALE, assignment, predictor, "run", RowsInMemory(tables), themes)
    return table_rows([target], [EVENTS, HISTORY_DAYS]), themes


def scored(name: str, texts: list[str], predictor: Predictor) -> list[Row]:
    """The rows of `scores/` for these texts, without ids or times."""
    found = predictor.predict(batch := Batch(texts))
    columns = found.ranks, found.probabilities, found.confidence, np.array(STATUSES)[found.status], batch.keys, texts
    names = "label_rank", "probabilities", "confidence", "status", "text_key", "text"
    return [dict(zip(names, row, strict=True), collection=name) for row in zip(*columns, strict=True)]


def dated(days: Sequence[Sequence[Row]], generator: np.random.Generator) -> Month:
    """Each day's posts, with ids and with times spread over the day."""
    return [
        [
            row | {"id": f"{number}-{place}", "created_at": START + timedelta(number + generator.random())}
            for place, row in enumerate(day)
        ]
        for number, day in enumerate(days)
    ]


def calm_days(posts: list[Row], sizes: Sequence[int], generator: np.random.Generator) -> list[list[Row]]:
    """A collection too small for a month is used more than once."""
    order = np.concatenate([generator.permutation(len(posts)) for _ in range(sum(sizes) // len(posts) + 1)])
    return [[posts[place] for place in day] for day in np.split(order, np.cumsum(sizes))[:-1]]


@functools.cache
def _collection(data_folder: str, corpus: str, collection: str | None) -> tuple[pd.DataFrame, list[Row], Predictor]:
    topics = load(data_folder, "semeval2016").sample(6000, random_state=0)
    sources = {"topics": (topics["text"].tolist(), np.sign(topics["label"].to_numpy()) + 1)}
    method = Method(transfer={"validate_on_sources": False})
    posts, name = load(data_folder, corpus), collection or corpus
    posts = (posts[posts["collection"] == collection] if collection else posts).reset_index()
    with tempfile.TemporaryDirectory() as cache:
        predictor = learn_in_memory(sources, {name: posts["text"][:2000].tolist()}, 3, method, cache, None, 1)[name]
    return posts, scored(name, posts["text"].tolist(), predictor), predictor


def planted(data_folder: str) -> pd.DataFrame:
    """The plantings found, of ten. The complaints are real ones, and the calm days have their usual share of those."""
    rows = []
    for corpus, collection, reason, words in SUBJECTS:
        posts, scores, predictor = _collection(data_folder, corpus, collection)
        negative = posts["label"] <= (2 if posts["label"].max() == 5 else -1)
        on_subject = posts["reason"] == reason if reason else posts["text"].str.contains(rf"(?i)\b(?:{words})\b")
        complaints, hits = np.flatnonzero(negative & on_subject), dict.fromkeys([*FEEDS, "announced"], 0)
        for seed in range(PLANTINGS):
            generator = np.random.default_rng(seed)
            days, day = calm_days(scores, [DAY_POSTS] * N_DAYS, generator), int(generator.integers(3, N_DAYS))
            days[day][:PLANTED] = [scores[place] for place in generator.choice(complaints, PLANTED, replace=False)]
            month = dated(days, generator)
            for feed, events_of in FEEDS.items():
                # Night by night, the days after the planting change nothing.
                found = events_of(month if feed == "one run" else month[: day + 1], predictor)
                own = [word for row in found if (row["day"] - START.date()).days == day for word in row["words"]]
                hits[feed] += any(re.fullmatch(words, word) for word in own)
            hits["announced"] += any(row["alert"] and (row["day"] - START.date()).days == day for row in found)
        rows.append(
            {"posts": collection or corpus, "subject": reason or words, "usual share": len(complaints) / len(posts)}
            | hits
        )
    return pd.DataFrame(rows)


def calm(data_folder: str) -> pd.DataFrame:
    """False events a month. Each day's volume also varies at random by a tenth."""
    rows = []
    for number, (corpus, collection) in enumerate(CALM):
        _, scores, predictor = _collection(data_folder, corpus, collection)
        for week, shape in WEEKS.items():
            generator = np.random.default_rng([number, len(week)])
            sizes = generator.poisson(DAY_POSTS * np.resize(shape, N_DAYS) * generator.lognormal(0, 0.1, N_DAYS))
            month = dated(calm_days(scores, sizes, generator), generator)
            for feed, events_of in FEEDS.items():
                events = events_of(month, predictor)
                kinds = [row["kind"] for row in events]
                counts = {"events": len(kinds) - kinds.count(None), "alerts": sum(row["alert"] for row in events)}
                rows.append({"week": week, "feed": feed} | counts | {one: kinds.count(one) for one in THRESHOLDS})
    return pd.DataFrame(rows).groupby(["week", "feed"]).mean()
