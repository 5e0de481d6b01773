"""The compiled tokeniser: one pass over Arrow's buffers, linear in the length of the text.

A token is a link, a handle, an emoticon, a word, or a symbol. Letters and ASCII symbols that repeat are cut to two,
other symbols to one.
A retweet's leading `RT @handle:` is dropped, so that it equals its original.

The tables of characters come from Unicode 3.2, which Python keeps frozen, so that upgrading Python changes no
feature. Later characters, emoji among them, are symbols.
"""

import functools
from typing import Any, NamedTuple
from unicodedata import ucd_3_2_0 as unicode

import numpy as np
import pyarrow as pa

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.strings import Texts, as_arrow, buffers_of

SPACE, LETTER, DIGIT, SYMBOL, IGNORED = range(5)
TABLE_SIZE = 0x20000

_SAME_AS = {"’": "'", "‘": "'", "ʼ": "'", "´": "'", "“": '"', "”": '"', "–": "-", "—": "-"}
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
# Chinese and Japanese have no spaces: each character is a token, and word pairs do the rest.
_UNSPACED = range(0x3040, 0xA000)
# Where A stands among the letters in brackets (two cases), in squares, in black circles and in black squares.
_STYLED_ALPHABETS = (0x249C, 0x1F110, 0x1F130, 0x1F150, 0x1F170)
_SMALL_CAPITALS, _SUPERSCRIPTS = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ", "ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖqʳˢᵗᵘᵛʷˣʸᶻ"
_LINES = np.arange(0x332, 0x339)

WORD, MARK, PLACEHOLDER = range(3)
LONGEST_WORD = 32
LINK, HANDLE = "<link>", "<user>"
_H, _W, _AT, _APOSTROPHE, _UNDERSCORE, _COLON, _LESS, _EQUALS = map(ord, "hw@'_:<=")
_PADDING = 9  # Spaces after each post, so that looking ahead needs no bounds checks.


def fold(character: str) -> str:
    """The character in lower case, with full-width, bold and other compatibility forms made plain."""
    if character in _SAME_AS:
        return _SAME_AS[character]
    if unicode.category(character) == "Cn":
        return character
    plain = unicode.normalize("NFKC", character)
    return (plain if len(plain) == 1 else character).lower()[0]


def class_of(character: str) -> int:
    """Whether a folded character is a SPACE, a LETTER, a DIGIT, a SYMBOL, or IGNORED as invisible."""
    code, category = ord(character), unicode.category(character)
    if code >= TABLE_SIZE or code in _UNSPACED:
        return SYMBOL
    if category == "Cf" or code in _SKIN_TONES or code in _VARIATION_SELECTORS:
        return IGNORED
    if category[0] == "Z" or category == "Cc":
        return SPACE
    if category[0] in "LM":
        return LETTER
    return DIGIT if category == "Nd" else SYMBOL


@functools.cache
def character_table() -> np.ndarray:
    """An array (TABLE_SIZE,) that gives each code point its folded code point times 8, plus its class."""
    table = np.arange(TABLE_SIZE, dtype=np.int32) * 8 + SYMBOL
    table[0xAC00:0xD7A4] += LETTER - SYMBOL  # Hangul
    # The rest needs no look-up: ideographs, private use and unassigned planes are symbols that fold to themselves.
    for block in (range(0x3400), range(0xA000, 0xAC00), range(0xF900, 0x10500), range(0x1D000, 0x1D800), _SKIN_TONES):
        table[block.start : block.stop] = [ord(folded) * 8 + class_of(folded) for folded in map(fold, map(chr, block))]
    return table


@functools.cache
def unstyled_table() -> np.ndarray:
    """`character_table`, with decorative alphabets also made plain, and lines through or under letters ignored."""
    table, plain = character_table().copy(), character_table()[ord("a") : ord("z") + 1]
    for first in _STYLED_ALPHABETS:
        table[first : first + 26] = plain
    for alphabet in (_SMALL_CAPITALS, _SUPERSCRIPTS):
        table[[ord(letter) for letter in alphabet]] = plain
    table[_LINES] = _LINES * 8 + IGNORED
    return table


def _codes(text: str) -> np.ndarray:
    return np.array([ord(character) for character in text], dtype=np.int32)


_LINK, _HANDLE = _codes(LINK), _codes(HANDLE)
_HTTP, _HTTPS, _WWW, _RETWEET = _codes("http://"), _codes("https://"), _codes("www."), _codes("rt @")
_EYES, _NOSES, _MOUTHS = _codes(":;="), _codes("-'^"), _codes(")(][dpo/\\|*")
_HEART, _BROKEN_HEART = _codes("<3"), _codes("</3")


class Tokens(NamedTuple):
    """The tokens of a batch of posts, as indices into the batch's distinct words.

    `words` (tokens,) holds the indices, and `post_starts` (posts + 1,) says where each post's begin. `hashes` and
    `kinds` are (words,), and `spelling_starts` (words + 1,) cuts the code points of `spellings` into words.
    """

    post_starts: np.ndarray
    words: np.ndarray
    hashes: np.ndarray
    kinds: np.ndarray
    spelling_starts: np.ndarray
    spellings: np.ndarray
    texts: pa.Array

    @property
    def n_posts(self) -> int:
        """The number of posts, including those without a token."""
        return len(self.post_starts) - 1

    def spell(self, word: int) -> str:
        """The normalised spelling of one of the distinct words."""
        return "".join(map(chr, self.spellings[self.spelling_starts[word] : self.spelling_starts[word + 1]]))

    def of_post(self, post: int) -> list[str]:
        """The normalised spellings of one post's tokens, in order."""
        return [self.spell(word) for word in self.words[self.post_starts[post] : self.post_starts[post + 1]]]


def tokenize(texts: Texts, table: np.ndarray | None = None, keep_handles: bool = False) -> Tokens:
    """Split a batch of texts into normalised tokens. A missing text is a post without any.

    `table` stands in for `character_table()`. With `keep_handles`, a handle is spelt out instead of becoming HANDLE.
    """
    data, starts = buffers_of(array := as_arrow(texts))
    return Tokens._make((*_tokenize(data, starts, character_table() if table is None else table, keep_handles), array))


@compiled
def _decode(data: np.ndarray, start: int, end: int, table: np.ndarray, line: np.ndarray) -> int:
    """Write a post's folded characters to `line`, each as code * 8 + class, and return how many."""
    length = highest = 0
    for byte in data[start:end]:
        highest |= byte
    if highest < 0x80:
        for byte in data[start:end]:
            line[np.uint64(length)] = table[byte]
            length += 1
        start = end
    while start < end:
        code: Any = np.int64(data[start])
        start += 1
        if code >= 0xC0:
            extra = 1 if code < 0xE0 else 2 if code < 0xF0 else 3
            code &= 0x3F >> extra
            for _ in range(min(extra, end - start)):
                code = (code << 6) | (data[start] & 0x3F)
                start += 1
        entry = table[code] if code < TABLE_SIZE else min(code, 0x10FFFF) * 8 + SYMBOL
        line[length] = entry
        length += (entry & 7) != IGNORED
    for place in range(length, length + _PADDING):
        line[place] = 32 * 8 + SPACE
    return length


@compiled
def _in_word(entry: int) -> bool:
    return (entry & 7) == LETTER or (entry & 7) == DIGIT


@compiled
def _starts_with(line: np.ndarray, at: int, prefix: np.ndarray) -> bool:
    matched = 0
    while matched < len(prefix) and line[at + matched] >> 3 == prefix[matched]:
        matched += 1
    return matched == len(prefix)


@compiled
def _one_of(entry: int, choices: np.ndarray) -> bool:
    found = False
    for choice in choices:
        found |= entry >> 3 == choice
    return found


@compiled
def _handle_end(line: np.ndarray, at: int) -> int:
    while _in_word(line[at]) or line[at] >> 3 == _UNDERSCORE:
        at += 1
    return at


@compiled
def _emoticon_end(line: np.ndarray, at: int) -> int:
    """Where the emoticon that starts here ends, or `at` if there is none."""
    end = at
    if line[at] >> 3 == _LESS:
        end += 2 if _starts_with(line, at, _HEART) else 3 if _starts_with(line, at, _BROKEN_HEART) else 0
    elif _one_of(line[at], _EYES):
        mouth = at + 1 + _one_of(line[at + 1], _NOSES)
        if _one_of(line[mouth], _MOUTHS):
            end = mouth + 1
    return at if _in_word(line[end]) else end


@compiled
def _grown(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    for place in range(len(array)):
        larger[place] = array[place]
    return larger


@compiled
def _word_table(hashes: np.ndarray, n_words: int) -> np.ndarray:
    """An open-addressing table from hash to word, with room for as many words as `hashes` can hold."""
    slots = np.full(2 * len(hashes), -1, np.int32)
    for word in range(n_words):
        slot = np.int64(hashes[word]) & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = word
    return slots


@compiled
def _scan(
    line: np.ndarray,
    length: int,
    slots: np.ndarray,
    hashes: np.ndarray,
    kinds: np.ndarray,
    spelling_starts: np.ndarray,
    spellings: np.ndarray,
    words: np.ndarray,
    n_tokens: int,
    n_words: int,
    keep_handles: bool,
) -> tuple[int, int]:
    """Append one post's tokens to `words`, and its new words to the vocabulary. Returns both new counts."""
    at = 0
    if _starts_with(line, 0, _RETWEET) and _handle_end(line, 4) > 4:
        at = _handle_end(line, 4)
        at += line[at] >> 3 == _COLON
    while at < length:
        entry = line[at]
        code = entry >> 3
        if (entry & 7) == SPACE:
            at += 1
            continue
        # The spelling is written after the last known one, and stays only if the word is new.
        first = last = spelling_starts[n_words]
        kind, state = MARK, HASH_START
        if (code == _H and (_starts_with(line, at, _HTTP) or _starts_with(line, at, _HTTPS))) or (
            code == _W and _starts_with(line, at, _WWW)
        ):
            kind = PLACEHOLDER
            while (line[at] & 7) != SPACE:
                at += 1
            for code in _LINK:
                spellings[last] = code
                last += 1
        elif _in_word(entry):
            kind = WORD
            previous = before_previous = -1
            while _in_word(entry) or (entry >> 3 == _APOSTROPHE and _in_word(line[at + 1])):
                stretched = entry == previous and entry == before_previous and (entry & 7) == LETTER
                if not stretched and last - first < LONGEST_WORD:
                    spellings[last], state = entry >> 3, extend_hash(state, entry >> 3)
                    last += 1
                before_previous, previous = previous, entry
                at += 1
                entry = line[at]
        elif code == _AT and _handle_end(line, at + 1) > at + 1:
            kind = PLACEHOLDER
            end = _handle_end(line, at + 1)
            for place in range(min(end - at, LONGEST_WORD) if keep_handles else len(_HANDLE)):
                spellings[last] = line[at + place] >> 3 if keep_handles else _HANDLE[place]
                last += 1
            at = end
        else:
            end = _emoticon_end(line, at) if _COLON <= code <= _EQUALS else at
            if end > at:
                following = end
            else:
                following = at + 1
                while line[following] == entry:
                    following += 1
                end = min(following, at + 1 + (code < 128))
            for place in range(at, end):
                spellings[last] = line[place] >> 3
                last += 1
            at = following

        if kind != WORD:
            for place in range(first, last):
                state = extend_hash(state, spellings[place])
        state = mix(state)
        at += (line[at] & 7) == SPACE
        slot = np.int64(state) & (len(slots) - 1)
        while slots[slot] >= 0 and hashes[slots[slot]] != state:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], hashes[n_words], kinds[n_words] = n_words, state, kind
            n_words += 1
            spelling_starts[n_words] = last
        words[n_tokens] = slots[slot]
        n_tokens += 1
    return n_tokens, n_words


@compiled
def _tokenize(data: np.ndarray, starts: np.ndarray, table: np.ndarray, keep_handles: bool) -> tuple:
    n_posts, n_bytes = len(starts) - 1, starts[-1] - starts[0]
    longest = 0
    for post in range(n_posts):
        longest = max(longest, starts[post + 1] - starts[post])
    line = np.empty(longest + _PADDING, np.int32)
    post_starts = np.zeros(n_posts + 1, np.int64)
    # A token takes at least a byte. Pages that are never written cost nothing.
    words = np.empty(n_bytes, np.int32)
    spellings = np.empty(n_bytes + 2 * LONGEST_WORD, np.int32)
    kinds = np.empty(n_bytes, np.int8)
    spelling_starts = np.empty(n_bytes + 1, np.int64)
    spelling_starts[0] = 0
    n_tokens = n_words = len(data[:0])  # A literal 0 would compile the helpers twice.
    hashes = np.empty(1024 if n_posts < 5000 else 1 << 16, np.uint64)
    slots = _word_table(hashes, n_words)
    for post in range(n_posts):
        length = _decode(data, starts[post], starts[post + 1], table, line)
        while n_words + length > len(hashes):
            hashes = _grown(hashes, 4 * len(hashes))
            slots = _word_table(hashes, n_words)
        n_tokens, n_words = _scan(
            line, length, slots, hashes, kinds, spelling_starts, spellings, words, n_tokens, n_words, keep_handles
        )
        post_starts[post + 1] = n_tokens
    spellings = spellings[: spelling_starts[n_words]]
    return post_starts, words[:n_tokens], hashes[:n_words], kinds[:n_words], spelling_starts[: n_words + 1], spellings


@compiled
def post_keys(post_starts: np.ndarray, words: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A non-negative hash (posts,) of each post's tokens, from the first three fields of `Tokens`."""
    keys = np.empty(len(post_starts) - 1, np.int64)
    for post in range(len(keys)):
        state = HASH_START
        for token in range(post_starts[post], post_starts[post + 1]):
            state = extend_hash(state, hashes[words[token]])
        keys[post] = mix(state) >> np.uint64(1)
    return keys
