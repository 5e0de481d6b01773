"""A post's language, from its function words, script and letters.

Language libraries take a Python call per post, which would cost many times the rest of scoring. This reuses the
tokens, and only has to tell whether a post is clearly in another language; it says nothing when unsure.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tollspark.text.compiled import compiled
from tollspark.text.language_marks import FUNCTION_WORDS, SCRIPTS, WITHIN_SCRIPT
from tollspark.text.lexicon import WordTable
from tollspark.text.tokens import WORD, Tokens

_SCRIPT_OF = {language: script for script, languages in WITHIN_SCRIPT.items() for language in languages}
LANGUAGES = (*FUNCTION_WORDS, *SCRIPTS, *_SCRIPT_OF)
"""A word's mark has a bit for each, so there can be 63."""
_N_LANGUAGES, _FIRST_SCRIPT, _FIRST_WITHIN = len(LANGUAGES), len(FUNCTION_WORDS), len(LANGUAGES) - len(_SCRIPT_OF)
_KANA, _HAN = LANGUAGES.index("ja"), LANGUAGES.index("und-hani")
_PARENTS = np.array([LANGUAGES.index(_SCRIPT_OF.get(language, language)) for language in LANGUAGES])
_SHARED_SCRIPTS = sum(1 << LANGUAGES.index(script) for script in WITHIN_SCRIPT)
# X uses these for posts of only links, handles, hashtags or emoji.
_NO_LANGUAGE = {"und", "zxx", "art", "qam", "qct", "qht", "qme", "qst", "mul"}


@functools.cache
def _tables() -> tuple[WordTable, np.ndarray]:
    """The marks of words, and of letters by code point."""
    within = {language: signs for languages in WITHIN_SCRIPT.values() for language, signs in languages.items()}
    words, letters = defaultdict[str, int](int), np.zeros(0x10000, np.int64)
    for language, listed in (FUNCTION_WORDS | {language: signs[1] for language, signs in within.items()}).items():
        for word in listed.split():
            words[word] |= 1 << LANGUAGES.index(language)
    for script, (first, last) in SCRIPTS.items():
        letters[first:last] = 1 << LANGUAGES.index(script)
    for language, (own, _) in within.items():
        letters[list(map(ord, own))] |= 1 << LANGUAGES.index(language)
    return WordTable.of(words, np.int64), letters


def _marks(tokens: Tokens) -> np.ndarray:
    """For each distinct word (words,), a bit for each language that it speaks for."""
    words, letters = _tables()
    marks = letters[np.minimum(tokens.spellings[tokens.spelling_starts[:-1]], len(letters) - 1)]
    if (shared := marks & _SHARED_SCRIPTS != 0).any():
        spelled = letters[np.minimum(tokens.spellings[: tokens.spelling_starts[-1]], len(letters) - 1)]
        marks[shared] = np.bitwise_or.reduceat(spelled, tokens.spelling_starts[:-1])[shared]
    return marks | words.look_up(tokens)


def _vouches_for(supported: Collection[str], code: str | None) -> bool:
    """A script stands for all its languages only where none of them could be told, in the sources or in the post."""
    if code in WITHIN_SCRIPT:
        return code in supported or any(language in supported for language in WITHIN_SCRIPT[code])
    script = _SCRIPT_OF.get(code or "", "")
    if script in supported and not any(language in supported for language in WITHIN_SCRIPT[script]):
        return True
    return code in supported


class PostLanguages(NamedTuple):
    """Per post, the language detected and the one its file states, as places in `codes`; 0 is none."""

    codes: list[str | None]
    detected: np.ndarray
    stated: np.ndarray

    @classmethod
    def of(cls, tokens: Tokens, stated: pa.Array | None = None) -> "PostLanguages":
        """Detect each post's language. `stated` (posts,) holds the tags that the input gave, such as `en-GB`."""
        marks = _marks(tokens)
        detected = _detect(tokens.post_starts, tokens.words, marks, (tokens.kinds == WORD) | (marks != 0))
        codes: list[str | None] = [None, *LANGUAGES]
        if stated is None or stated.null_count == len(stated):
            return cls(codes, detected, np.zeros_like(detected))
        encoded = stated.fill_null("").dictionary_encode()
        primary = [_primary_tag(code) for code in encoded.dictionary.to_pylist()]
        codes += sorted({code for code in primary if code and code not in codes})
        named = np.array([codes.index(code) for code in primary])[encoded.indices.to_numpy()]
        # A file calls romanised Hindi `hi`, but a model that reads Devanagari makes nothing of it.
        named[(named == codes.index("hi")) & (detected == codes.index("hi-latn"))] = 0
        return cls(codes, detected, named)

    def counts(self) -> dict[str, int]:
        """The number of posts per language. A post whose detected and stated languages differ counts for both."""
        both = np.concatenate([self.detected, self.stated[self.stated != self.detected]])
        return {code: int(n) for code, n in zip(self.codes, np.bincount(both), strict=False) if code and n}

    def outside(self, supported: Collection[str]) -> np.ndarray:
        """A mask (posts,) of those with a detected or stated language, where neither is a supported one."""
        accepted = np.array([_vouches_for(supported, code) for code in self.codes])
        named = (self.detected > 0) | (self.stated > 0)
        return named & ~accepted[self.detected] & ~accepted[self.stated] & bool(supported)


def _primary_tag(code: str) -> str | None:
    found = re.fullmatch(r"([a-z]{2,3})([-_].*)?", code.strip().lower())
    return found[1] if found and found[1] not in _NO_LANGUAGE else None


@compiled
def _detect(post_starts: np.ndarray, words: np.ndarray, marks: np.ndarray, is_word: np.ndarray) -> np.ndarray:
    found = np.zeros(len(post_starts) - 1, np.int64)
    hits = np.zeros(_N_LANGUAGES, np.int64)
    for post in range(len(found)):
        n_words = english = others = 0
        for token in range(post_starts[post], post_starts[post + 1]):
            n_words += is_word[words[token]]
            english += marks[words[token]] & 1
            others += marks[words[token]] > 1
        found[post] = english > 0 and english >= others
        if others < 2 or others <= english:
            continue
        hits.fill(0)
        for token in range(post_starts[post], post_starts[post + 1]):
            mark = marks[words[token]]
            if mark > 1:
                for language in range(1, _N_LANGUAGES):
                    hits[language] += mark >> language & 1
        if hits[_KANA]:
            hits[_KANA] += hits[_HAN]
        best = 0
        for language in range(1, _FIRST_WITHIN):
            best = language if hits[language] > hits[best] else best
        # A name such as "de la Cruz" or a face made of letters is too small a part of its post.
        needed = n_words * (0.15 if best < _FIRST_SCRIPT else 0.4)
        if hits[best] >= max(2, needed) and hits[best] > english:
            post_words = words[post_starts[post] : post_starts[post + 1]]
            if best >= _FIRST_SCRIPT or _has_two_words_of(best, post_words, marks):
                found[post] = _within(best, hits) + 1
    return found


@compiled
def _within(script: int, hits: np.ndarray) -> int:
    """The script's language with the most hits, or the script itself if none has any."""
    best, most = script, 0
    for language in range(_FIRST_WITHIN, _N_LANGUAGES):
        if _PARENTS[language] == script and hits[language] > most:
            best, most = language, hits[language]
    return best


@compiled
def _has_two_words_of(language: int, words: np.ndarray, marks: np.ndarray) -> bool:
    """One function word that repeats, as in "o.O" or "la la", shows nothing."""
    seen = -1
    for word in words:
        if marks[word] >> language & 1:
            if seen >= 0 and word != seen:
                return True
            seen = word
    return False
