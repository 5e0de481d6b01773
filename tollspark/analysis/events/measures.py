"""What is measured of a day: its volume, its mood, its themes and its terms."""

from collections.abc import Callable, Sequence

import numpy as np

from tollspark.analysis.aggregates import class_signs
from tollspark.analysis.events.baseline import BASELINE_DAYS, Deviation, angles, deviation, median
from tollspark.analysis.history import Day
from tollspark.model.views.base import places_of

MIN_DAY_POSTS = 10
_FEWEST_DAYS, _FEWEST_DAYS_FOR_VOLUME, _FURTHEST_DAY = 2, 4, 90
# The least that days differ by, beyond chance: in log posts, in net sentiment, and on the arcsine scale.
_VOLUME_SPREAD, _MOOD_SPREAD, _SUBJECT_SPREAD = 0.1, 0.025, 0.008
_UNSEEN_WEEKDAY_SPREAD, _REFIT_SPREAD = 0.2, 0.06
# A term that a day does not list had one post or none.
_UNLISTED = 0.5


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
        counts = np.array([one.counts for one in (self.day, *others)])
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
