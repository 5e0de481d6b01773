"""A post's language, from its function words and script.

Language libraries take a Python call per post, which would cost many times the rest of scoring. This reuses the
tokens, and only has to tell whether a post is clearly in another language; it says nothing when unsure.
"""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tollspark.text.compiled import compiled
from tollspark.text.lexicon import WordTable
from tollspark.text.tokens import WORD, Tokens

_FUNCTION_WORDS = {
    "en": "the and to of is it you that for with this my was are have not but be at they we i i'm it's don't just so"
    " your from what on in me will has can all about out an he she his get how when why been would there or if",
    "es": "el la los las un una del al de que y en por para con es muy pero más como mi su se lo le este esta está"
    " nada todo ya sin cuando porque hay tengo tiene gracias nunca otra siempre también estoy fue ni qué mucho",
    "pt": "o os um uma da dos das de que e em por para com não é muito mas mais como meu minha se este esta está"
    " nada tudo já sem quando porque eu você tem foi obrigado nunca na isso esse essa pra também estou",
    "fr": "le la les un une des du de que et en est pour avec pas ne je il elle nous vous très mais ce cette qui sur"
    " dans au aux mon ma mes c'est j'ai n'est tout rien merci jamais encore bien sont trop suis ça à",
    "de": "der die das ein eine einen dem den und ist nicht ich mit auf für von zu sehr aber es sie wir auch nach"
    " wie mein meine noch nur schon wieder kein keine sind habe bei aus dass wird sich danke immer heute nie",
    "it": "il lo la gli le un una di del della che e è non per con molto ma più come mio mia si questo questa sono ho"
    " anche sempre mai niente tutto grazie nel alla perché ancora da",
    "nl": "de het een en van ik niet dat op voor met zijn maar heel erg mijn ook nog naar weer geen dit deze je wel"
    " heb heeft bij uit al te wat echt",
    "sv": "och att det som är på för med inte jag har av den ett om min mycket så var från också",
    "pl": "nie się na że jest z w jak ale bardzo mój tak już tylko czy dla mnie jestem był po od ze",
    "tr": "bir ve bu için çok ile ama değil daha gibi ben benim hiç var yok ne kadar en da de mi sonra",
    "id": "yang dan di ini itu tidak saya aku dengan untuk dari ada sangat sudah bisa ke juga lagi tapi sekali"
    " ga banget",
    "tl": "ang ng mga sa na ako ko hindi naman lang ka yung ito talaga kasi niya siya pero",
    "vi": "và của là không có tôi này rất được cho một với những quá",
}
# A script is not a language, so these carry BCP 47's tag for "undetermined, written in".
_SCRIPTS = {
    "el": (0x370, 0x400),
    "und-cyrl": (0x400, 0x530),
    "he": (0x590, 0x600),
    "und-arab": (0x600, 0x780),
    "und-deva": (0x900, 0x980),
    "und-brah": (0x980, 0xE00),
    "th": (0xE00, 0xE80),
    "ja": (0x3040, 0x3100),
    "und-hani": (0x3400, 0xA000),
    "ko": (0xAC00, 0xD7A4),
}
LANGUAGES = (*_FUNCTION_WORDS, *_SCRIPTS)
_N_LANGUAGES, _FIRST_SCRIPT = len(LANGUAGES), len(_FUNCTION_WORDS)
_KANA, _HAN = LANGUAGES.index("ja"), LANGUAGES.index("und-hani")
# X uses these for posts of only links, handles, hashtags or emoji.
_NO_LANGUAGE = {"und", "zxx", "art", "qam", "qct", "qht", "qme", "qst", "mul"}


@functools.cache
def _tables() -> tuple[WordTable, np.ndarray]:
    words: dict[str, int] = {}
    for bit, listed in enumerate(_FUNCTION_WORDS.values()):
        for word in listed.split():
            words[word] = words.get(word, 0) | 1 << bit
    scripts = np.zeros(0x10000, np.int32)
    for bit, (first, last) in enumerate(_SCRIPTS.values(), _FIRST_SCRIPT):
        scripts[first:last] = 1 << bit
    return WordTable.of(words, np.int32), scripts


class PostLanguages(NamedTuple):
    """Per post, the language detected and the one its file states, as places in `codes`; 0 is none."""

    codes: list[str | None]
    detected: np.ndarray
    stated: np.ndarray

    @classmethod
    def of(cls, tokens: Tokens, stated: pa.Array | None = None) -> "PostLanguages":
        """Detect each post's language. `stated` (posts,) holds the tags that the input gave, such as `en-GB`."""
        words, scripts = _tables()
        initials = np.minimum(tokens.spellings[tokens.spelling_starts[:-1]], len(scripts) - 1)
        marks = words.look_up(tokens) | scripts[initials]
        detected = _detect(tokens.post_starts, tokens.words, marks, (tokens.kinds == WORD) | (marks != 0))
        codes: list[str | None] = [None, *LANGUAGES]
        if stated is None or stated.null_count == len(stated):
            return cls(codes, detected, np.zeros_like(detected))
        encoded = stated.fill_null("").dictionary_encode()
        primary = [_primary_tag(code) for code in encoded.dictionary.to_pylist()]
        codes += sorted({code for code in primary if code and code not in codes})
        return cls(codes, detected, np.array([codes.index(code) for code in primary])[encoded.indices.to_numpy()])

    def counts(self) -> dict[str, int]:
        """The number of posts per language. A post whose detected and stated languages differ counts for both."""
        both = np.concatenate([self.detected, self.stated[self.stated != self.detected]])
        return {code: int(n) for code, n in zip(self.codes, np.bincount(both), strict=False) if code and n}

    def outside(self, supported: Collection[str]) -> np.ndarray:
        """A mask (posts,) of those with a detected or stated language, where neither is a supported one."""
        accepted = np.array([code in supported for code in self.codes])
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
            for language in range(1, _N_LANGUAGES):
                hits[language] += marks[words[token]] >> language & 1
        if hits[_KANA]:
            hits[_KANA] += hits[_HAN]
        best = 0
        for language in range(1, _N_LANGUAGES):
            best = language if hits[language] > hits[best] else best
        # A name such as "de la Cruz" or a face made of letters is too small a part of its post.
        needed = n_words * (0.15 if best < _FIRST_SCRIPT else 0.4)
        if hits[best] >= max(2, needed) and hits[best] > english:
            post_words = words[post_starts[post] : post_starts[post + 1]]
            if best >= _FIRST_SCRIPT or _has_two_words_of(best, post_words, marks):
                found[post] = best + 1
    return found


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
