import json
import random
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.collect.fake_x import DAY, written_at
from tollspark.cli.collect import collect, estimate
from tollspark.core.errors import InputError


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def gaps(account):
    found = json.loads((account.output / "kettles/_state.json").read_text())["gaps"]
    return [[datetime.fromisoformat(gap[edge]).timestamp() for edge in ("start_time", "end_time")] for gap in found]


def test_pages_are_stored_as_returned_and_the_next_run_buys_only_what_is_new(account, x):
    ids = x.add_many(230)
    assert account.run().posts == 230
    first = account.pages()[0]
    assert first["tollspark"] == {"format_version": 1, "collection": "kettles"}
    assert first["data"] == [x.posts[post_id] for post_id in ids[:100]]
    assert first["meta"]["newest_id"] == ids[0]
    x.now += DAY
    ids += x.add_many(5)
    assert account.run().posts == 5
    assert (account.ids(), x.billed, gaps(account)) == (sorted(ids), 235, [])


@pytest.mark.parametrize("seed", range(18))
def test_kills_budgets_and_faults_leave_no_gap_and_no_duplicate(account, x, seed):
    chance = random.Random(seed)
    start, end = x.now - 2 * DAY, x.now + 3 * 3600
    query = [{}, {"start_time": at(start)}, {"start_time": at(start), "end_time": at(end), "archive": True}][seed % 3]
    others = [x.add(f"other {index}", 5 * DAY) for index in range(200)]

    def publish(count, oldest):
        for _ in range(count):
            references = dict(zip(("quoted", "replied_to"), chance.sample(others, chance.randrange(3)), strict=False))
            x.add("kettle", chance.randrange(0, oldest), **references)

    publish(90, 3 * DAY)
    x.page_length = lambda asked: chance.choice([0, 7, asked, asked])
    for _ in range(7):
        x.script = [chance.choice([None, None, None, "drop", (503, {})]) for _ in range(3)]
        budget, before = chance.randrange(25, 130), x.billed
        account.killed_after(chance.randrange(12), partial(account.run, query, budget_usd=budget / 200))
        assert x.billed - before <= budget
        if chance.random() < 0.3:
            x.tokens = dict.fromkeys(x.tokens, (None,))
        x.now += 3600
        publish(chance.randrange(15), 3600)
    x.script, x.now = [], x.now + 3600
    assert account.run(query, budget_usd=50).status == "up to date"

    low, high = start if query else 0, end if "end_time" in query else x.now
    expected = [i for i, post in x.posts.items() if post["text"] == "kettle" and low <= written_at(i) < high]
    assert account.ids() == sorted(expected)
    # A search without a start loses the far end of its week while it is paused, and says so.
    assert all(not query and gap_end < start - DAY for _, gap_end in gaps(account))


@pytest.mark.parametrize("changes", range(9))
def test_a_kill_at_any_write_costs_one_page_at_most(account, x, changes):
    ids = x.add_many(30)
    x.page_length = lambda asked: 10
    assert account.killed_after(changes, account.run)
    account.run()
    assert account.ids() == sorted(ids)
    assert x.billed == (40 if changes % 3 == 0 else 30)


def test_small_budgets_reach_the_end_and_pay_for_each_post_once(account, x):
    ids = x.add_many(95)
    statuses = [account.run({"retweet_originals": False}, budget_usd=0.2).status for _ in range(3)]
    assert statuses == ["budget spent", "budget spent", "up to date"]
    assert (account.ids(), x.billed) == (sorted(ids), 95)


def test_the_budget_holds_when_every_result_brings_two_more_posts(account, x):
    for _ in range(50):
        x.add(quoted=x.add("other"), replied_to=x.add("other"))
    outcomes, billed = collect(account.settings(budget_usd=0.5), str(account.output), x)
    assert (outcomes[0].status, billed, x.billed) == ("budget spent", 99, 99)


def test_a_busy_query_does_not_starve_another(account, x):
    x.add_many(200)
    x.add_many(20, "toaster")
    for _ in range(2):
        account.run({}, {"name": "toasters", "query": "toaster"}, budget_usd=0.15)
        x.now += 60
    assert len(account.ids()) == len(account.ids("toasters")) == 10


def test_a_stale_since_id_is_dropped_and_the_gap_reported(account, x):
    kept, first_run = x.add_many(3), x.now
    account.run()
    x.now += 10 * DAY
    lost = x.add(ago=8 * DAY)
    kept += x.add_many(3)
    outcome = account.run()
    assert (account.ids(), outcome.status) == (sorted(kept), "up to date")
    ((start, end),) = gaps(account)
    assert first_run - 120 <= start <= first_run < written_at(lost) < end == x.now - 7 * DAY
    assert "Gap" in outcome.warnings[0]
    assert account.run().warnings == []


def test_a_quiet_query_has_a_stale_since_id_but_no_gap(account, x):
    ids = [x.add()]
    for _ in range(3):
        assert account.run().warnings == []
        x.now += 5 * DAY
    ids.append(x.add())
    assert account.run().warnings == []
    assert account.ids() == ids


@pytest.mark.parametrize("days", [3, 9])
@pytest.mark.parametrize("budget", [0.15, 5])
def test_posts_that_age_out_of_a_paused_search_are_inside_a_reported_gap(account, x, days, budget):
    ids = x.add_many(60, step=DAY / 10)
    account.run(budget_usd=0.15)
    x.now += days * DAY
    ids += x.add_many(4)
    while (status := account.run(budget_usd=budget).status) == "budget spent":
        pass
    missed = set(ids) - set(account.ids())
    assert status == "up to date" and missed and len(account.ids()) + len(missed) == len(ids)
    assert all(any(start <= written_at(i) <= end for start, end in gaps(account)) for i in missed)


def test_a_finished_archive_search_is_paced_and_not_repeated(account, x):
    ids = x.add_many(30, ago=100 * DAY, step=DAY)
    query = {"archive": True, "start_time": at(written_at(ids[25])), "end_time": at(written_at(ids[4]))}
    x.page_length = lambda asked: 10
    times = []
    x.on_request = lambda: times.append(x.now)
    account.run(query)
    account.run(query)
    assert account.ids() == sorted(ids[5:26])
    assert len(times) == 3 and times[1] - times[0] >= 1 and times[2] - times[1] >= 1


@pytest.mark.parametrize("word", ["tweet", "post"])
def test_long_posts_and_originals_arrive_in_either_naming(account, x, word):
    x.says_post = word == "post"
    original = x.add("so long " * 60, ago=500)
    x.add("RT kettle tweet", retweeted=original)
    account.run({"query": "kettle tweet"})
    (page,) = account.pages()
    assert page["includes"][f"{word}s"][0][f"note_{word}"]["text"] == "so long " * 60


def test_the_dry_run_counts_what_a_run_then_fetches(account, x):
    x.add_many(50)
    account.run(budget_usd=0.15)
    x.now += DAY
    x.add_many(7)
    before, billed = account.everything_stored(), x.billed
    (outcome,), spent = estimate(account.settings(), str(account.output), x)
    assert account.everything_stored() == before
    assert spent == x.billed - billed == 2
    assert outcome.posts == 47 == account.run().posts


@pytest.mark.parametrize("name", ["007", "../up", "_state.json", ".", "a/b=c*", "café ☕"])
def test_a_name_is_one_visible_folder_whatever_it_holds(account, x, name):
    x.add("kettle \ud83d")
    account.run({"name": name})
    (file,) = account.output.parent.rglob("*.jsonl")
    assert file.parent.parent == account.output and file.parent.name[0] not in "._"
    assert json.loads(file.read_text())["tollspark"]["collection"] == name


@pytest.mark.parametrize(
    ("state", "message"), [(None, "no _state.json"), ("{", "damaged"), ('{"format_version": 2}', "Upgrade")]
)
def test_unusable_state_is_refused_before_anything_is_bought(account, x, state, message):
    x.add()
    account.run()
    path = account.output / "kettles/_state.json"
    path.unlink() if state is None else path.write_text(state)
    with pytest.raises(InputError, match=message):
        account.run()
    assert len(x.requests) == 1


def test_a_changed_query_needs_a_new_name(account):
    account.run()
    with pytest.raises(InputError, match="new name"):
        account.run({"query": "toaster"})


@pytest.mark.parametrize(
    ("query", "bought"),
    [("kettle", False), ("kettle -is:retweet from:a", False), ("(from:a)", True), ("is:retweet", True)],
)
def test_by_default_originals_are_bought_only_where_retweets_can_come(account, x, query, bought):
    account.run({"query": query, "retweet_originals": None})
    assert {"expansions" in asked for _, asked in x.requests} == {bought}


def test_counting_the_archive_costs_two_posts(account, x):
    settings = account.settings({"archive": True, "start_time": "2020-01-01T00:00:00Z"})
    assert estimate(settings, str(account.output), x)[1] == x.billed == 2
