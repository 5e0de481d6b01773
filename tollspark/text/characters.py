"""How each character is folded and classed.

The tables come from Unicode 3.2, which Python keeps frozen, so that upgrading Python changes no feature.
Later characters, emoji among them, are symbols.
"""

import functools
from unicodedata import ucd_3_2_0 as unicode

import numpy as np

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
