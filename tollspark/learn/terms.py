"""The terms of some posts: their words, grouped by stem, without those that say nothing of a subject."""

import functools
import itertools
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tollspark.model.themes import term_matrix, word_matrix
from tollspark.text.language import FUNCTION_WORDS, WITHIN_SCRIPT, PostLanguages
from tollspark.text.lexicon import NEGATORS, data_lines, entries
from tollspark.text.strings import Texts
from tollspark.text.tokens import PLACEHOLDER, WORD, Tokens, tokenize

MIN_WORD_POSTS = 3
"""A word that fewer posts use could give one of them away, and would outlive its deletion."""

_ENDINGS = (("sses", "ss"), ("ing", ""), ("ed", ""), ("ss", "ss"), ("s", ""))
_ABBREVIATIONS = {"hr": "hour", "min": "minut", "flt": "flight", "pic": "pictur", "msg": "messag"}
_QUANTITY = re.compile(r"\d+(st|nd|rd|th|[ap]m?|hrs?|hours?|mins?|days?|[hkmsx])?")
# Milder words, such as "delay" and "lost", say what happened more than how it felt.
_BLAME, _PRAISE = -1.5, 1.2
# scikit-learn's stop words and the lexicon's opinions include these, which name subjects.
_SUBJECTS = frozenset(
    "call bill fire system interest mill computer name crash error bug glitch freeze lag broken delay cancel lost "  # noqa: SIM905
    "refund credit support play share friend party security safety energy care".split()
)
# Of the posts: a handle that so many use is the brand's, and a language that so many are in has stop words.
_OWN_HANDLE, _COMMON_LANGUAGE = 0.05, 0.02


@dataclass(frozen=True)
class Terms:
    """`matrix` (posts, terms) says which terms each post uses. The other arrays are (terms,) unless they say so."""

    tokens: Tokens
    spellings: list[str]
    """Of each distinct word of the tokens."""
    term_of: np.ndarray
    """(words,): each distinct word's term, or -1."""
    matrix: sparse.csr_matrix
    keys: np.ndarray
    """A hash of the stem, which is the same in any batch."""
    is_opinion: np.ndarray
    is_ignored: np.ndarray
    """The brand's own names, and the function words of other languages."""

    def spell(self, terms: Iterable[int], posts: np.ndarray | None = None) -> list[str]:
        """The most frequent word of each of these terms, in these posts or in all."""
        words = word_matrix(self.tokens)
        counts = np.bincount((words if posts is None else words[posts]).indices, minlength=len(self.spellings))
        forms = (np.flatnonzero(self.term_of == term) for term in terms)
        return [min((-counts[word], self.spellings[word]) for word in own)[1].removesuffix("'s") for own in forms]


def stem(word: str) -> str:
    """An English word without its inflection: "delays", "delayed" and "delay" have one stem."""
    word = word.removesuffix("'s")
    for ending, replacement in _ENDINGS:
        if word.endswith(ending) and len(word) - len(ending) >= (2 if ending == "s" else 3):
            word = word.removesuffix(ending) + replacement
            break
    if len(word) > 3 and word[-1] == word[-2]:
        word = word[:-1]
    if len(word) > 3 and word[-1] in "ey":
        return word[:-1] + "i" * (word[-1] == "y")
    return word


def read_terms(texts: Texts, names: Sequence[str] = ()) -> Terms:
    """Read these posts. `names` are the collection's own, which are marked as ignored, as its usual handles are."""
    tokens = tokenize(texts, keep_handles=True)
    letters, starts = tokens.spellings.astype("<u4").tobytes().decode("utf-32-le"), tokens.spelling_starts.tolist()
    spellings = [letters[start:end] for start, end in itertools.pairwise(starts)]
    stems = [_term(word) if is_word else "" for word, is_word in zip(spellings, tokens.kinds == WORD, strict=True)]
    distinct = sorted(set(stems) - {""})
    places = {one: place for place, one in enumerate(distinct)}
    term_of = np.array([places.get(one, -1) for one in stems], np.int32)
    ignored = {stem(word) for word in (*_own_words(tokens, spellings, names), *_function_words(tokens))}
    return Terms(
        tokens,
        spellings,
        term_of,
        term_matrix(tokens.post_starts, term_of[tokens.words], len(distinct)),
        np.array([zlib.crc32(one.encode()) for one in distinct], np.int64),
        np.array([one in _opinions() for one in distinct], bool),
        np.array([one in ignored for one in distinct], bool),
    )


@functools.lru_cache(1 << 17)
def _term(word: str) -> str:
    words, stems = _generic()
    # From U+2E80 on, as in Chinese, one character can be a word.
    if word in words or (len(word) < 2 and word < "\u2e80") or _QUANTITY.fullmatch(word):
        return ""
    return "" if (found := stem(word)) in stems else _ABBREVIATIONS.get(found, found)


@functools.cache
def _generic() -> tuple[frozenset[str], frozenset[str]]:
    own = {word for line in data_lines("generic_words.txt") for word in line.split()}
    return (ENGLISH_STOP_WORDS - _SUBJECTS) | NEGATORS | own, frozenset(map(stem, own))


@functools.cache
def _opinions() -> frozenset[str]:
    strong = {stem(word) for word, entry in entries(2).items() if not _BLAME < entry.valence < _PRAISE}
    return frozenset(strong - set(map(stem, _SUBJECTS)))


def _own_words(tokens: Tokens, spellings: list[str], names: Sequence[str]) -> set[str]:
    parts = [re.findall(r"[^\W_]+", name.lower()) for name in names]
    counts = np.bincount(tokens.words, minlength=len(spellings))
    frequent = np.flatnonzero((tokens.kinds == PLACEHOLDER) & (counts >= max(_OWN_HANDLE * tokens.n_posts, 3)))
    handles = [spellings[word][1:].replace("_", "") for word in frequent if spellings[word][0] == "@"]
    # "@SouthwestAir" is also written "Southwest".
    beginnings = {handle[:end] for handle in handles for end in range(min(5, len(handle)), len(handle) + 1)}
    return {*(word for words in parts for word in words), *map("".join, parts), *beginnings}


def _function_words(tokens: Tokens) -> list[str]:
    listed = FUNCTION_WORDS | {code: signs[1] for codes in WITHIN_SCRIPT.values() for code, signs in codes.items()}
    languages = PostLanguages.of(tokens)
    common = np.flatnonzero(np.bincount(languages.detected) >= _COMMON_LANGUAGE * tokens.n_posts)
    return [word for place in common for word in listed.get(languages.codes[place] or "", "").split()]
