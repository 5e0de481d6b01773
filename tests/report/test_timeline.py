from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from tollspark.report.timeline import timeline

MONDAY = date(2026, 3, 2)


def line_of(days):
    """`days` maps a number of days after MONDAY to its negative and positive posts."""
    rows = [
        {"day": MONDAY + timedelta(day), "label_rank": rank, "n_posts": count, "share": count / sum(counts)}
        for day, counts in days.items()
        for rank, count in enumerate(counts)
    ]
    return timeline(pa.Table.from_pylist(rows), 2)


@pytest.mark.parametrize(
    ("n_days", "unit"), [(1, "day"), (62, "day"), (63, "week"), (900, "month"), (4000, "year"), (40_000, "2 years")]
)
def test_periods_are_few_and_hold_every_post(n_days, unit):
    days = dict.fromkeys(range(0, n_days, 1 + n_days // 500), (1, 2))
    line = line_of(days)
    assert (line.unit, sum(period.n_posts for period in line.periods)) == (unit, 3 * len(days))
    assert len(line.periods) <= 62


def test_a_week_starts_on_monday_and_weighs_its_days_by_their_posts():
    line = line_of({2: (90, 10), 6: (0, 10), 7: (50, 50), 100: (50, 50)})
    assert (line.periods[0].start, line.periods[0].net) == (MONDAY, pytest.approx(-70 / 110))
    assert list(map(len, line.segments)) == [2, 1]


def test_a_stray_date_does_not_flatten_the_chart():
    line = line_of({-20_000: (1, 0)} | dict.fromkeys(range(10), (50, 50)))
    assert (line.unit, len(line.periods), line.n_outliers) == ("day", 10, 1)


def test_a_partial_day_or_week_is_never_the_worst():
    rows = [
        {
            "day": MONDAY + timedelta(day),
            "label_rank": rank,
            "n_posts": count,
            "share": count / 200,
            "partial": day == 2,
        }
        for day, counts in enumerate([(150, 50), (50, 150), (200, 0)])
        for rank, count in enumerate(counts)
    ]
    assert timeline(pa.Table.from_pylist(rows), 2).extremes[0].start == MONDAY
    weeks = line_of(dict.fromkeys(range(2, 100), (50, 50))).periods
    assert [place for place, week in enumerate(weeks) if week.is_partial] == [0, len(weeks) - 1]


def test_a_real_dip_is_named_and_noise_seldom_is():
    generator = np.random.default_rng(0)
    noisy = [{day: generator.multinomial(80, [0.5, 0.5]).tolist() for day in range(30)} for _ in range(40)]
    assert sum(line_of(days).extremes is not None for days in noisy) <= 4
    assert line_of(noisy[0] | {11: (70, 10)}).extremes[0].start == MONDAY + timedelta(11)
