import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tollspark.core.subjects import Subjects
from tollspark.model.batch import Batch
from tollspark.model.mentions import Mentions
from tollspark.model.relevance import Relevance
from tollspark.text.features import read
from tollspark.text.lexicon import lexicon
from tollspark.text.names import clauses_around
from tollspark.text.phrases import Phrases, inflected, spelt
from tollspark.text.tokens import tokenize

WORDS = st.lists(st.sampled_from(["a", "b", "cd", ".", "*"]), max_size=8)


@given(st.lists(WORDS, max_size=5), st.lists(st.lists(WORDS.filter(len), max_size=3), max_size=4))
def test_phrases_are_found_where_brute_force_finds_them(posts, groups):
    tokens = tokenize([" ".join(words) for words in posts])
    found = Phrases([map(" ".join, own) for own in groups]).find(tokens, np.arange(len(posts)))
    expected = {
        (post, group, tokens.post_starts[post] + start, tokens.post_starts[post] + start + len(phrase))
        for post, words in enumerate(posts)
        for group, own in enumerate(groups)
        for phrase in own
        for start in range(len(words))
        if words[start : start + len(phrase)] == phrase
    }
    assert sorted(zip(*found, strict=True)) == sorted(expected)


@pytest.mark.parametrize(
    ("keyword", "text", "holds"),
    [
        ("battery", "Both BATTERIES died", True),
        ("bag", "#bag lost", True),
        ("bag", "a baguette", False),
        *((word, text, True) for word, text in [("ship", "shipping"), ("price", "pricing"), ("box", "boxes")]),
        *((word, text, False) for word, text in [("car", "card cares"), ("fee", "feed"), ("plan", "planes")]),
        ("a.*b", "a and b", False),
        ("c++", "I like C++.", True),
        ("行李", "他们把我的行李弄丢了", True),
        ("กระเป๋า", "สายการบินทำกระเป๋าหาย", True),
        ("배송", "배송이 너무 느려요", True),
    ],
)
def test_a_keyword_is_text_in_any_script(keyword, text, holds):
    found = Phrases([inflected(keyword)]).find(tokenize(["", text]), np.arange(2))
    assert set(found.posts) == ({1} if holds else set())


@given(st.lists(st.text("ab@#:)h.é😀 ", max_size=20), max_size=4))
def test_spelling_tokens_out_keeps_them(texts):
    tokens = tokenize([f"x {text} @me http://a.b" for text in texts])
    again = tokenize(spelt(tokens, tokens.words, tokens.post_starts))
    assert list(map(again.of_post, range(len(texts)))) == list(map(tokens.of_post, range(len(texts))))


def test_a_clause_is_cut_in_two_ways():
    tokens = tokenize(["Fine. Great crew, nice lounge, but they lost my bag", "My bag."])
    found = Phrases([["crew", "bag"]]).find(tokens, np.arange(2))
    words, spans = (
        [word for post in (0, 1) for word in tokens.of_post(post)],
        clauses_around(tokens, *found[:1], *found[2:]),
    )
    assert [
        [" ".join(words[start:end]) for start, end in zip(*cut, strict=True)] for cut in zip(*spans, strict=True)
    ] == [
        ["great crew", "they lost my bag", "my bag ."],
        ["great crew , nice lounge ,", "they lost my bag", "my bag ."],
    ]


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("could not have said it better", 1),
        ("cannot fault the staff", 1),
        ("couldn't disagree more", -1),
        ("tried to like it", -1),
        ("it isn`t good", -1),
    ],
)
def test_idioms_of_version_three(text, sign):
    reading, known = read(tokenize([text])), lexicon(3)
    entries = known.table.places(reading.tokens)[reading.senses >> 1]
    assert np.sign(known.valences[entries, reading.senses & 1].sum()) == sign


def clauses_of(texts, themes, subjects=None):
    batch = Batch(texts, None, subjects)
    return Mentions.of(batch, Phrases(themes).find(batch.tokens, np.arange(len(texts)))).texts(batch)


def test_a_rivals_clause_is_no_mention_and_a_lone_theme_gets_the_verdict_that_follows():
    texts = ["Ash crew was lovely but Elm seats were awful"] * 2
    subjects = Subjects({"Ash": [], "Elm": []}).with_aliases(["Ash", "Elm"], ["Elm", "Ash"])
    assert clauses_of(texts, [["crew"], ["seats"]], subjects).keys() == {(0, 0), (1, 1)}
    assert "terrible" in clauses_of(["The crew? Absolutely terrible."], [["crew"]])[0, 0]


def test_a_word_to_include_also_finds_its_handles():
    relevance, batch = Relevance(["Acme Air"], [], np.zeros(0, np.int64)), Batch(["@AcmeAirHelp hi", "@other hi"])
    assert relevance.by_words(batch, np.arange(2))[0].tolist() == [True, False]
