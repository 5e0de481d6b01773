from pathlib import Path

import numpy as np
import pytest

from tollspark.core.settings import Method
from tollspark.model.trust import TransferParams
from tollspark.store.cache import Cache, Ref, fingerprint

PARAMS = TransferParams(1, 3, 0.15)


def test_an_artifact_is_stored_once_and_outlives_the_run(tmp_path):
    ref, later = Cache(str(tmp_path)).add_value(PARAMS), Cache(str(tmp_path))
    stored = Path(later.path(ref)).stat()
    assert later.add_value(PARAMS) == ref
    assert later.load(ref) == PARAMS
    assert [path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()] == [stored.st_ino]
    assert not later.has(Ref(TransferParams, "unknown"))
    assert later.used == {ref.file_name}


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-9], lambda old: old.replace(b"0.15", b"0.95")])
def test_a_damaged_artifact_counts_as_missing(tmp_path, damage):
    ref, later = Cache(str(tmp_path)).add_value(PARAMS), Cache(str(tmp_path))
    path = Path(later.path(ref))
    path.write_bytes(damage(path.read_bytes()))
    assert not later.has(ref)
    assert later.load(later.add_value(PARAMS)) == PARAMS


def test_fingerprints_follow_values_but_not_the_order_of_keys():
    values = [
        Method(),
        Method(toll={"band": 0.1}),
        np.arange(3),
        np.arange(4),
        b"a",
        "a",
        ["a", "b"],
        Ref(TransferParams, "k"),
    ]
    assert len({fingerprint(value) for value in values}) == len(values)
    assert fingerprint({"a": 1, "b": np.int64(2)}) == fingerprint({"b": 2, "a": 1})
    with pytest.raises(TypeError, match="set"):
        fingerprint({1, 2})
