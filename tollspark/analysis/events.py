"""Events: the days whose volume, mood, themes or terms lie far from those of the days around them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from tollspark.analysis.history import Day
from tollspark.core.schemas import EXAMPLE_IDS, Row
from tollspark.learn.terms import MIN_WORD_POSTS, Terms, read_terms
from tollspark.model.decisions import class_signs
from tollspark.model.themes import OTHER
from tollspark.model.views import places_of

BASELINE_DAYS = 28
_MAD_TO_DEVIATION, _MEDIAN_VARIANCE = 1.4826, np.pi / 2
_DAYS_FOR_A_WEEKDAY = 3

MIN_DAY_POSTS = 10
_FEWEST_DAYS, _FEWEST_DAYS_FOR_VOLUME, _FURTHEST_DAY = 2, 4, 90
# The least that days differ by, beyond chance: in log posts, in net sentiment, and on the arcsine scale.
_VOLUME_SPREAD, _MOOD_SPREAD, _SUBJECT_SPREAD = 0.1, 0.025, 0.008
_UNSEEN_WEEKDAY_SPREAD, _REFIT_SPREAD = 0.2, 0.06
# A term that a day does not list had one post or none.
_UNLISTED = 0.5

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


class Deviation(NamedTuple):
    """For each figure (m,): its `usual` value, and the day's distance from that in standard deviations."""

    usual: np.ndarray
    size: np.ndarray


def median(values: np.ndarray) -> np.ndarray:
    """Along the first axis. `np.median` takes ten times as long on so few values, and is called for every day."""
    ordered = np.sort(values, axis=0)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def angles(counts: np.ndarray, totals: np.ndarray | int) -> np.ndarray:
    """Shares on Anscombe's arcsine scale, where the variance is 1 / (4 n + 2) however rare the thing counted is."""
    return np.arcsin(np.sqrt((counts + 0.375) / (totals + 0.75)))


def deviation(
    value: np.ndarray,
    variance: np.ndarray | float,
    others: np.ndarray,
    their_variance: np.ndarray,
    same_weekday: np.ndarray,
    least_spread: float,
) -> Deviation:
    """Compare a day's figures (m,) with those of other days (k, m). Medians keep one event from hiding another.

    The variances, (m,) and (k,), are those of sampling. Days also differ for real: by as much as the others do, and by
    at least `least_spread`. `same_weekday` (k,) marks the days that fall on the day's own weekday.
    """
    usual, sampling, n_days = median(others), their_variance.mean(), len(others)
    observed = (_MAD_TO_DEVIATION * median(np.abs(others - usual))) ** 2
    # A few days say little of how much days differ, and by chance alone they often seem to differ more than they do.
    between = np.maximum(observed - sampling * (1 + 2 / np.sqrt(n_days)), (least_spread * (1 + 3 / n_days)) ** 2)
    doubt = _MEDIAN_VARIANCE * (sampling + between) / n_days
    if n_same := np.count_nonzero(same_weekday):
        weekday = median(others[same_weekday])
        weekday_doubt = _MEDIAN_VARIANCE * (sampling + between) / n_same
        # One or two days may have been events themselves, so they can excuse a day, and never accuse one.
        differs = (weekday - usual) ** 2 > 4 * weekday_doubt
        if n_same < _DAYS_FOR_A_WEEKDAY:
            weekday = np.clip(value, np.minimum(usual, weekday), np.maximum(usual, weekday))
        usual, doubt = np.where(differs, weekday, usual), np.where(differs, weekday_doubt, doubt)
    return Deviation(usual, (value - usual) / np.sqrt(variance + between + doubt))


class Comparison:
    """One day against the nearest others, before it and after."""

    def __init__(self, day: Day, days: Sequence[Day]) -> None:
        assert day.day
        distances = {place: (one.day - day.day).days for place, one in enumerate(days) if one.day and one is not day}
        near = sorted(
            (place for place in distances if abs(distances[place]) <= _FURTHEST_DAY), key=distances.__getitem__
        )
        self.day, self._others = day, [days[place] for place in sorted(near, key=lambda place: abs(distances[place]))]

    def volume(self) -> Deviation | None:
        """Its number of posts. A partial day can only be too busy."""
        others = self._baseline(lambda one: not one.partial and one.n_counted > 0)
        # A few stray posts from before a feed began are no measure of it.
        if len(others) < BASELINE_DAYS / 2 and sum(one.n_counted >= 3 for one in others) < _FEWEST_DAYS_FOR_VOLUME:
            return None
        logs, same = np.log([[one.n_counted] for one in others]), self._same_weekday(others)
        value, sampling = np.log([max(self.day.n_counted, 0.5)]), np.exp(-logs[:, 0])
        spread = _VOLUME_SPREAD if same.any() else _UNSEEN_WEEKDAY_SPREAD
        # The log of a small count varies more, so the smaller of the day's and the usual count sets the variance.
        usual, size = deviation(value, max(median(sampling), np.exp(-value[0])), logs, sampling, same, spread)
        # So may a weekday that was never seen: it could be one on which few people write.
        return Deviation(np.exp(usual), size if same.any() and not self.day.partial else np.maximum(size, 0))

    def mood(self) -> Deviation | None:
        """The net sentiment of its labels. What is usual is given as the estimated net sentiment."""
        others = self._baseline(lambda one: one.basis == self.day.basis and one.n_counted >= MIN_DAY_POSTS)
        if len(others) < _FEWEST_DAYS or self.day.n_counted < MIN_DAY_POSTS:
            return None
        counts = np.array([one.sums.counts for one in (self.day, *others)])
        signs, sizes = class_signs(counts.shape[1]), counts.sum(axis=1)
        nets, pooled = counts @ signs / sizes, (counts.sum(axis=0) + 1) / (sizes.sum() + len(signs))
        # With a handful of posts, the variance of a calm target's labels would make two complaints an event.
        variance = (pooled @ signs**2 - (pooled @ signs) ** 2 + 4 / sizes) / sizes
        spread = _MOOD_SPREAD if all(one.model_id == self.day.model_id for one in others) else _REFIT_SPREAD
        found = deviation(nets[:1], variance[0], nets[1:, None], variance[1:], self._same_weekday(others), spread)
        return Deviation(median(np.array([[one.net] for one in others])), found.size)

    def themes(self) -> tuple[list[str], np.ndarray, Deviation] | None:
        """The themes that the other days know too, and for each its posts and then its negative posts, (2 m,)."""
        since = self.day.themes_since
        others = self._baseline(lambda one: one.themes_since == since and one.n_counted >= MIN_DAY_POSTS)
        if since is None or len(others) < _FEWEST_DAYS:
            return None
        names = [name for name in self.day.theme_names if all(name in one.by_theme for one in others)]
        counts = np.array([[one.by_theme[name] for name in names] for one in (self.day, *others)])
        counts = counts.reshape(1 + len(others), len(names), 2).transpose(0, 2, 1)
        if any(one.basis != self.day.basis for one in others):
            counts[:, 1] = 0
        flat = counts.reshape(len(counts), -1)
        return names, flat[0], self._shares(flat, [one.n_counted for one in (self.day, *others)], others)

    def terms(self) -> Deviation | None:
        """The sampled posts that use each of its `term_keys`."""
        others = self._baseline(lambda one: one.term_keys is not None and one.n_sampled >= MIN_DAY_POSTS)
        if self.day.term_keys is None or len(others) < _FEWEST_DAYS:
            return None
        both = (self.day, *others)
        keys, listed = (np.concatenate([getattr(one, name) for one in both]) for name in ("term_keys", "term_counts"))
        rows = np.repeat(np.arange(len(both)), [np.size(one.term_keys) for one in both])  # type: ignore[arg-type]
        counts, places = np.full((len(both), len(self.day.term_keys)), _UNLISTED), places_of(keys, keys[rows == 0])
        counts[rows[places >= 0], places[places >= 0]] = listed[places >= 0]
        return self._shares(counts, [one.n_sampled for one in both], others)

    def _shares(self, counts: np.ndarray, totals: Sequence[int], others: Sequence[Day]) -> Deviation:
        """`counts` (1 + k, m) of `totals` (1 + k,), the day's first. What is usual is given as a count."""
        values, variance = angles(counts, np.array(totals)[:, None]), 1 / (4 * np.array(totals) + 2)
        found = deviation(values[0], variance[0], values[1:], variance[1:], self._same_weekday(others), _SUBJECT_SPREAD)
        return Deviation(np.sin(found.usual) ** 2 * totals[0], found.size)

    def _baseline(self, is_comparable: Callable[[Day], bool]) -> list[Day]:
        return list(filter(is_comparable, self._others))[:BASELINE_DAYS]

    def _same_weekday(self, others: Sequence[Day]) -> np.ndarray:
        return np.array([(one.day - self.day.day).days % 7 == 0 for one in others if one.day and self.day.day])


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
        leans = class_signs(len(day.shares))[self._ranks[rows]] == tone
        fit = posts[:, best] @ merit[best] ** 2 / np.maximum(posts.getnnz(axis=1), 8) ** 0.5
        order = np.lexsort((-self._confidence[rows], -(fit + 1) * (1 + leans)))
        quoted = self.sample.select(["id", "text"]).take(rows[order[:_EXAMPLES]]).to_pylist()
        day.example_ids = [post["id"] for post in quoted]
        return {post["id"]: post["text"] for post in quoted}

    def _rows(self, day: Day) -> np.ndarray:
        start = np.datetime64(day.day, "D")
        return np.arange(*np.searchsorted(self._days, [start, start + 1]))
