import logging

import pytest

from tests.collect.fake_x import TOKEN
from tollspark.cli.collect import collect
from tollspark.core.errors import InputError

TOASTERS = {"name": "toasters", "query": "toaster"}


@pytest.mark.parametrize(
    "fault",
    [
        "hang",
        "drop",
        (503, b"<html>"),
        (500, b"[]"),
        (429, {}),
        (200, b'{"data": [{"id"'),
        (200, {"errors": [{"title": "Internal Error"}]}),
    ],
)
def test_a_passing_fault_is_retried(account, x, fault):
    ids, x.script = [x.add()], [fault]
    assert account.run(timeout_seconds=0.4 if fault == "hang" else 30).status == "up to date"
    assert (account.ids(), x.slept) == (ids, [2])


def test_retries_are_bounded_and_other_queries_go_on(account, x):
    x.add("toaster")
    x.script = [(429, {})] * 3
    assert account.run({}, TOASTERS, retries=2).status == "failed"
    assert (x.slept, len(account.ids("toasters"))) == ([2, 4], 1)


def test_lost_replies_count_against_the_budget(account, x):
    x.add_many(100)
    x.script = ["drop"] * 9
    assert account.run({"retweet_originals": False}, budget_usd=1).status == "failed"
    assert x.billed == 200


@pytest.mark.parametrize(
    ("remaining", "reset", "status", "waited"),
    [(0, 800, "up to date", 801), (0, 5000, "failed", 0), (250, 800, "up to date", 2)],
)
def test_a_rate_limit_is_waited_out_within_reason(account, x, remaining, reset, status, waited):
    x.script = [(429, {}, {"x-rate-limit-remaining": remaining, "x-rate-limit-reset": int(x.now) + reset})]
    assert (account.run().status, sum(x.slept)) == (status, waited)


@pytest.mark.parametrize(
    ("reply", "word"), [((429, {"title": "UsageCapExceeded"}), "cap"), ((402, {"title": "CreditsDepleted"}), "credits")]
)
def test_a_cap_or_spent_credits_stop_every_query_and_keep_the_pages(account, x, reply, word):
    ids, x.script = x.add_many(150), [None, reply]
    outcomes, _ = collect(account.settings({}, TOASTERS), str(account.output), x)
    assert all(outcome.status == "failed" and word in outcome.reason for outcome in outcomes)
    assert (len(x.requests), x.slept, len(account.ids())) == (2, [], 100)
    account.run()
    assert account.ids() == sorted(ids)


def test_a_refusal_or_redirect_is_not_followed_up(account, x):
    x.script = [(403, {"detail": "client-forbidden"}), (302, {}, {"Location": f"{x.url}/2/tweets"})]
    assert "client-forbidden" in account.run().reason
    assert account.run().status == "refused"
    assert len(x.requests) == 2


def test_a_page_that_repeats_forever_ends_the_query(account, x):
    x.script = [(200, {"data": [{"id": "5", "text": "kettle"}], "meta": {"next_token": "same"}})] * 9
    assert account.run().status == "failed"
    assert account.ids() == ["5"]


def test_the_token_reaches_no_log_file_or_message(account, x, caplog):
    caplog.set_level(logging.DEBUG)
    x.add_many(150)
    x.script = [(503, {"detail": f"echo {TOKEN}"}), None, *[(400, {"detail": f"echo {TOKEN}"})] * 2]
    outcome = account.run()
    assert "Bearer [token]" in caplog.text and "echo [token]" in outcome.reason
    assert TOKEN not in caplog.text + account.everything_stored() + repr(outcome)


@pytest.mark.parametrize("token", ["", "secret-but-wrong", "secret\nwith a break"])
def test_a_bad_token_is_explained_without_being_shown(account, monkeypatch, token):
    monkeypatch.setenv("X_BEARER_TOKEN", token)
    with pytest.raises(InputError, match="X_BEARER_TOKEN") as caught:
        account.run()
    assert "secret" not in str(caught.value)
