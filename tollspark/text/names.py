"""Finding given names in posts, and putting a placeholder where each stands.

Only letters and digits are compared, so "Best Buy" also finds "BestBuy", "#bestbuy", "best-buy" and "Best Buy's".
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.subjects import SEPARATOR
from tollspark.text.characters import unstyled_table
from tollspark.text.compiled import compiled
from tollspark.text.spans import replace_spans, single_tokens
from tollspark.text.strings import Texts, as_arrow
from tollspark.text.tokens import HANDLE, PLACEHOLDER, Tokens, tokenize

SUBJECT, NAME = "<subject>", "<name>"
_PLACEHOLDERS = (SUBJECT, NAME, HANDLE)
_AT, _LESS, _APOSTROPHE, _S = map(ord, "@<'s")
_IS_ALPHANUMERIC = np.array([chr(code).isalnum() for code in range(0x80)])


def with_placeholders(tokens: Tokens, subjects: Texts | None, names: Texts | None) -> Tokens:
    """Replace each post's subject with SUBJECT and its other names with NAME, and spelt-out handles with HANDLE.

    Both are (posts,), with SEPARATOR between a post's aliases. The longest match wins, and then the subject.
    """
    # Going round `pa.array`, `fill_null` and `to_numpy` spares `explain` the import of pandas.
    lists = [_blank(tokens.n_posts) if given is None else as_arrow(given) for given in (subjects, names)]
    encoded = pa.concat_arrays(lists).dictionary_encode()
    split = pc.split_pattern(encoded.dictionary, SEPARATOR)
    aliases = tokenize(split.flatten(), unstyled_table(), keep_handles=True)
    spans = _find(
        *tokens[:2],
        tokens.spelling_starts,
        tokens.spellings,
        np.from_dlpack(encoded.indices).astype(np.int64).reshape(2, -1),
        np.from_dlpack(split.offsets).astype(np.int64),
        *_letters(*aliases[:2], aliases.spelling_starts, aliases.spellings),
    )
    return replace_spans(tokens, spans[0], spans[1], placeholders(), spans[2])


def _blank(count: int) -> pa.Array:
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(np.zeros(count + 1, np.int64)), pa.py_buffer(b""))


@functools.cache
def placeholders() -> Tokens:
    """Three posts of one token each: SUBJECT, NAME and HANDLE."""
    return single_tokens(_PLACEHOLDERS, PLACEHOLDER)


@compiled
def _counts(code: int) -> bool:
    return code >= 0x80 or _IS_ALPHANUMERIC[code]


@compiled
def _letters(post_starts: np.ndarray, words: np.ndarray, spelling_starts: np.ndarray, spellings: np.ndarray) -> tuple:
    """Where each alias starts, and the characters of all of them that count."""
    room = 0
    for word in words:
        room += spelling_starts[word + 1] - spelling_starts[word]
    starts, letters, size = np.zeros(len(post_starts), np.int64), np.empty(room, np.int32), 0
    for alias in range(len(post_starts) - 1):
        for word in words[post_starts[alias] : post_starts[alias + 1]]:
            for place in range(spelling_starts[word], spelling_starts[word + 1]):
                letters[size] = spellings[place]
                size += _counts(spellings[place])
        starts[alias + 1] = size
    return starts, letters[:size]


@compiled
def _match_end(
    words: np.ndarray, start: int, last: int, spelling_starts: np.ndarray, spellings: np.ndarray, alias: np.ndarray
) -> int:
    """The token after those that spell `alias` from `start` on, or `start` if they do not."""
    matched = 0
    for token in range(start, last):
        first, end = spelling_starts[words[token]], spelling_starts[words[token] + 1]
        if spellings[first] == _LESS:
            return start
        for place in range(first, end):
            if (
                matched == len(alias)
                and place == end - 2
                and spellings[place] == _APOSTROPHE
                and spellings[end - 1] == _S
            ):
                break
            if _counts(spellings[place]):
                if matched == len(alias) or spellings[place] != alias[matched]:
                    return start
                matched += 1
        if matched == len(alias):
            return token + 1
    return start


@compiled
def _find(
    post_starts: np.ndarray,
    words: np.ndarray,
    spelling_starts: np.ndarray,
    spellings: np.ndarray,
    lists: np.ndarray,
    list_starts: np.ndarray,
    alias_starts: np.ndarray,
    letters: np.ndarray,
) -> tuple:
    """The starts, ends and placeholders of the spans to replace. `lists` (2, posts) picks each post's aliases."""
    initials, is_handle = np.empty(len(spelling_starts) - 1, np.int32), np.empty(len(spelling_starts) - 1, np.bool_)
    for word in range(len(initials)):
        first = spelling_starts[word]
        is_handle[word] = (
            spellings[first] == _AT and spelling_starts[word + 1] > first + 1 and spellings[first + 1] != _AT
        )
        initials[word] = spellings[first + is_handle[word]]
    found, size = np.empty((3, len(words)), np.int64), 0
    for post in range(len(post_starts) - 1):
        last, free, wanted = post_starts[post + 1], 0, 0
        for kind in range(2):
            for alias in range(list_starts[lists[kind, post]], list_starts[lists[kind, post] + 1]):
                if alias_starts[alias + 1] > alias_starts[alias]:
                    wanted |= 1 << (letters[alias_starts[alias]] & 31)
        for start in range(post_starts[post], last):
            word = words[np.uint64(start)]
            if not (wanted >> (initials[word] & 31) & 1 | is_handle[word]) or start < free:
                continue
            free, choice = start, 2
            for kind in range(2):
                for alias in range(list_starts[lists[kind, post]], list_starts[lists[kind, post] + 1]):
                    first, after = alias_starts[alias], alias_starts[alias + 1]
                    if after > first and letters[first] == initials[word]:
                        end = _match_end(words, start, last, spelling_starts, spellings, letters[first:after])
                        if end > free:
                            free, choice = end, kind
            if free > start or is_handle[word]:
                found[0, size], found[1, size], found[2, size] = start, max(free, start + 1), choice
                size += 1
    return found[0, :size], found[1, :size], found[2, :size]
