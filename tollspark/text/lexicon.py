"""What is known of a word before any training: its VADER valence, and its part in negation."""

import functools
import importlib.resources
from collections.abc import Mapping

import numpy as np

from tollspark.text.compiled import compiled
from tollspark.text.tokens import Tokens, tokenize

PLAIN, NEGATOR, CLAUSE_END = range(3)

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


class WordTable:
    """Values by word, searchable for a whole batch at once. `hashes` is sorted."""

    def __init__(self, hashes: np.ndarray, values: np.ndarray) -> None:
        self.hashes, self.values = hashes, np.append(values, values.dtype.type(0))
        # Hashes are uniform, so their top bits say almost exactly where one stands.
        self._shift = np.uint64(61 - len(hashes).bit_length())
        self._starts = np.searchsorted(
            hashes >> self._shift, np.arange(2 ** (64 - int(self._shift)) + 1, dtype=np.uint64)
        )

    @classmethod
    def of(cls, entries: Mapping[str, float], dtype: type) -> "WordTable":
        """Build a table from spellings, normalised as posts are. Entries that are not a single token are left out."""
        tokens = tokenize(list(entries))
        single = np.flatnonzero(np.diff(tokens.post_starts) == 1)
        hashes, first = np.unique(tokens.hashes[tokens.words[tokens.post_starts[single]]], return_index=True)
        return cls(hashes, np.array(list(entries.values()), dtype)[single][first])

    def look_up(self, tokens: Tokens) -> np.ndarray:
        """A value for each of the batch's distinct words (words,), zero where the table has none."""
        return self.values[_find(self.hashes, self._starts, self._shift, tokens.hashes)]


@compiled
def _find(known: np.ndarray, starts: np.ndarray, shift: np.uint64, wanted: np.ndarray) -> np.ndarray:
    """Each wanted hash's place in `known`, or -1."""
    places = np.empty(len(wanted), np.int64)
    for index in range(len(wanted)):
        bucket, places[index] = np.int64(wanted[index] >> shift), -1
        for place in range(starts[bucket], starts[bucket + 1]):
            if known[place] == wanted[index]:
                places[index] = place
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


@functools.cache
def valence_table() -> WordTable:
    """The `valences` as a table, from -4 for the most negative word to about 4 for the most positive."""
    return WordTable.of(valences(), np.float32)


@functools.cache
def role_table() -> WordTable:
    """A table that gives each word its part in negation: PLAIN, NEGATOR or CLAUSE_END."""
    return WordTable.of(dict.fromkeys(NEGATORS, NEGATOR) | dict.fromkeys(CLAUSE_ENDS, CLAUSE_END), np.int8)
