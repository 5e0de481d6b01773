import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import sparse

from tollspark.core.errors import InputError
from tollspark.core.stored import stored
from tollspark.store.codec import DamagedFile, is_whole, pack, unpack


@dataclass
class Part:
    values: np.ndarray


@dataclass
class Whole:
    rows: sparse.csr_matrix
    parts: list[Part]
    named: dict[str, Part]
    optional: Part | None
    notes: dict[str, Any]


def archive(**arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


@pytest.mark.parametrize(
    "values", [np.zeros((0, 3), np.float32), np.array([2**64 - 1], np.uint64), np.array(["é", ""])]
)
def test_round_trip(values):
    rows, part = sparse.random(4, 9, 0.3, "csr", random_state=0), Part(values)
    back = unpack(pack(Whole(rows, [part], {"007 😀/x": part}, part, {"a": [np.float32(0.5), None, "b"]})), Whole)
    np.testing.assert_array_equal(back.rows.toarray(), rows.toarray())
    for copy in (back.parts[0], back.named["007 😀/x"], back.optional):
        np.testing.assert_array_equal(copy.values, values, strict=True)
    assert back.notes == {"a": [0.5, None, "b"]}


def test_equal_values_give_equal_bytes(monkeypatch):
    first = pack(Part(np.arange(3)))
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert pack(Part(np.arange(3))) == first


def test_any_damaged_byte_is_noticed_or_harmless():
    content, noticed = pack(Part(np.arange(4))), 0
    for place in range(len(content)):
        assert not is_whole(content[:place])
        for flip in (0x01, 0x08, 0xFF):
            damaged = content[:place] + bytes([content[place] ^ flip]) + content[place + 1 :]
            if is_whole(damaged):
                assert unpack(damaged, Part).values.tolist() == [0, 1, 2, 3], (place, flip)
            else:
                noticed += 1
    assert noticed > len(content)


@pytest.mark.parametrize("content", [b"", b"text", pack(Part(np.arange(4)))[:-30], archive(other=np.zeros(1))], ids=len)
def test_other_files_are_refused_by_name(content):
    with pytest.raises(DamagedFile, match="the model"):
        unpack(content, Part, "the model")


def test_pickles_are_never_loaded():
    with pytest.raises(DamagedFile, match="pickle"):
        unpack(archive(document=np.array([{}], object)), Part)


def test_a_newer_format_is_refused():
    document = json.dumps({"format_version": 2, "value": None}).encode()
    with pytest.raises(InputError, match="Upgrade"):
        unpack(archive(document=np.frombuffer(document, np.uint8)), Part)


def test_renaming_a_class_and_its_fields_or_adding_an_unset_one_changes_no_byte():
    @stored("part", "values added")
    @dataclass
    class Renamed:
        numbers: np.ndarray
        added: np.ndarray | None = None

    content = pack(Part(np.arange(3)))
    assert pack(Renamed(np.arange(3))) == content != pack(Renamed(np.arange(3), np.arange(3)))
    assert unpack(content, Renamed).numbers.tolist() == [0, 1, 2]
