import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings

from tests.text import reference
from tollspark.text.tokens import TABLE_SIZE, character_table, class_of, fold, tokenize


def spelt(texts):
    tokens = tokenize(texts)
    return [tokens.of_post(post) for post in range(tokens.n_posts)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RT @ann_b: Sooooo GOOD!!!! 😀😀😀 https://t.co/x", "soo good !! 😀 <link>"),
        ("I don’t like 'it' :-( </3 @bob", "i don't like ' it ' :-( </3 <user>"),
        ("at 10:30 it cost $1000 :Dan", "at 10 : 30 it cost $ 1000 : dan"),
        ("ＧＲＥＡＴ 𝐛𝐚𝐝 👍🏽 ❤️", "great bad 👍 ❤"),
        ("很好 좋아요", "很 好 좋아요"),
    ],
)
def test_examples(text, expected):
    assert spelt([text]) == [expected.split()]


@settings(max_examples=300)
@given(reference.batches)
def test_agrees_with_the_reference(texts):
    assert spelt(texts) == [reference.tokens(text) for text in texts]


def test_agrees_with_the_reference_on_a_batch_that_outgrows_the_word_table():
    generator = np.random.default_rng(0)
    pieces = reference.PIECES
    texts = ["".join(pieces[i] for i in generator.integers(len(pieces), size=25)) for _ in range(1500)]
    assert len(tokenize(texts).hashes) > 1024
    assert spelt(texts) == [reference.tokens(text) for text in texts]


def test_the_table_holds_every_character():
    expected = [ord(folded) * 8 + class_of(folded) for folded in map(fold, map(chr, range(TABLE_SIZE)))]
    assert [hex(code) for code in np.flatnonzero(character_table() != expected)] == []


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_any_layout_of_arrow_array(kind):
    texts = ["one two", None, "", "três 😀", None, "four"]
    array, expected = pa.array(texts, kind), [reference.tokens(text or "") for text in texts]
    for start in range(7):
        for end in range(start, 7):
            assert spelt(array[start:end]) == expected[start:end]
    assert spelt(pa.chunked_array([array[:2], array[2:2], array[2:]])) == expected
    assert spelt(array.dictionary_encode()) == spelt(texts) == expected
    assert spelt(pa.chunked_array([], kind)) == spelt([]) == []
    assert spelt(pa.nulls(2)) == spelt(pa.array([None, None], kind)) == [[], []]


def test_a_lone_surrogate_is_a_question_mark():
    assert spelt(["cut \ud83d"]) == [["cut", "?"]]


@pytest.mark.parametrize(
    ("unit", "n_tokens", "distinct"),
    [
        ("😀", 1, ["😀"]),
        ("😀😡", 500_000, ["😀", "😡"]),
        ("!", 1, ["!!"]),
        ("?!.,", 1_000_000, ["?", "!", ".", ","]),
        ("@", 1, ["@@"]),
        ("@a", 250_000, ["<user>"]),
        ("http", 1, ["http" * 8]),
        ("http://", 1, ["<link>"]),
        ("''''", 1, ["''"]),
        ("a'b'", 2, ["a'b'" * 8, "'"]),
        (":-", 500_000, [":", "-"]),
        ("\u200d", 0, []),
    ],
)
def test_floods(unit, n_tokens, distinct):
    times = 250_000 if len(unit) > 1 else 1_000_000
    tokens = tokenize([unit * times])
    assert len(tokens.words) == n_tokens
    assert [tokens.spell(word) for word in range(len(tokens.hashes))] == distinct
