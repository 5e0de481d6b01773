import random
from functools import partial

import pytest

from tollspark.collect.hydrate import read_id_list
from tollspark.collect.storage import n_unavailable
from tollspark.core.errors import InputError


@pytest.fixture
def listed(tmp_path):
    def write(labels):
        (tmp_path / "ids.tsv").write_text("".join(f"{key}\t{label}\n" for key, label in labels.items()))
        return {"ids": str(tmp_path / "ids.tsv")}

    return write


def stored_labels(account):
    return {key: label for page in account.pages() for key, label in page["tollspark"].get("labels", {}).items()}


@pytest.mark.parametrize("seed", range(5))
def test_every_available_post_is_stored_once_with_its_label(account, x, listed, seed):
    chance = random.Random(seed)
    labels = {post_id: chance.choice(["-1", "0", "1"]) for post_id in x.add_many(220)}
    rows = [*labels.items(), *((str(deleted), "1") for deleted in range(1, 40))]
    query = listed(dict(chance.sample(rows, len(rows))))
    for _ in range(4):
        budget, before = chance.randrange(60), x.billed
        account.killed_after(chance.randrange(9), partial(account.run, query, budget_usd=budget / 200))
        assert x.billed - before <= budget
    assert account.run(query).status == "up to date"
    assert (account.ids(), stored_labels(account)) == (sorted(labels), labels)
    requests = len(x.requests)
    account.run(query)
    assert len(x.requests) == requests


def test_only_passing_errors_are_asked_about_again(account, x, listed):
    flaky = x.add()
    x.failing_ids, query = {flaky}, listed({flaky: "good", "404": "bad"})
    outcome = account.run(query)
    assert (outcome.status, outcome.partial_errors, account.pages()) == ("failed", 2, [])
    x.failing_ids = set()
    assert account.run(query).status == "up to date"
    assert (x.requests[-1][1]["ids"], account.ids()) == (flaky, [flaky])


def test_an_edited_list_buys_only_its_new_ids_and_corrects_labels(account, x, listed):
    first, second = x.add_many(2)
    account.run(listed({first: "good"}))
    account.run(listed({second: "good", first: "bad"}))
    assert (stored_labels(account), x.billed) == ({first: "bad", second: "good"}, 2)


@pytest.mark.parametrize(
    "content",
    [
        b"1823030000000000001,good\n7,bad",
        b"sep=;\nKettles, March 2026\n\nid;label\n1823030000000000001;good\n7;bad",
        b"1823030000000000001\tsome topic\tgood\t\r\n\r\n7\tother\tbad\t\r\n",
        b'\xef\xbb\xbf"Topic";"Sentiment";"Tweet Id"\r"a;b";good;1823030000000000001\rc; bad ;7\r',
        "id,label\n1823030000000000001,good\n7,bad\n7,\n".encode("utf-16"),
        b"text,tweet_id,airline_sentiment\ncaf\xe9,1823030000000000001,good\nx,7,bad\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    assert read_id_list(str(tmp_path / "ids")).labels == {"1823030000000000001": "good", "7": "bad"}


def test_conflicting_labels_are_dropped_with_a_warning(account, x, tmp_path):
    post_id = x.add()
    (tmp_path / "ids").write_text(f"{post_id},good\n{post_id},bad\n{post_id},good\n")
    assert post_id in account.run({"ids": str(tmp_path / "ids")}).warnings[0]
    assert (account.ids(), stored_labels(account)) == ([post_id], {})


@pytest.mark.parametrize(
    ("content", "message"),
    [("1\n1.82303E+18\n", "line 2.*rounded"), ("id\n", "no post ids"), ("1\nabc", "line 2"), ("1,a,b,c", "4 columns")],
)
def test_bad_lists_are_refused_with_the_place(tmp_path, content, message):
    (tmp_path / "ids").write_text(content)
    with pytest.raises(InputError, match=message):
        read_id_list(str(tmp_path / "ids"))


def test_a_returned_post_that_lacks_one_field_is_not_unavailable():
    errors = [{"resource_id": "1", "field": "geo"}, {"resource_id": "2"}, {"value": "2"}]
    assert n_unavailable({"data": [{"id": "1", "text": "a"}], "errors": errors}) == 1
