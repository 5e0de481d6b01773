"""Feature version 2 in plain Python, on lists of strings. It shares only the word lists with the compiled path."""

import functools
import itertools
import string
from collections import Counter

from hypothesis import strategies as st

from tests.text import reference
from tests.text.reference import add_grams, fnv, hashed, tokens, typed_tokens
from tollspark.text import lexicon as role
from tollspark.text.spelling import HAS_VALENCE, IN_LEXICON, dictionary_words

ALPHABETS = [
    *("".join(map(chr, range(ord(a), ord(a) + 26))) for a in "⒜🄐🄰🅐🅰"),
    "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ",
    "ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖqʳˢᵗᵘᵛʷˣʸᶻ",
]
PLAIN = str.maketrans("".join(ALPHABETS), string.ascii_lowercase * 7, "".join(map(chr, range(0x332, 0x339))))


def shortened(word):
    doubles = [place for place in range(1, len(word)) if word[place] == word[place - 1]]
    for choice in itertools.product((0, 1), repeat=len(doubles)) if len(doubles) <= 4 else ():
        dropped = set(itertools.compress(doubles, reversed(choice)))
        short = "".join(letter for place, letter in enumerate(word) if place not in dropped)
        if len(short) > 2 and dictionary_words().get(short, 0) >= IN_LEXICON:
            return [short]
    return None


@functools.cache
def cheapest(word):
    """The cost and the pieces. Ties go to a known first piece, and then to a long one."""
    options = [(0, 0, 0, ())] if not word else [(10**6, 0, 0, (word,))]
    for size in range(1, len(word) + 1):
        cost, rest = cheapest(word[size:])
        if word[:size] in dictionary_words():
            options.append((cost + (10 if size > 2 else 12), 0, -size, (word[:size], *rest)))
        if size >= 4:
            options.append((cost + 15 + 3 * size, 1, -size, (word[:size], *rest)))
    return min(options)[::3]


def split(word):
    cost, pieces = cheapest(word)
    codes = [dictionary_words().get(piece) for piece in pieces]
    return pieces if cost < 15 + 3 * len(word) and (HAS_VALENCE in codes or codes[0] == IN_LEXICON) else None


def respelt(found):
    for place, (kind, token) in enumerate(found):
        pieces = None
        if kind == "word" and token.isascii() and token not in dictionary_words():
            pieces = shortened(token) or (split(token) if place and found[place - 1][1] == "#" else None)
        yield from typed_tokens(" ".join(pieces)) if pieces else [(kind, token)]


def letters(spelt):
    return "".join(c for c in "".join(spelt) if c.isalnum() or not c.isascii())


def with_placeholders(found, subject, name):
    aliases = {
        letters(token for _, token in typed_tokens(alias.translate(PLAIN), True)): placeholder
        for placeholder, given in (("<name>", name), ("<subject>", subject))
        for alias in given.split("|")
    }
    spelt, start = [token for _, token in found], 0
    while start < len(found):
        token, end, kind = found[start], start + 1, found[start][0]
        token = ("user", "<user>") if kind == "user" else token
        for last in range(start, len(found)) if letters(spelt[start].removeprefix("@")[:1]) else ():
            if spelt[last].startswith("<"):
                break
            for ending in (spelt[last], spelt[last].removesuffix("'s")) if letters(spelt[last]) else ():
                wanted = aliases.get(letters([*spelt[start:last], ending]))
                if wanted and (token[1] != "<subject>" or last >= end):
                    token, end = ("placeholder", wanted), last + 1
        yield token
        start = end


@functools.cache
def lexicon():
    return {" ".join(tokens(word)): entry for word, entry in reversed(role.entries(2).items())}


def with_idioms(found):
    start = 0
    while start < len(found):
        runs = [[token for _, token in found[start:end]] for end in range(start + 2, min(start + 9, len(found)) + 1)]
        idiom = max((run for run in runs if " ".join(run) in lexicon()), key=len, default=None)
        yield ("word", " ".join(idiom)) if idiom else found[start]
        start += len(idiom) if idiom else 1


def negation(roles):
    """Which tokens are negated, and which are muted."""
    negated, muted = set(), set()
    for negator in (place for place, bits in enumerate(roles) if bits & role.NEGATOR):
        left, listing = 4, False
        for place, bits in enumerate(roles[negator + 1 :], negator + 1):
            complains = bits & role.COMPLAINT and not listing
            if not left or bits & role.CLAUSE_END or (complains and left < 3):
                break
            negated.add(place)
            muted.update(range(negator, place) if complains else ())
            if bits & role.NEGATOR:
                break
            listing = listing or bits & role.POLAR
            left = 1 if bits & role.POLAR else left if bits & role.FILLER else left - 1
    return negated, muted


def contrast(roles):
    ends = [
        place + 1
        for place, (bits, following) in enumerate(itertools.pairwise(roles))
        if bits & role.SENTENCE_END and not following & role.CONTRAST
    ]
    for start, end in itertools.pairwise([0, *ends, len(roles)]):
        turn = max((place for place in range(start, end) if roles[place] & role.CONTRAST), default=None)
        for place in range(start, end):
            closed = end < len(roles) and place == end - 1
            marks = [
                bits
                for bits in roles[start : place + 1]
                if bits & (role.CONTRAST | role.CONCESSION | role.WEAK_BOUNDARY)
            ]
            conceded = not closed and marks and marks[-1] & role.CONCESSION
            yield (1 if turn is None or closed else 0.5 if place < turn else 1.3) * (0.5 if conceded else 1)


def clauses(roles):
    """Each clause as a list of its places, with how many words into a phrase each stands."""
    found, size = [], 0
    for place, bits in enumerate(roles):
        ripe = size >= 3 or (found and any(roles[other] & role.POLAR for other, _ in found[-1]))
        if not found or bits & role.BOUNDARY or (bits & role.WEAK_BOUNDARY and ripe):
            found.append([])
        size = 0 if bits & (role.BOUNDARY | role.WEAK_BOUNDARY) else size + 1
        found[-1].append((place, size))
    return found


def focus(found, roles, weights, negated):
    spelt, zones = [token for _, token in found], {}
    for clause in clauses(roles) if "<subject>" in spelt else ():
        places = [place for place, _ in clause]
        if mentions := [place for place in places if spelt[place] == "<subject>"]:
            for place in places:
                offset = place - max(mention for mention in mentions if mention <= max(place, mentions[0]))
                zones[place] = [1 + (offset >= 0)] + [3 + (offset >= 0)] * (abs(offset) <= 4)
            compares = [place for place in places if 0 < mentions[0] - place <= 2 and roles[place] & role.COMPARISON]
            negated ^= {place for place in places if compares and place <= compares[0] and roles[place] & role.POLAR}
            continue
        leading = [found[place] for place, size in clause if size <= 2 and not roles[place]]
        unknown = any(kind == "word" and token not in dictionary_words() and token[0] > "9" for kind, token in leading)
        turns = any(bits & role.TURN for bits in [roles[places[0]], *roles[places[-1] + 1 : places[-1] + 2]])
        refers_back = any(roles[place] & role.PRONOUN for place in places)
        if any(spelt[place] == "<name>" for place in places) or ((unknown or turns) and not refers_back):
            for place in places:
                weights[place] *= 0.1
    return zones


def features(text, subject="", name=""):
    found = list(respelt(typed_tokens(text.translate(PLAIN), keep_handles=bool(subject))))
    found = list(with_idioms(list(with_placeholders(found, subject, name))))
    known = [lexicon().get(token, role.Entry(0, 0, 0)) for _, token in found]
    hashes = [fnv(map(hashed, token.split(" "))) if " " in token else hashed(token) for _, token in found]
    roles, row = [entry.roles for entry in known], Counter({0: 1.0})
    negated, muted = negation(roles)
    weights = [
        len(found) ** -0.5 * (2 if len(found) >= 48 and place < 8 else 1) * (place not in muted) * weight
        for place, weight in enumerate(contrast(roles))
    ]
    zones = focus(found, roles, weights, negated)
    for place, ((kind, token), weight) in enumerate(zip(found, weights, strict=True)):
        row[1], flag = len(found) ** -0.5, int(place in negated)
        row[2**20 + fnv([flag], hashes[place]) % 2**20] += weight
        for zone in zones.get(place, ()):
            row[2**20 + fnv([2 * zone + flag], hashes[place]) % 2**20] += 1.5 * weight
        if place:
            row[2**21 + fnv(hashes[place - 1 : place + 1]) % 2**21] += weight
        if valence := known[place][flag]:
            row[2 + (valence < 0)] += weight * abs(valence)
            if place in zones:
                row[5 + zones[place][-1]] += weight * valence
        if kind == "word" and not flag:
            add_grams(row, token, weight)
    return dict(row)


WORDS = """
not no never can't wait stop been better any or so really problems crashes good love refund works but although
, , . ! : ; while and as than beats it they the phone Veyla Veyla veyla's Orrix Orrix Best Buy #bestbuy
best-buy @veyla @bob #NeverAgain #worstphoneever #veylafail #topicsonly #notgood # looove baaad heel ʟᴏᴠᴇ 🅶🅾🅾🅳
b̶a̶d̶ 🔥 :( 10 / 好 http://a.b
""".split()  # noqa: SIM905
texts = reference.posts | st.lists(st.sampled_from(WORDS), min_size=4, max_size=55).map(" ".join)
names = st.sampled_from(["", "Veyla", "Veyla", "Orrix", "Best Buy|@veyla", "best|orrix|", "好", "!", "good"])
batches = st.lists(st.tuples(texts, names, names), max_size=5)
