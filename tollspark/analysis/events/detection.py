"""Deciding which days are events, and choosing the words and posts that set a day apart."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from tollspark.analysis.aggregates import class_signs
from tollspark.analysis.events.baseline import BASELINE_DAYS, Deviation
from tollspark.analysis.events.measures import Comparison
from tollspark.analysis.history import Day
from tollspark.core.schemas import EXAMPLE_IDS, Row
from tollspark.learn.themes.terms import MIN_WORD_POSTS, Terms, read_terms
from tollspark.model.themes import OTHER

# In standard deviations. Together they raise a false event about every third month.
THRESHOLDS = {"mood": 3.2, "theme": 3.2, "words": 3.6, "volume": 3.5}
# Long posts have more common terms, each of which can rise by chance, so their threshold is higher (Bonferroni).
_CHANCE_A_DAY, _COMMON_TERM_POSTS = 0.006, 4
# A theme or a term must also have gained so many posts, and such a share of the day's.
_MIN_GAIN, _MIN_GAIN_SHARE = 8, 0.03
# What is listed for a day has risen by this many standard deviations.
_NOTABLE = 2.0
_WORDS_LISTED, _THEMES_LISTED, _EXAMPLES = 10, 3, 3
_MAX_TERMS_A_DAY, _DAYS_WITH_TERMS = 1500, BASELINE_DAYS + 7
# A new day changes what is usual for the days near it.
_JUDGED_AGAIN = 7


@dataclass(frozen=True)
class Findings:
    """The `events` among the days that were `judged`, and the texts of the posts that were chosen as examples."""

    judged: set[date]
    events: list[Row]
    quotes: dict[str, str]


def find_events(
    days: Sequence[Day], changed: Collection[date], draw_sample: Callable[[], pa.Table], name: str
) -> Findings:
    """Judge the days that have `changed`, and the week around each, as far as this run has their posts.

    The days get their term counts, words and examples. The sample has posts of each day; `name` is the collection's.
    """
    dated, found = {one.day: one for one in days if one.day}, Findings(set(), [], {})
    if not changed:
        return found
    wanted, near = (_around(changed, reach) & dated.keys() for reach in (_JUDGED_AGAIN, BASELINE_DAYS))
    read = wanted | {day for day in near if dated[day].term_keys is None}
    sample = draw_sample().filter(pc.field("day").isin(pa.array(read, pa.date32())))
    sample = sample.sort_by([("day", "ascending"), ("text_key", "ascending"), ("id", "ascending")])
    posts, ordered = _Posts(sample, read_terms(sample["text"], [name])), list(dated.values())
    sampled = {day for day in read if posts.count_terms(dated[day])} & wanted
    found.judged.update(changed, sampled)
    for place, day in enumerate(ordered):
        if day.day in found.judged:
            comparison = Comparison(day, ordered[max(place - 2 * BASELINE_DAYS, 0) : place + 2 * BASELINE_DAYS])
            mood, terms = comparison.mood(), comparison.terms()
            events = _event(comparison, mood, terms, posts.terms.keys[posts.terms.is_ignored])
            # The report may also name a low day that is no event.
            if day.day in sampled and (events or not mood or mood.size[0] < -1):
                found.quotes.update(posts.explain(day, terms, np.sign(mood.size[0]) if mood else 0))
            found.events.extend(one | {"words": day.words, EXAMPLE_IDS: day.example_ids} for one in events)
    for stale in dated.keys() - _around([max(dated)], _DAYS_WITH_TERMS):
        dated[stale].term_keys = dated[stale].term_counts = None
    return found


def _around(days: Collection[date], reach: int) -> set[date]:
    ordinals = {day.toordinal() + step for day in days for step in range(-reach, reach + 1)}
    return {date.fromordinal(one) for one in ordinals if 1 <= one <= date.max.toordinal()}


def _event(comparison: Comparison, mood: Deviation | None, terms: Deviation | None, ignored: np.ndarray) -> list[Row]:
    day, volume, risen = comparison.day, comparison.volume(), []
    sizes = {kind: float(found.size[0]) for kind, found in (("mood", mood), ("volume", volume)) if found}
    if themes := comparison.themes():
        names, counts, found = themes
        by_theme = _gains(counts, found, day.n_counted).reshape(2, -1).max(axis=0) * np.not_equal(names, OTHER)
        risen = [names[place] for place in np.argsort(-by_theme)[:_THEMES_LISTED] if by_theme[place] >= _NOTABLE]
        sizes["theme"] = float(by_theme.max(initial=0))
    limits = dict(THRESHOLDS)
    if terms:
        n_common = max(int(np.count_nonzero(terms.usual >= _COMMON_TERM_POSTS)), 1)
        limits["words"] = max(limits["words"], -float(ndtri(_CHANCE_A_DAY / n_common)))
        gains = _gains(np.asarray(day.term_counts), terms, day.n_sampled)
        sizes["words"] = float(gains[~np.isin(np.asarray(day.term_keys), ignored)].max(initial=0))
    kinds = [kind for kind, threshold in limits.items() if abs(sizes.get(kind, 0)) >= threshold]
    if not kinds:
        return []
    kinds.sort(key=lambda kind: -abs(sizes[kind]) / limits[kind])
    event = {
        "day": day.day,
        "kind": kinds[0],
        "size": sizes[kinds[0]],
        "kinds": kinds,
        "partial": day.partial,
        "n_posts": day.n_counted,
        "usual_posts": round(volume.usual[0]) if volume else None,
        "net_sentiment": day.net,
        "usual_net_sentiment": float(mood.usual[0]) if mood else None,
        "themes": risen,
    }
    return [event]


def _gains(counts: np.ndarray, found: Deviation, n_posts: int) -> np.ndarray:
    """The sizes of the rises that are large enough to matter, and zero for the rest."""
    return found.size * (counts - found.usual >= max(_MIN_GAIN, _MIN_GAIN_SHARE * n_posts))


class _Posts:
    """The sampled posts, in the order of their days."""

    def __init__(self, sample: pa.Table, terms: Terms) -> None:
        self.sample, self.terms, self._by_key = sample, terms, np.argsort(terms.keys, kind="stable")
        self._days, self._keys = sample["day"].to_numpy(), sample["text_key"].to_numpy()
        self._ranks, self._confidence = sample["label_rank"].to_numpy(), sample["confidence"].to_numpy()

    def count_terms(self, day: Day) -> bool:
        """Give the day its term counts. Tell whether these posts also explain it better than an earlier run's did."""
        rows = self._rows(day)
        if (better := len(rows) > 0 and len(rows) >= day.n_sampled) or (len(rows) and day.term_keys is None):
            counts = self.terms.matrix[rows].getnnz(axis=0)[self._by_key]
            frequent = np.flatnonzero(counts >= 2)
            kept = np.sort(frequent[np.argsort(-counts[frequent], kind="stable")[:_MAX_TERMS_A_DAY]])
            day.n_sampled, day.term_keys, day.term_counts = len(rows), self.terms.keys[self._by_key[kept]], counts[kept]
        return better

    def explain(self, day: Day, found: Deviation | None, tone: float) -> dict[str, str]:
        """Give the day its words and examples, which lean to the sign `tone`. Return the examples' texts by id."""
        rows, terms = self._rows(day), self.terms
        rows = rows[np.unique(self._keys[rows], return_index=True)[1]]
        posts, merit = terms.matrix[rows], np.zeros(len(terms.keys))
        if found:
            merit[self._by_key[np.searchsorted(terms.keys[self._by_key], np.asarray(day.term_keys))]] = found.size
        merit *= (merit >= _NOTABLE) & ~terms.is_ignored & (posts.getnnz(axis=0) >= MIN_WORD_POSTS)
        merit[terms.is_opinion] /= 2  # "Terrible" says less of what happened than "battery" does.
        best = np.argsort(-merit, kind="stable")[: min(_WORDS_LISTED, np.count_nonzero(merit))]
        day.words = terms.spell(best, rows)
        leans = class_signs(len(day.counts))[self._ranks[rows]] == tone
        fit = posts[:, best] @ merit[best] ** 2 / np.maximum(posts.getnnz(axis=1), 8) ** 0.5
        order = np.lexsort((-self._confidence[rows], -(fit + 1) * (1 + leans)))
        quoted = self.sample.select(["id", "text"]).take(rows[order[:_EXAMPLES]]).to_pylist()
        day.example_ids = [post["id"] for post in quoted]
        return {post["id"]: post["text"] for post in quoted}

    def _rows(self, day: Day) -> np.ndarray:
        start = np.datetime64(day.day, "D")
        return np.arange(*np.searchsorted(self._days, [start, start + 1]))
