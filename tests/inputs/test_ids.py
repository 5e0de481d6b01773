import hashlib
import random

import pytest

from tollspark.inputs.ids import kind_of_ids

ROWS = list(range(1, 5000))


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        (ROWS[:200], "row numbers"),
        ([0, 1, 2], "row numbers"),
        (["001", "002", " 3.0", None], "row numbers"),
        (random.Random(0).sample(ROWS, 200), "row numbers"),
        (ROWS[4:900:4], "row numbers"),
        (ROWS[300:500], "short"),
        ([17, 40], "short"),
        (range(0, 10**8, 10**6), "short"),
        (["a1", "a2"], "short"),
        ([0, 1, *range(10**18, 10**18 + 5)], None),
        ([], None),
    ],
)
def test_ids_that_count_from_the_start_are_row_numbers(ids, kind):
    assert kind_of_ids([one if one is None else str(one) for one in ids], 500_000) == kind


def test_stored_ids_and_keys_never_change(load, save):
    def derived(*parts):
        return "h" + hashlib.sha256("\x1f".join(parts).encode()).hexdigest()[:20]

    nameless = save("text,date,author\né,1970-01-02,\né,1970-01-02,ann\n")
    plain, by_ann = derived("", "86400000000", "é"), derived("", "86400000000", "é", "ann", "")
    assert load(nameless).pick("id", "former_id", "post_key") == [(plain, None, None), (by_ann, plain, None)]
    assert load(nameless, time_zone="Asia/Tokyo").pick("post_key") == [(plain,), (by_ann,)]
    assert load(save("id,text,date\n1,é,1970-01-02\n2,é,\n")).pick("post_key") == [
        ("row-10817226729531293347",),
        ("row-10610385281245944819",),
    ]
