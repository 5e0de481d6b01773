"""What version 2 makes of each kind of post, before any training."""

import hashlib
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tollspark.text.features import FIRST_LEXICON, keys_of, read, term_names, vectorize
from tollspark.text.lexicon import entries
from tollspark.text.spelling import dictionary_words
from tollspark.text.tokens import tokenize


def valence(text, subject="", name=""):
    praise, blame = vectorize([text], 2, [subject], [name])[:, FIRST_LEXICON : FIRST_LEXICON + 2].toarray()[0]
    return praise - blame


def spelt(text, subject="", name=""):
    return read(tokenize([text]), 2, [subject], [name]).tokens.of_post(0)


@pytest.mark.parametrize(
    "text",
    [
        "it never crashes",
        "haven't had a single problem",
        "no bugs or glitches",
        "cant wait for it",
        "not only fast but also lovely",
        "my skin has never been better",
        "terrible start but a good ending",
        "although it was awful at first, I like how good it is",
        "this album slaps",
        "the new one 🫶",
        "not what I ordered 😍",
    ],
)
def test_praise(text):
    assert valence(text) > 0


@pytest.mark.parametrize(
    "text",
    [
        "not really all that good",
        "doesn’t work",
        "still no refund",
        "I can't cancel",
        "great screen but a poor battery",
        "the sequel was mid",
        "not here yet :(",
        "no idea why, terrible",
        "thanks for nothing",
        "their support 🤡",
    ],
)
def test_blame(text):
    assert valence(text) < 0


@pytest.mark.parametrize("text", ["please send the credit card number", "good morning 👋", "went w/ a friend"])
def test_no_valence(text):
    assert valence(text) == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ᴛᴇʀʀɪʙʟᴇ 🅶🅾🅾🅳 🄱🄰🄳 ⓞⓚ b̶a̶d̶", "terrible good bad ok bad"),
        ("looooove hateeee heel", "love hate heel"),
        ("#BadService #veylafail badservice", "# bad service # veyla fail badservice"),
        ("#warriors #citycouncil", "# warriors # citycouncil"),
    ],
)
def test_spellings_become_plain(text, expected):
    assert spelt(text) == expected.split()


def test_an_idiom_is_one_term_and_stays_within_its_post():
    assert "can't wait" in term_names(["I can't wait"], vectorize(["can't wait"]).indices)
    assert read(tokenize(["I can't", "wait #", "badservice"])).tokens.of_post(2) == ["badservice"]
    assert read(tokenize(["I can't", "wait"])).tokens.of_post(0) == ["i", "can't"]


@pytest.mark.parametrize("written", ["Best Buy", "BESTBUY", "best-buy", "Best Buy's", "#BestBuy", "ʙᴇꜱᴛ ʙᴜʏ"])
def test_a_name_is_not_praise(written):
    assert valence(f"at {written} today", name="Smile|Best Buy") == 0
    assert "<subject>" in spelt(f"at {written} today", subject="Best Buy")


def test_a_name_matches_whole_words_and_a_subject_its_handle():
    assert spelt("smiles best", name="Smile|Best Buy") == ["smiles", "best"]
    assert spelt("@Veyla @veyla_help @ann", "Veyla|@veyla_help") == ["<subject>", "<subject>", "<user>"]


@pytest.mark.parametrize(
    "text",
    [
        "Veyla is great, Orrix is awful",
        "Orrix is awful. Veyla is great",
        "love Veyla, hate Orrix",
        "Veyla beats Orrix",
        "Veyla is much better than Orrix",
        "Orrix is worse than Veyla",
    ],
)
def test_one_post_has_a_valence_for_each_subject(text):
    assert valence(text, "Veyla") > 0 > valence(text, "Orrix")


@pytest.mark.parametrize(
    "text", ["Got a Veyla. It is awful", "Veyla: awful", "Veyla looks good but the battery is awful"]
)
def test_later_clauses_stay_about_the_subject(text):
    assert valence(text, "Veyla") == pytest.approx(valence(text, name="Veyla"))
    assert valence(text, "Veyla") < 0


def test_a_missing_or_absent_subject_changes_nothing():
    texts = ["@ann good but slow", "@bob ʙᴀᴅ, not good", ""]
    assert (vectorize(texts, 2, pa.array(["Veyla", None, "Veyla"])) != vectorize(texts)).nnz == 0


def test_reading_leaves_the_tokens_and_their_keys_alone():
    tokens = tokenize(["ʟᴏᴠᴇ #BadService, can't wait @veyla"])
    before = keys_of(tokens), tokens.of_post(0)
    read(tokens, 2, ["Veyla"])
    assert np.array_equal(keys_of(tokens), before[0]) and tokens.of_post(0) == before[1]


def test_reading_does_not_import_pandas():
    code = "import sys, tollspark.text.features as f; f.vectorize(['ʙᴀᴅ #nogood']); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_word_lists_are_pinned():
    """Saved models depend on them. A change needs a new feature version."""
    lists = [(word, *map(float, entry)) for word, entry in entries(2).items()], sorted(dictionary_words().items())
    assert hashlib.sha256(ascii(lists).encode()).hexdigest()[:16] == "5a4c52289a846b57"
