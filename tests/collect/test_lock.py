import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tollspark.cli.collect import collect
from tollspark.collect.storage import Folder, purge_collected
from tollspark.core.errors import InputError


def test_collectors_that_start_together_store_and_buy_each_post_once(account, x):
    ids = x.add_many(60)
    x.page_length = lambda asked: 10
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(collect, account.settings(), str(account.output)) for _ in range(3)]
    assert all(run.exception() is None or "being written" in str(run.exception()) for run in runs)
    assert (account.ids(), x.billed) == (sorted(ids), 60)


def test_a_lease_outlasts_a_long_wait_and_keeps_others_out(account, x, monkeypatch):
    monkeypatch.setattr("tollspark.fs.lease._RENEW_SECONDS", 0.01)
    with Folder(str(account.output)).locked(x.time):
        x.sleep(5000)
        (lease,), deadline = account.output.glob("_locks/*.json"), time.monotonic() + 60
        while json.loads(lease.read_text())["expires"] < x.now and time.monotonic() < deadline:
            time.sleep(0.01)
        with pytest.raises(InputError, match="being written"):
            account.run()
        with pytest.raises(InputError, match="being written"):
            purge_collected(str(account.output), {"1"})
    assert x.requests == []


def test_a_lease_from_another_host_holds_until_it_lapses(account, x):
    lease = {"format_version": 1, "host": "elsewhere", "namespace": 0, "pid": 1, "expires": x.now + 600}
    (account.output / "_locks").mkdir(parents=True)
    (account.output / "_locks/other.json").write_text(json.dumps(lease))
    with pytest.raises(InputError, match="elsewhere"):
        account.run()
    x.now += 600
    assert account.run().status == "up to date"


def test_a_stalled_collector_that_was_replaced_writes_nothing(account, x):
    ids = x.add_many(3)

    def stall():
        x.on_request = lambda: None
        x.now += 700
        account.run()
        x.add()

    x.on_request = stall
    with pytest.raises(InputError, match="took over"):
        account.run()
    assert account.ids() == sorted(ids)
