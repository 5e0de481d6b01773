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
from tollspark.text.lexicon import WordTable
from tollspark.text.tokens import WORD, Tokens

FUNCTION_WORDS = {
    "en": "the and to of is it you that for with this my was are have not but be at they we i i'm it's don't just so"
    " your from what on in me will has can all about out an he she his get how when why been would there or if",
    "es": "el la los las un una del al de que y en por para con es muy pero más como mi su se lo le este esta está"
    " nada todo ya sin cuando porque hay tengo tiene gracias nunca otra siempre también estoy fue ni qué mucho"
    " eso esto hoy ahora bien hace sus mis tus nos te tu yo si ser estar así aquí día cómo quiero puedo jaja jajaja",
    "pt": "o os um uma da dos das de que e em por para com não é muito mas mais como meu minha se este esta está"
    " nada tudo já sem quando porque eu você tem foi obrigado nunca na isso esse essa pra também estou"
    " ao aos nos nas pelo pela ela ele seu sua tá tô só vai vou hoje agora aqui ainda bem nem né vc ser são tão",
    "fr": "le la les un une des du de que et en est pour avec pas ne je il elle nous vous très mais ce cette qui sur"
    " dans au aux mon ma mes c'est j'ai n'est tout rien merci jamais encore bien sont trop suis ça à"
    " ses sa ces leur ils ou où être fait faire comme aussi sans contre moi toi tu se si qu'il d'un d'une",
    "de": "der die das ein eine einen dem den und ist nicht ich mit auf für von zu sehr aber es sie wir auch nach"
    " wie mein meine noch nur schon wieder kein keine sind habe bei aus dass wird sich danke immer heute nie"
    " du mir mich dir dich ihr uns zum zur vom oder wenn dann doch jetzt mal nichts kann hab bist mehr über",
    "it": "il lo la gli le un una di del della che e è non per con molto ma più come mio mia si questo questa sono ho"
    " anche sempre mai niente tutto grazie nel alla perché ancora da"
    " dei delle degli nella sul sulla dal al ai ci ti mi se tutti essere cosa oggi quando così già fa sei",
    "nl": "de het een en van ik niet dat op voor met zijn maar heel erg mijn ook nog naar weer geen dit deze je wel"
    " heb heeft bij uit al te wat echt",
    "sv": "och att det som är på för med inte jag har av den ett om min mycket så var från också",
    "da": "og det er ikke jeg på til af med som har en et der meget også skal kan hvad hvor noget bare godt",
    "no": "og det er ikke jeg på til av med som har en et å veldig også skal kan hva hvor noe bare mye",
    "fi": "ja ei että se oli mutta kun niin ole olen mä sä tämä kuin myös vain nyt jos mitä ihan tosi kyllä vielä",
    "pl": "nie się na że jest z w jak ale bardzo mój tak już tylko czy dla mnie jestem był po od ze",
    "cs": "je se na že jsem není ale jak už jen tak pro velmi jsou byl bylo když také taky jako který nebo ještě moc",
    "ro": "și şi în nu că cu pe de la este un mai sunt pentru foarte dar să ce care acest această fost din",
    "hu": "az és hogy nem egy csak már még nagyon meg vagy ez azt volt de mert nincs kell sem lesz",
    "tr": "bir ve bu için çok ile ama değil daha gibi ben benim hiç var yok ne kadar en da de mi sonra",
    # Posts are written with clipped and colloquial forms far more than with the standard ones.
    "id": "yang dan di ini itu tidak saya aku dengan untuk dari ada sangat sudah bisa ke juga lagi tapi sekali"
    " kamu kami kita mereka dia anda apa siapa kenapa bagaimana mana kapan karena kalau jadi akan atau pada dalam"
    " belum masih harus mau ingin bukan jangan saja hanya cuma lebih banyak semua sama seperti sekarang hari orang"
    " buat punya pernah terus selalu sampai lah nya pun kan tak boleh baru biar bikin pakai terima kasih adalah"
    " ga gak gk nggak ngga enggak kagak tdk yg dgn utk dr dlm krn tp jg lg sdh udah udh dah blm belom bs aja aj"
    " gue gua gw lu loe elo sy aq kalo klo kl kok koq sih deh dong donk nih tuh banget bgt amat emang emg memang"
    " gitu gini kayak kaya gimana gmn ngapain pake pengen sampe cuman doang trus jd sm ama bener makasih"
    " tau skrg org jgn dulu nanti ntar tadi kali yah mah atuh wkwk wkwkwk bagus mantap keren tolong mohon"
    " baik suka makan kerja rumah pagi malam siang besok kemarin tahun semoga selamat kasih lihat liat bilang dapat"
    " dapet lama paling terlalu kurang cukup tetap tetep oleh sebagai setelah sebelum saat secara tanpa namun agar"
    " kak kakak mbak teman temen anak hati hidup tidur pulang pergi masuk keluar susah sakit senang sedih mending"
    " ternyata malah soalnya katanya rasanya kayaknya akhirnya beneran bgtu knp kpn ku mu nak je korang",
    "tl": "ang ng mga sa na ako ko hindi naman lang ka yung ito talaga kasi niya siya pero",
    "sw": "na ya wa kwa ni za katika hii sana lakini kama kuwa huo hiyo yake wako mimi wewe sasa tu hapa bado",
    "vi": "và của là không có tôi này rất được cho một với những quá",
    "hi-latn": "hai hain ka ki ke ko se ne nahi nahin nhi aur kya bhi toh ho ye yeh wo woh bhai kar karo karna karte"
    " tha thi hoga hota hoti mein mai hum tum aap apne apna apni mera meri mere tera teri tere mujhe kuch koi sab"
    " bahut bohot bhut raha rahe rahi rha rhe gaya gayi diya liye kyun kyu kaise jab abhi ab phir fir yaar ji jo"
    " agar lekin sirf wala wale wali kiya hua hu hoon ek iss isko unko kabhi accha acha baat pe",
}

# A script is not a language, so the shared ones carry BCP 47's tag for "undetermined, written in".
SCRIPTS = {
    "el": (0x370, 0x400),
    "und-cyrl": (0x400, 0x530),
    "hy": (0x530, 0x590),
    "he": (0x590, 0x600),
    "und-arab": (0x600, 0x780),
    "und-deva": (0x900, 0x980),
    "und-brah": (0x980, 0xE00),
    "th": (0xE00, 0xE80),
    "ka": (0x10A0, 0x1100),
    "ja": (0x3040, 0x3100),
    "und-hani": (0x3400, 0xA000),
    "ko": (0xAC00, 0xD7A4),
}
# X uses these for posts of only links, handles, hashtags or emoji.
_NO_LANGUAGE = {"und", "zxx", "art", "qam", "qct", "qht", "qme", "qst", "mul"}


def _block(first: int) -> tuple[str, str]:
    return "".join(map(chr, range(first, first + 0x80))), ""


WITHIN_SCRIPT = {
    "und-cyrl": {
        "ru": ("ыэё", "что это очень только если есть был еще меня когда почему сейчас тоже хорошо хороший плохо нет"),
        "uk": ("іїєґ", "що це дуже як але вже буде дякую чому немає зараз також його був коли"),
        "bg": ("", "това съм няма като със във защо който която беше трябва този тази всичко нещо също бъде"),
        "sr": ("ђћјљњџ", "није као шта више веома врло овај који када али"),
        "mk": ("ѓќѕјљњџ", "многу дека нешто зошто кој овој сега како"),
        "be": ("ўіыэё", "гэта вельмі але што як"),
        "kk": ("әғқңөұүһіыэ", ""),
    },
    "und-arab": {
        "ar": ("ةيكىإأ", "هذا هذه الله على"),
        "fa": ("پچژگکی", "است را از این که خیلی برای هم"),
        "ur": ("ٹڈڑںےہھپچگکی", "اور"),
    },
    "und-deva": {
        "hi": ("", "है हैं नहीं में और का की के से यह बहुत था भी लेकिन"),
        "mr": ("ळ", "आहे आहेत नाही आणि खूप मला पण काय"),
        "ne": ("", "छ छैन छन् पनि धेरै मलाई भयो थियो"),
    },
    "und-brah": {
        language: _block(0x980 + 0x80 * place)
        for place, language in enumerate(["bn", "pa", "gu", "or", "ta", "te", "kn", "ml", "si"])
    },
}
"""For each language of a shared script, letters and words that most of the others lack. A tie goes to the first."""

_SCRIPT_OF = {language: script for script, languages in WITHIN_SCRIPT.items() for language in languages}
LANGUAGES = (*FUNCTION_WORDS, *SCRIPTS, *_SCRIPT_OF)
"""A word's mark has a bit for each, so there can be 63."""
_N_LANGUAGES, _FIRST_SCRIPT, _FIRST_WITHIN = len(LANGUAGES), len(FUNCTION_WORDS), len(LANGUAGES) - len(_SCRIPT_OF)
_KANA, _HAN = LANGUAGES.index("ja"), LANGUAGES.index("und-hani")
_PARENTS = np.array([LANGUAGES.index(_SCRIPT_OF.get(language, language)) for language in LANGUAGES])
_SHARED_SCRIPTS = sum(1 << LANGUAGES.index(script) for script in WITHIN_SCRIPT)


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
