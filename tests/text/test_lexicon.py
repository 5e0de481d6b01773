import numpy as np
import pytest

from tollspark.text.lexicon import WordTable, valence_table
from tollspark.text.tokens import tokenize


def test_valences_are_vaders():
    found = valence_table().look_up(tokenize(["GOOD bad :) table no"]))
    assert found.tolist() == pytest.approx([1.9, -2.5, 2.0, 0, 0])


@pytest.mark.parametrize(("emoji", "sign"), [*((e, 1) for e in "😀😍😊😂"), *((e, -1) for e in "😢😭😠😞😔💔")])
def test_emoji_have_their_usual_sign(emoji, sign):
    assert np.sign(valence_table().look_up(tokenize([emoji]))[0]) == sign


@pytest.mark.parametrize("size", [1, 2, 3, 8, 33])
def test_look_up_equals_a_dict(size):
    entries, words = {f"w{n}": n + 1 for n in range(size)}, [f"w{n}" for n in range(50)]
    found = WordTable.of(entries | {"two tokens": 9}, np.int32).look_up(tokenize(words))
    assert found.tolist() == [entries.get(word, 0) for word in words]
