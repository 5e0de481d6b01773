from functools import partial

import pytest

from tollspark.collect.storage import purge_collected
from tollspark.core.errors import InputError


@pytest.mark.parametrize("says_post", [False, True])
@pytest.mark.parametrize("changes", [0, 1, 2, 3, 4, 5, None])
def test_versions_and_retweets_go_however_the_purge_is_interrupted(account, x, says_post, changes):
    x.says_post, x.page_length = says_post, lambda asked: 1
    first = x.add("kettle secret", ago=900)
    second = x.add("kettle secret, edited", ago=800, edits=first)
    x.add("RT kettle secret", ago=700, retweeted=first)
    kept = [x.add("kettle, quoting", ago=600, quoted=second), x.add(ago=500)]
    account.run({"retweet_originals": True})
    purge = partial(purge_collected, str(account.output), {second})
    if changes is None:
        assert purge() == 3
    else:
        assert account.killed_after(changes, purge)
        purge()
    assert account.ids() == kept and "secret" not in account.everything_stored()
    assert all(page["data"] for page in account.pages())
    assert purge() == 0


def test_a_paused_search_resumes_without_the_purged_posts(account, x):
    ids = x.add_many(40)
    account.run(budget_usd=0.15)
    purged = {ids[0], ids[9], ids[30]}
    assert purge_collected(str(account.output), purged) == 2
    x.now += 600
    x.add("kettle secret", edits=ids[0])
    x.add("RT kettle secret", retweeted=ids[9])
    account.run()
    assert account.ids() == sorted(set(ids) - purged) and "secret" not in account.everything_stored()


def test_what_a_killed_collector_left_is_purged_too(account, x):
    secret, other = x.add("kettle secret"), x.add()
    assert account.killed_after(1, account.run)
    (account.output / "kettles/.1234.partial").write_text("kettle secret")
    assert purge_collected(str(account.output), {secret}) == 1
    account.run()
    assert account.ids() == [other] and "secret" not in account.everything_stored()


def test_purged_ids_lose_their_labels_and_are_not_bought_again(account, x, tmp_path):
    gone, kept = x.add_many(2)
    (tmp_path / "ids").write_text(f"{gone},bad\n{kept},good\n")
    account.run({"ids": str(tmp_path / "ids")})
    purge_collected(str(account.output), {gone})
    assert [page["tollspark"]["labels"] for page in account.pages()] == [{kept: "good"}]
    account.run({"ids": str(tmp_path / "ids")})
    assert (account.ids(), len(x.requests)) == ([kept], 1)


@pytest.mark.parametrize(("folder", "message"), [("missing", "does not exist"), ("kettles", "folder above")])
def test_the_wrong_folder_is_refused(account, folder, message):
    account.run()
    with pytest.raises(InputError, match=message):
        purge_collected(str(account.output / folder), {"1"})
