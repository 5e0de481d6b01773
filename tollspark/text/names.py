"""Names in posts: putting a placeholder where each stands, and placing the other tokens with respect to the subject.

Only letters and digits are compared, so "Best Buy" also finds "BestBuy", "#bestbuy", "best-buy" and "Best Buy's".

A token's weight follows from its clause and needs no training, so it works with any sources. Its zone gives a
classifier columns from which to learn more, where the sources have subjects.

A clause without the subject counts for little if it holds another name. So does one that has no pronoun to refer
back with, if it starts with an unknown word or borders on a turn such as "while". Any other counts in full.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.subjects import SEPARATOR
from tollspark.text.compiled import compiled
from tollspark.text.lexicon import BOUNDARY, COMPARISON, POLAR, PRONOUN, TURN, WEAK_BOUNDARY, lexicon
from tollspark.text.spelling import replace_spans, single_tokens, unknown_words
from tollspark.text.strings import Texts, as_arrow
from tollspark.text.tokens import HANDLE, PLACEHOLDER, Tokens, tokenize, unstyled_table

SUBJECT, NAME = "<subject>", "<name>"
_PLACEHOLDERS = (SUBJECT, NAME, HANDLE)
_AT, _LESS, _APOSTROPHE, _S = map(ord, "@<'s")
_IS_ALPHANUMERIC = np.array([chr(code).isalnum() for code in range(0x80)])

# Zone 0 is all that lies outside the subject's clauses.
BEFORE, AFTER, NEAR_BEFORE, NEAR_AFTER, N_ZONES = range(1, 6)
NEAR = 4
OTHER_TOPIC_WEIGHT = 0.1
# A comma, a colon or "and" ends a clause only after this many words or a valence, so a list of names stays in one.
SHORTEST_CLAUSE = 3
# An unknown word so early in a clause is taken for a name.
LEADING_WORDS = 2
_SUBJECT, _NAME, _UNKNOWN, _PRONOUN = 1, 2, 4, 8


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


def focus_on_subjects(tokens: Tokens, roles: np.ndarray, senses: np.ndarray, emphasis: np.ndarray) -> None:
    """Move `senses` (tokens,) into their zones and scale `emphasis` (tokens,), in the posts that name their subject."""
    subject, name, _ = placeholders().hashes
    marks = _SUBJECT * (tokens.hashes == subject) + _NAME * (tokens.hashes == name) + _PRONOUN * (roles & PRONOUN != 0)
    marks += _UNKNOWN * (
        unknown_words(tokens) & (roles == 0) & (tokens.spellings[tokens.spelling_starts[:-1]] > ord("9"))
    )
    _focus(tokens.post_starts, tokens.words, roles, marks, senses, emphasis)


@compiled
def _clause(words: np.ndarray, roles: np.ndarray, marks: np.ndarray, start: int, last: int) -> tuple[int, int]:
    """Where the clause that starts here ends, and the marks that it holds. An unknown word counts only if it leads."""
    size = held = 0
    polar = False
    for token in range(start, last):
        role = roles[words[token]]
        if token > start and (role & BOUNDARY or (role & WEAK_BOUNDARY and (size >= SHORTEST_CLAUSE or polar))):
            return token, held
        polar |= role & POLAR != 0
        size = 0 if role & (BOUNDARY | WEAK_BOUNDARY) else size + 1
        held |= marks[words[token]] & (-1 if size <= LEADING_WORDS else ~_UNKNOWN)
    return last, held


def clauses_around(
    tokens: Tokens, posts: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first and the end token (2, n) of the clauses round some spans (n,): cut at weak boundaries too, and not.

    An empty span gets its whole post.
    """
    known = lexicon(2)
    roles = known.roles[known.table.places(tokens)] | BOUNDARY * (tokens.hashes == tokenize(["\u3002"]).hashes[0])
    marks = np.zeros(len(roles), np.int64)
    found = [
        _around(*tokens[:2], own.astype(np.int32), marks, posts, starts, ends)
        for own in (roles, roles & ~WEAK_BOUNDARY)
    ]
    return np.array([one[0] for one in found]), np.array([one[1] for one in found])


@compiled
def _around(
    post_starts: np.ndarray,
    words: np.ndarray,
    roles: np.ndarray,
    marks: np.ndarray,
    posts: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    found, first, end = np.empty((2, len(posts)), np.int64), 0, 0
    for span in range(len(posts)):
        opening, last = post_starts[posts[span]], post_starts[posts[span] + 1]
        # Spans come in order, so the search goes on from the last one's clause, and long posts take linear time.
        if not opening <= first <= starts[span] or end <= first:
            first = end = opening
        while end <= starts[span] < ends[span]:
            first, end = end, _clause(words, roles, marks, end, last)[0]
        start, stop = first, end
        while stop < ends[span]:
            stop = _clause(words, roles, marks, stop, last)[0]
        while start < starts[span] and roles[words[start]] & (BOUNDARY | WEAK_BOUNDARY):
            start += 1
        # What is left after a closing mark is no further clause.
        if ends[span] == starts[span] or (first == opening and stop + 1 >= last):
            start, stop = opening, last
        found[0, span], found[1, span] = start, stop
    return found


@compiled
def _focus(
    post_starts: np.ndarray,
    words: np.ndarray,
    roles: np.ndarray,
    marks: np.ndarray,
    senses: np.ndarray,
    emphasis: np.ndarray,
) -> None:
    for post in range(len(post_starts) - 1):
        start, last, named = post_starts[post], post_starts[post + 1], 0
        for token in range(start, last):
            named |= marks[words[token]] & _SUBJECT
        while named and start < last:
            end, held = _clause(words, roles, marks, start, last)
            turned = (roles[words[start]] | (roles[words[end]] if end < last else 0)) & TURN
            if held & _SUBJECT:
                _assign_zones(words, roles, marks, start, end, senses)
            elif held & _NAME or ((held & _UNKNOWN or turned) and not held & _PRONOUN):
                for token in range(start, end):
                    emphasis[token] *= OTHER_TOPIC_WEIGHT
            start = end


@compiled
def _assign_zones(
    words: np.ndarray, roles: np.ndarray, marks: np.ndarray, start: int, end: int, senses: np.ndarray
) -> None:
    """A clause's words lie before its first mention of the subject, or after the latest one."""
    mention = start
    while marks[words[mention]] != _SUBJECT:
        mention += 1
    for token in range(max(start, mention - 2), mention):
        if roles[words[token]] & COMPARISON:
            # What "A is better than B" says of A, it denies of B.
            for compared in range(start, token + 1):
                senses[compared] ^= roles[words[compared]] & POLAR != 0
            break
    for token in range(start, end):
        if marks[words[token]] == _SUBJECT:
            mention = token
        zone = (NEAR_BEFORE if abs(token - mention) <= NEAR else BEFORE) + (token >= mention)
        senses[token] += 2 * len(roles) * zone
