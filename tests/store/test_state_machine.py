"""Random sequences of commands on one output folder, against a dictionary of what it should hold."""

import os
import tempfile
from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.sample_run import tollspark
from tests.store.nights import day, in_duckdb, night, unfinished_night
from tollspark.pipeline import prune
from tollspark.store.output import Output

IDS = st.sampled_from("abcd")
POSTS = st.dictionaries(IDS.map(lambda one: ("tram", one)), st.integers(0, 2), min_size=1)


def last_copies(output, states):
    """The same answer without Spark, which would take seconds. `test_history.py` tests the real one."""
    published = output.published()
    rows = [(run in published, run, row["id"]) for run in states for row in output.run(run).rows("scores")]
    keepers = list({post: run for _, run, post in sorted(rows)}.values())
    return {run: keepers.count(run) for run in keepers}


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.stack.enter_context(mock.patch.object(os, "fsync", lambda _: None))
        self.stack.enter_context(mock.patch.object(prune, "last_copies", last_copies))
        self.output = Output(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.published, self.today = {}, 10

    def teardown(self):
        self.stack.close()

    @rule(posts=POSTS)
    def run(self, posts):
        self.today += 1
        self.published[night(self.output, posts, day(self.today))] = dict(posts)

    @precondition(lambda self: self.published)
    @rule(posts=POSTS, number=st.integers(0, 9))
    def backfill(self, posts, number):
        self.published[night(self.output, posts, day(number))] = dict(posts)

    @rule(posts=POSTS)
    def fail(self, posts):
        with pytest.raises(KeyError), unfinished_night(self.output, posts, day(self.today + 1)):
            raise KeyError

    @precondition(lambda self: self.published)
    @rule(post=IDS)
    def purge(self, post):
        assert tollspark("purge", "--id", post, self.output.folder).code == 0
        for posts in self.published.values():
            posts.pop(("tram", post), None)
        runs = map(self.output.run, self.output.run_ids())
        assert post not in {row["id"] for run in runs for row in run.rows("scores")}

    @precondition(lambda self: self.published)
    @rule()
    def prune(self):
        assert tollspark("runs", "prune", self.output.folder, "--set", "retention.keep_runs=1").code == 0
        needed = {max(self.published), *(run for run, _ in self.current().values())}
        self.published = {run: self.published[run] for run in needed}

    @precondition(lambda self: len(self.published) > 1)
    @rule()
    def roll_back(self):
        assert tollspark("runs", "rollback", self.output.folder).code == 0
        del self.published[max(self.published)]

    def current(self):
        return {key: (run, rank - 1) for run in sorted(self.published) for key, rank in self.published[run].items()}

    @invariant()
    def readers_see_what_the_model_holds(self):
        assert (self.output.published(), self.output.running()) == (sorted(self.published), [])
        assert self.output.latest() == max(self.published, default=None)
        if self.published:
            expected = sorted((*key, *row) for key, row in self.current().items())
            assert [row[:4] for row in in_duckdb(self.output)] == expected


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=8, stateful_step_count=12)
