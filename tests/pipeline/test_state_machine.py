"""Random nights of one feed through the real commands, against a plain dictionary of its posts."""

import itertools
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.pipeline.feed import Feed, holders, numbered, post, real_id, text_of

NUMBERS = st.integers(0, 17)
ZONES = st.sampled_from(["UTC", "America/Los_Angeles", "Asia/Tokyo"])
# A post whose number is odd only ever comes with a row number, and one whose number is even with its real id.
EXPORTS = st.tuples(st.booleans(), st.lists(st.integers(0, 8), min_size=2, max_size=6, unique=True))


@pytest.mark.slow
def test_the_history_holds_each_post_once(team, tmp_path, request):
    folders, steps = (tmp_path / str(number) for number in itertools.count()), Counter()

    class Nights(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            (folder := next(folders)).mkdir()
            self.feed, self.exported, self.n_exports = Feed(folder, team.out), {}, 0
            self.edits, self.purged, self.posts = Counter(), set(), {}

        @initialize(export=EXPORTS)
        def first_night(self, export):
            self.night(export, set(), "UTC", False, set())

        @rule(
            export=EXPORTS,
            edited=st.sets(NUMBERS),
            zone=ZONES,
            whole_folder=st.booleans(),
            purged=st.sets(NUMBERS, max_size=2),
        )
        def night(self, export, edited, zone, whole_folder, purged):
            self.purge(purged)
            numbers = [2 * one + export[0] for one in export[1]]
            self.edits.update(number for number in edited if number % 2 == 0)
            tonight = {number: post(number, text=text_of(number, self.edits[number])) for number in numbers}
            self.exported, self.n_exports = self.exported | tonight, self.n_exports + 1
            rows = numbered(tonight.values()) if export[0] else list(tonight.values())
            path = self.feed.export(f"in/acme-2026-03-{self.n_exports:02}.csv", rows)
            self.feed.night(path.parent if whole_folder else path, settings=[f"input.time_zone={zone}"])
            for number, one in (self.exported if whole_folder else tonight).items():
                day = datetime.fromisoformat(one["date"]).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC).date()
                steps["edit"] += self.posts.get(number, (one["text"],))[0] != one["text"]
                steps["move"] += self.posts.get(number, (day,))[-1] != day
                self.posts |= {} if number in self.purged else {number: (one["text"], day)}
            steps.update(["folder"] * whole_folder + ["row numbers"] * export[0])
            self.compare()

        def purge(self, numbers):
            keys = dict(self.feed.query("SELECT text, post_key FROM tollspark_current")) if numbers else {}
            for number in sorted(one for one in numbers if one % 2 == 0 or one in self.posts):
                self.feed.purge("--id", keys[text_of(number)] if number % 2 else real_id(number))
                steps["purge" if self.posts.pop(number, None) else "early purge"] += 1
                self.purged.add(number)

        @precondition(lambda self: self.n_exports % 2 == 0)
        @rule()
        def prune(self):
            self.feed.prune()
            self.compare()

        def compare(self):
            assert self.feed.texts() == sorted(text for text, _ in self.posts.values())
            if self.feed.latest.manifest.models:  # A night without a post carries no history.
                days = self.feed.query("SELECT day, sum(n_posts) FROM tollspark_trends GROUP BY ALL")
                assert dict(days) == Counter(day for _, day in self.posts.values())
            assert not [path for number in self.purged for path in holders(self.feed.out, text_of(number).split()[1])]

    size = settings(max_examples=request.config.getoption("--nights"), stateful_step_count=6, phases=[Phase.generate])
    run_state_machine_as_test(Nights, settings=size)
    kinds = ["edit", "move", "folder", "row numbers", "purge", "early purge"]
    assert all(steps[kind] for kind in kinds), f"Too few --nights to draw every kind of step: {steps}"
