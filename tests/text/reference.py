"""The text path in plain Python: the specification that the compiled one is tested against."""

import functools
import re
from collections import Counter

from hypothesis import strategies as st

from tollspark.text.lexicon import CLAUSE_ENDS, NEGATORS, valences
from tollspark.text.tokens import DIGIT, IGNORED, LETTER, SPACE, TABLE_SIZE, class_of, fold

# The pattern reads a post's shape, where `L` stands for any letter or digit outside ASCII.
TOKEN = re.compile(
    r"""(?P<link>(?:https?://|www\.)[^ ]*) | (?P<word>\w+(?:'\w+)*) | (?P<user>@[\w_]+)
    | (?P<face>(?:</?3|[:;=][-'^]?[][)(dpo/\\|*])(?!\w)) | (?P<symbol>(?P<one>[^ ])(?P=one)*)""".replace(
        r"[\w_]", "[a-z0-9L_]"
    ).replace(r"\w", "[a-z0-9L]"),
    re.VERBOSE,
)


def typed_tokens(text, keep_handles=False):
    line = "".join(c for c in (fold(c) if ord(c) < TABLE_SIZE else c for c in text) if class_of(c) != IGNORED)
    shapes = {SPACE: " ", LETTER: "L", DIGIT: "L"}
    shape = "".join(c if "!" <= c <= "~" else shapes.get(class_of(c), c) for c in line)
    retweet, found = re.match(r"rt @[a-z0-9L_]+:?", shape), []
    for match in TOKEN.finditer(shape, retweet.end() if retweet else 0):
        kind, token = match.lastgroup, line[match.start() : match.end()]
        if kind == "word":
            token = re.sub(r"(.)\1\1+", lambda run: run[0][:2] if class_of(run[1]) == LETTER else run[0], token)[:32]
        elif kind == "symbol":
            token = token[: 1 + token.isascii()]
        hidden = kind == "link" or (kind == "user" and not keep_handles)
        found.append((kind, f"<{kind}>" if hidden else token[:32]))
    return found


def tokens(text):
    return [token for _, token in typed_tokens(text)]


def fnv(values, state=0xCBF29CE484222325):
    for value in values:
        state = (state ^ value) * 0x100000001B3 % 2**64
    state = (state ^ state >> 33) * 0xFF51AFD7ED558CCD % 2**64
    return state ^ state >> 33


def hashed(token):
    return fnv(map(ord, token))


@functools.cache
def lexicon():
    entries = [(tokens(word), valence) for word, valence in valences().items()]
    return {spelt[0]: valence for spelt, valence in reversed(entries) if len(spelt) == 1}


def features_1(text):
    found, row, reach = typed_tokens(text), Counter({0: 1.0}), 0
    for place, (kind, token) in enumerate(found):
        row[1] = len(found) ** -0.5
        weight = row[1] * (2 if len(found) >= 48 and place < 8 else 1)
        reach = 0 if token in CLAUSE_ENDS else reach
        negated, reach = int(reach > 0), 4 if token in NEGATORS else reach - 1
        row[2**20 + fnv([negated], hashed(token)) % 2**20] += weight
        if place:
            row[2**21 + fnv([hashed(found[place - 1][1]), hashed(token)]) % 2**21] += weight
        if valence := lexicon().get(token):
            row[2 + 2 * negated + (valence < 0)] += weight * abs(valence)
        if kind == "word" and not negated:
            add_grams(row, token, weight)
    return dict(row)


def add_grams(row, token, weight):
    for size in (3, 4, 5):
        for start in range(len(token) + 3 - size):
            row[16 + hashed(f" {token} "[start : start + size]) % (2**20 - 16)] += weight


def key(text):
    return fnv(map(hashed, tokens(text))) >> 1


PIECES = [
    *"""RT rt @ @bob _ : ; = - ' ’ ^ ) ( D p / \\ < 3 <3 </3 :) :-( http https:// http://t.co/x www. not don't
    n't but . , ! ? … good bad love soooo aaa 111 ９ É İ ß ﬁ 𝐛 好 한 😀 😡 ❤ 👍 🏽 #""".split(),  # noqa: SIM905
    *[" "] * 20,
    *["RT @", "\n", "\0", "\u00a0", "\u200d", "\ufe0f", "\u0301", "ab" * 20, "it was not so very good at all " * 4],
]
posts = st.text(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
batches = st.lists(posts, max_size=6)
