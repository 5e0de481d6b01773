"""What is known of words before any training: the lexicon, and how a post's grammar negates and weighs its tokens.

Every rule is set off by a role in the lexicon, so a feature version without that role is without the rule.
"""

import functools
import importlib.resources
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.strings import take
from tollspark.text.tokens import Tokens, tokenize

# A word's roles are bits. The data file names all but the last two, which follow from the valences.
NEGATOR, CLAUSE_END, FILLER, CONTRAST, CONCESSION, SENTENCE_END = (1 << bit for bit in range(6))
BOUNDARY, WEAK_BOUNDARY, TURN, COMPARISON, PRONOUN, POLAR, COMPLAINT = (1 << bit for bit in range(6, 13))
_ROLE_NAMES = {
    "negator": NEGATOR, "clause_end": CLAUSE_END, "filler": FILLER, "contrast": CONTRAST, "concession": CONCESSION,
    "sentence_end": SENTENCE_END, "boundary": BOUNDARY, "weak_boundary": WEAK_BOUNDARY, "turn": TURN,
    "comparison": COMPARISON, "pronoun": PRONOUN,
}  # fmt: skip
# Under negation, praise is a somewhat milder blame. A complaint is clear praise, however mild it was ("no issues").
NEGATED_SHARE, NO_COMPLAINT = 0.8, 2.8

_CONTRACTED = "ai are ca could did does do had has have is must should was were wo would".split()  # noqa: SIM905
NEGATORS = frozenset(
    "n't not no never cannot without nothing none nor neither nobody hardly barely".split()  # noqa: SIM905
    + [verb + ending for verb in _CONTRACTED for ending in ("n't", "nt")]
)
CLAUSE_ENDS = frozenset([mark * times for mark in ".,!?;:" for times in (1, 2)] + ["but", "…"])
# The words that describe these emoji have no valence, or the wrong one.
_MISREAD_EMOJI = {
    "💔": "heartbroken", "😔": "sad", "😡": "angry", "🤬": "furious", "🤮": "disgusting", "🤢": "disgusted",
    "😒": "annoyed", "🙄": "annoyed", "😤": "frustrated", "👎": "bad", "👍": "good", "👌": "good", "👏": "applause",
    "🙌": "yay", "🔥": "",
}  # fmt: skip

NEGATION_REACH = 4
# A long post's opening, often a review's title, tends to hold its verdict.
LONG_POST, OPENING, OPENING_WEIGHT = 48, 8, 2.0
# What comes before "but" or after "although", and what comes after "but".
CONCEDED_WEIGHT, ASSERTED_WEIGHT = 0.5, 1.3


class WordTable:
    """Values by word, searchable for a whole batch at once. `hashes` is sorted."""

    def __init__(self, hashes: np.ndarray, values: np.ndarray) -> None:
        self.hashes, self.values = hashes, np.append(values, values.dtype.type(0))
        # Hashes are uniform, so their top bits say almost exactly where one stands.
        self._shift = np.uint64(61 - len(hashes).bit_length())
        buckets = np.arange(2 ** (64 - int(self._shift)), dtype=np.uint64)
        self._starts = np.searchsorted(hashes >> self._shift, buckets).astype(np.uint32)
        # The largest hash ends every search, which saves a branch that is hard to predict.
        self._ended = np.append(hashes, ~np.uint64(0))

    @classmethod
    def of(cls, entries: Mapping[str, float], dtype: type) -> "WordTable":
        """Build a table from spellings, normalised as posts are. Entries that are not a single token are left out."""
        tokens = tokenize(list(entries))
        single = np.flatnonzero(np.diff(tokens.post_starts) == 1)
        hashes, first = np.unique(tokens.hashes[tokens.words[tokens.post_starts[single]]], return_index=True)
        return cls(hashes, np.array(list(entries.values()), dtype)[single][first])

    def look_up(self, tokens: Tokens) -> np.ndarray:
        """A value for each of the batch's distinct words (words,), zero where the table has none."""
        return self.values[self.places(tokens)]

    def places(self, tokens: Tokens) -> np.ndarray:
        """Each distinct word's place in `hashes` (words,), or -1."""
        return _find_all(*self.index, tokens.hashes)

    @property
    def index(self) -> tuple[np.ndarray, np.ndarray, np.uint64]:
        """The first three arguments of `find`, for kernels that search the table themselves."""
        return self._ended, self._starts, self._shift


@compiled
def find(known: np.ndarray, starts: np.ndarray, shift: np.uint64, wanted: np.uint64) -> int:
    """The wanted hash's place in a `WordTable.index`, or -1."""
    place = np.uint64(starts[wanted >> shift])
    while known[place] < wanted:
        place += np.uint64(1)
    return (np.int64(place) + 1) * ((known[place] == wanted) & (np.int64(place) < len(known) - 1)) - 1


@compiled
def _find_all(known: np.ndarray, starts: np.ndarray, shift: np.uint64, wanted: np.ndarray) -> np.ndarray:
    places = np.empty(len(wanted), np.int64)
    for index in range(len(wanted)):
        places[index] = find(known, starts, shift, wanted[index])
    return places


def _vader_rows(name: str) -> list[list[str]]:
    text = importlib.resources.files("vaderSentiment").joinpath(name).read_text("utf-8")
    return [line.split("\t") for line in text.splitlines() if line]


def valences() -> dict[str, float]:
    """VADER's words and emoticons, and its emoji, each worth the sum of the words that describe it."""
    words = {row[0].lower(): float(row[1]) for row in _vader_rows("vader_lexicon.txt")}
    emoji = {
        symbol: sum(words.get(word, 0.0) for word in _MISREAD_EMOJI.get(symbol, description).split())
        for symbol, description in _vader_rows("emoji_utf8_lexicon.txt")
        if len(symbol) == 1
    }
    return {word: valence for word, valence in (words | emoji).items() if word not in NEGATORS}


class Entry(NamedTuple):
    """A word's valence from -4 to 4, its valence under negation, and its roles as bits."""

    valence: float
    negated: float
    roles: int


def data_lines(name: str) -> list[str]:
    """The lines of one of the bundled lexicon's files, without comments and blank lines."""
    text = importlib.resources.files("tollspark").joinpath("data", "lexicon", name).read_text("utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def _negated(valence: float) -> float:
    return NO_COMPLAINT if valence <= -1 else -NEGATED_SHARE * valence


def _alternatives(pattern: str) -> Iterator[str]:
    if braces := re.search(r"\{(.*?)\}", pattern):
        for choice in braces[1].split(","):
            yield from _alternatives(pattern[: braces.start()] + choice + pattern[braces.end() :])
    else:
        yield from (pattern.strip(), re.sub(r"(?<=\w)'", "", pattern.strip()))


def _additions(version: int) -> Iterator[tuple[str, Entry]]:
    for line in (line for name in ("entries.txt", "entries_3.txt")[: version - 1] for line in data_lines(name)):
        if line.startswith("["):
            fields = line.strip("[]").split()
            numbers = [float(field) for field in fields if field not in _ROLE_NAMES]
            roles = sum(_ROLE_NAMES.get(field, 0) for field in fields)
            entry = Entry(numbers[0], numbers[1] if len(numbers) > 1 else _negated(numbers[0]), roles)
        else:
            yield from ((spelling, entry) for pattern in line.split(" | ") for spelling in _alternatives(pattern))


def entries(version: int) -> dict[str, Entry]:
    """A feature version's words and idioms. Of several that normalise alike, the first counts."""
    grammar = dict.fromkeys(NEGATORS, Entry(0, 0, NEGATOR)) | dict.fromkeys(CLAUSE_ENDS, Entry(0, 0, CLAUSE_END))
    if version == 1:
        return grammar | {word: Entry(valence, valence, 0) for word, valence in valences().items()}
    found = dict(_additions(version)) | dict.fromkeys(sorted(NEGATORS), Entry(0, 0, NEGATOR))
    for word, valence in valences().items():
        if word.replace("'", "").isalnum():
            found.setdefault(word, Entry(valence, _negated(valence), 0))
        elif len(word) <= 3 and " " not in word and (len(word) == 1 or word[0] in ":;=<"):
            found.setdefault(word, Entry(valence, valence, CLAUSE_END))
    return {
        word: Entry(
            valence, negated, roles | POLAR * (valence != 0 or negated != 0) | COMPLAINT * (valence < 0 < negated)
        )
        for word, (valence, negated, roles) in found.items()
    }


class Lexicon(NamedTuple):
    """`entries` as arrays in the order of `table`. A last row of zeros stands for any other word."""

    table: WordTable
    valences: np.ndarray
    """(entries + 1, 2): plain, and under negation."""
    roles: np.ndarray
    spelt: Tokens
    """The entries as posts, in the same order."""


@functools.cache
def lexicon(version: int) -> Lexicon:
    """The lexicon of a feature version. An idiom's hash is that of its words' hashes."""
    known = entries(version)
    tokens = tokenize(list(known))
    items, single = tokens.hashes[tokens.words], np.diff(tokens.post_starts) == 1
    hashes = sequence_hashes(tokens.post_starts, items)
    hashes[single] = items[tokens.post_starts[:-1][single]]
    hashes, first = np.unique(hashes, return_index=True)
    values = np.array([*known.values(), (0, 0, 0)], np.float32)[np.append(first, -1)]
    table = WordTable(hashes, values[:-1, 0])
    return Lexicon(table, values[:, :2].copy(), values[:, 2].astype(np.int32), tokenize(take(tokens.texts, first)))


def valence_table(version: int = 1) -> WordTable:
    """A feature version's plain valences, from -4 for the most negative word to about 4 for the most positive."""
    return lexicon(version).table


@compiled
def sequence_hashes(starts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A hash (runs,) of each run of `items`, which `starts` (runs + 1,) cuts up. Words are hashed alike."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for run in range(len(hashes)):
        state = HASH_START
        for item in items[starts[run] : starts[run + 1]]:
            state = extend_hash(state, item)
        hashes[run] = mix(state)
    return hashes


@compiled
def read_scopes(post_starts: np.ndarray, words: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each token's sense and its weight, both (tokens,), from the `roles` (words,) of the distinct words.

    A negator reaches a few words on, not counting fillers, and stops just after a word with a valence.
    """
    senses, emphasis = np.empty(len(words), np.int32), np.empty(len(words), np.float32)
    for post in range(len(post_starts) - 1):
        first, last = post_starts[post], post_starts[post + 1]
        scale, reach, negator, listing, seen = 1 / np.sqrt(max(last - first, 1)), 0, first, False, 0
        for token in range(first, last):
            word = words[np.uint64(token)]
            role = roles[np.uint32(word)]
            seen |= role
            senses[np.uint64(token)], emphasis[np.uint64(token)] = 2 * word, scale
            if reach > 0:
                # A complaint that stands far from its negator is seldom what was denied.
                if role & CLAUSE_END or (role & COMPLAINT and reach < NEGATION_REACH - 1 and not listing):
                    reach = 0
                else:
                    senses[token] += 1
                    if role & COMPLAINT and not listing:
                        # Negators are learned as blame, which "no" in "no problems" is not.
                        for muted in range(negator, token):
                            emphasis[muted] = 0
                    listing |= role & POLAR != 0
                    reach = 1 if role & POLAR else reach - (role & FILLER == 0)
            if role & NEGATOR:
                reach, negator, listing = NEGATION_REACH, token, False
        if last - first >= LONG_POST:
            for token in range(first, first + OPENING):
                emphasis[token] *= OPENING_WEIGHT
        if seen & (CONTRAST | CONCESSION):
            _weigh_contrasts(words, roles, first, last, emphasis)
    return senses, emphasis


@compiled
def _weigh_contrasts(words: np.ndarray, roles: np.ndarray, first: int, last: int, emphasis: np.ndarray) -> None:
    start, weight, conceding = first, 1.0, False
    for token in range(first, last):
        role = roles[words[token]]
        if role & CONTRAST:
            for earlier in range(start, token):
                emphasis[earlier] *= CONCEDED_WEIGHT / weight
            start, weight, conceding = token, ASSERTED_WEIGHT, False
        elif role & SENTENCE_END and token + 1 < last and not roles[words[token + 1]] & CONTRAST:
            start, weight, conceding = token + 1, 1.0, False
        elif role & (CONCESSION | WEAK_BOUNDARY):
            conceding = role & CONCESSION != 0
        emphasis[token] *= weight * CONCEDED_WEIGHT if conceding else weight
