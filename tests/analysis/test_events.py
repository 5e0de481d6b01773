import functools
from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.themes import plantings
from tests.report import runs
from tests.synthetic import posts_on_subjects, vocabulary
from tollspark.analysis.history import partial_days
from tollspark.model.predictor import Predictor

SUBJECTS = ["bags", "seats", "food", "wifi"]
both_feeds = pytest.mark.parametrize("feed", plantings.FEEDS)


@functools.cache
def scores(subjects=tuple(SUBJECTS), shares=(0.3, 0.4, 0.3), n_posts=3000):
    texts = map(" ".join, zip(runs.texts(n_posts, shares), posts_on_subjects(n_posts, subjects)[0], strict=True))
    return plantings.scored("phones", list(texts), Predictor(*runs.models(3)))


def events(sizes, change=lambda month: None, feed="one run", seed=0, **replaced):
    """By the number of their day. `day5=posts` puts those in place of as many of that day's."""
    generator = np.random.default_rng(seed)
    days = plantings.calm_days(scores(), sizes, generator)
    for name, posts in replaced.items():
        days[int(name.removeprefix("day"))][: len(posts)] = posts
    change(month := plantings.dated(days, generator))
    found = plantings.FEEDS[feed](month, Predictor(*runs.models(3)))
    return {(row["day"] - plantings.START.date()).days: row for row in found}


def days_with(kind, found):
    return [day for day, row in found.items() if kind in row["kinds"]]


@both_feeds
def test_a_new_subject_is_found_with_its_words_and_posts_though_volume_and_mood_stay(feed):
    found = events([150] * 12, feed=feed, day8=scores(("strike",), n_posts=30))
    assert max(found, key=lambda day: found[day]["size"]) == 8
    assert len(found) <= 2
    assert set(found[8]["words"][:5]) <= set(vocabulary(8, "subject", "strike"))
    assert [int(post.removeprefix("8-")) < 30 for post in found[8]["example_ids"]] == [True] * 3


def test_a_swing_in_mood_and_a_busy_day_are_told_apart():
    found = events([150] * 9 + [450, 150, 150], day3=scores(shares=(1, 0, 0), n_posts=80))
    assert (days_with("mood", found), days_with("volume", found)) == ([3], [9])
    assert found[3]["net_sentiment"] < found[3]["usual_net_sentiment"] - 0.2
    assert (found[9]["kind"], found[9]["usual_posts"]) == ("volume", 150)


@both_feeds
def test_quiet_weekends_are_no_events_and_a_busy_one_is(feed):
    sizes = [90, 90, 90, 90, 90, 25, 25] * 5
    sizes[-1] = 130
    assert days_with("volume", events(sizes, feed=feed)) == [34]


def test_calm_months_seldom_have_an_event():
    assert sum(len(events([100] * 30, seed=seed)) for seed in range(5)) <= 3


def test_a_handful_of_posts_a_day_raises_nothing():
    assert not [day for seed in range(3) for day in events(np.resize([3, 12, 7, 20, 1], 30), seed=seed)]


def test_a_day_that_the_feed_cuts_short_is_not_too_quiet():
    def cut(month):
        month[-1][:] = [row for row in month[-1] if row["created_at"].hour < 4]

    assert not days_with("volume", events([150] * 16, cut))
    assert events([150] * 15 + [25])[15]["size"] < 0


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        ([(7, 24), (0, 24), (0, 24), (0, 19)], [True, False, False, True]),
        ([(9, 17)] * 3 + [(9, 12)], [False, False, False, True]),
        ([(0, 24), (0, 24), (15, 24), (0, 24)], [False, False, True, False]),
        ([(0, 0)] * 3, [False] * 3),
        ([(0, 0)], [False]),
        ([(0, 11)], [True]),
    ],
)
def test_partial_days(hours, expected):
    days = [
        SimpleNamespace(
            day=date(2026, 3, 2 + number),
            n_posts=200,
            first_post=plantings.START + timedelta(number, hours=first + 5),
            last_post=plantings.START + timedelta(number, hours=last + 5),
        )
        for number, (first, last) in enumerate(hours)
    ]
    assert partial_days(days, "America/New_York") == expected
