"""Normalising tokens: idioms become one token each, and styled letters, stretched words and hashtags plain words."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.lexicon import WordTable, data_lines, entries, find, lexicon, sequence_hashes
from tollspark.text.strings import as_arrow, take
from tollspark.text.tokens import LONGEST_WORD, TABLE_SIZE, WORD, Tokens, character_table, tokenize, unstyled_table

# A hashtag's cheapest split wins. At these costs a known word needs four letters to leave an unknown rest.
WORD_COST, SHORT_WORD_COST, UNKNOWN_COST, LETTER_COST, SHORTEST_UNKNOWN = 10, 12, 15, 3, 4
MOST_DOUBLES = 4
COMMON, IN_LEXICON, HAS_VALENCE = 1, 2, 3
_HASH, _SPACE, _A = map(ord, "# a")
_ROOT, _CODE = 1, 27


def single_tokens(spellings: Sequence[str], kind: int) -> Tokens:
    """A post of one token for each of these distinct spellings, which the tokeniser would have split."""
    numbers, starts = np.arange(len(spellings) + 1), np.cumsum([0, *map(len, spellings)])
    codes = np.frombuffer("".join(spellings).encode("utf-32-le"), np.int32)
    hashes, kinds = sequence_hashes(starts, codes.astype(np.uint64)), np.full(len(spellings), kind, np.int8)
    return Tokens(numbers, numbers[:-1].astype(np.int32), hashes, kinds, starts, codes, as_arrow(spellings))


def replace_spans(tokens: Tokens, starts: np.ndarray, ends: np.ndarray, others: Tokens, choices: np.ndarray) -> Tokens:
    """Put post `choices[i]` of `others` in place of the tokens from `starts[i]` up to `ends[i]`.

    The three arrays are (spans,). Spans are in order, not empty, and each within one post. Words keep their
    numbers, and new ones follow them.
    """
    if not len(starts):
        return tokens
    order = np.argsort(others.hashes)
    places = WordTable(others.hashes[order], order).places(tokens)
    shared, numbers = np.flatnonzero(places >= 0), np.full(len(order), -1, np.int32)
    numbers[order[places[shared]]] = shared
    new, lengths = numbers < 0, np.diff(others.spelling_starts)
    numbers[new] = len(tokens.hashes) + np.arange(new.sum())
    firsts, lasts = others.post_starts[choices], others.post_starts[choices + 1]
    post_starts, words = _splice(tokens.post_starts, tokens.words, starts, ends, firsts, lasts, numbers[others.words])
    return Tokens(
        post_starts,
        words,
        np.append(tokens.hashes, others.hashes[new]),
        np.append(tokens.kinds, others.kinds[new]),
        np.append(tokens.spelling_starts, len(tokens.spellings) + np.cumsum(lengths[new])),
        np.append(tokens.spellings, others.spellings[np.repeat(new, lengths)]),
        tokens.texts,
    )


@compiled
def _splice(
    post_starts: np.ndarray,
    words: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
    inserted: np.ndarray,
) -> tuple:
    new_starts, growth, span = np.empty(len(post_starts), np.int64), 0, 0
    for post in range(len(post_starts)):
        while span < len(starts) and starts[span] < post_starts[post]:
            growth += lasts[span] - firsts[span] - ends[span] + starts[span]
            span += 1
        new_starts[post] = post_starts[post] + growth
    new_words, size, done = np.empty(new_starts[-1], np.int32), np.uint64(0), 0
    for span in range(len(starts) + 1):
        for token in range(np.uint64(done), np.uint64(starts[span] if span < len(starts) else len(words))):
            new_words[size] = words[token]
            size += np.uint64(1)
        if span < len(starts):
            for token in range(firsts[span], lasts[span]):
                new_words[size] = inserted[token]
                size += np.uint64(1)
            done = ends[span]
    return new_starts, new_words


class _Idioms(NamedTuple):
    table: WordTable
    tokens: Tokens
    """One post of one token per idiom, in the order of `table`."""
    followers: WordTable
    """Per word, a small Bloom filter of the words that follow it at the start of an idiom."""
    positions: WordTable
    """Per word, a bit for each position that it has in some idiom."""


@functools.cache
def _idioms(version: int) -> _Idioms:
    known = lexicon(version)
    spelt, lengths = known.spelt, np.diff(known.spelt.post_starts)
    chosen = np.flatnonzero(lengths > 1)
    spellings = [" ".join(spelt.of_post(entry)) for entry in chosen.tolist()]
    tokens = single_tokens(spellings, WORD)._replace(hashes=known.table.hashes[chosen])

    followers, positions = np.zeros(len(spelt.hashes), np.uint64), np.zeros(len(spelt.hashes), np.int32)
    firsts = spelt.post_starts[chosen]
    np.bitwise_or.at(
        followers, spelt.words[firsts], np.uint64(1) << (spelt.hashes[spelt.words[firsts + 1]] & np.uint64(63))
    )
    for position in range(1, lengths.max()):
        positions[spelt.words[spelt.post_starts[:-1][lengths > position] + position]] |= 1 << position
    order = np.flatnonzero((followers != 0) | (positions != 0))
    order = order[np.argsort(spelt.hashes[order])]
    tables = (WordTable(spelt.hashes[order], values[order]) for values in (followers, positions))
    return _Idioms(WordTable(tokens.hashes, chosen), tokens, *tables)


def with_idioms(tokens: Tokens, version: int) -> Tokens:
    """Join each idiom's tokens into one, reading from the left and taking the longest idiom that starts there."""
    idioms = _idioms(version)
    places = idioms.followers.places(tokens)
    followers, positions = idioms.followers.values[places], idioms.positions.values[places]
    seconds = ((positions >> 1) & 1).astype(np.uint64) << (tokens.hashes & np.uint64(63))
    starts, ends, choices = _match(*tokens[:3], followers, seconds, positions, *idioms.table.index)
    return replace_spans(tokens, starts, ends, idioms.tokens, choices)


@compiled
def _match(
    post_starts: np.ndarray,
    words: np.ndarray,
    hashes: np.ndarray,
    followers: np.ndarray,
    seconds: np.ndarray,
    positions: np.ndarray,
    known: np.ndarray,
    buckets: np.ndarray,
    shift: np.uint64,
) -> tuple:
    # Listing the few candidates first keeps branches out of the loop over all tokens.
    candidates, n_candidates = np.empty(len(words), np.int32), np.uint64(0)
    for token in range(np.uint64(1), np.uint64(len(words))):
        candidates[n_candidates] = token - np.uint64(1)
        n_candidates += np.uint64(
            followers[np.uint32(words[token - np.uint64(1)])] & seconds[np.uint32(words[token])] != 0
        )
    found, size, post, free = np.empty((3, np.int64(n_candidates)), np.int64), 0, 0, 0
    for start in candidates[:n_candidates]:
        if start < free:
            continue
        while post_starts[post + 1] <= start:
            post += 1
        state, end = extend_hash(HASH_START, hashes[words[start]]), start + 1
        while end < post_starts[post + 1] and positions[words[end]] >> (end - start) & 1:
            state = extend_hash(state, hashes[words[end]])
            end += 1
            idiom = find(known, buckets, shift, mix(state))
            if idiom >= 0:
                found[0, size], found[1, size], found[2, size], free = start, end, idiom, end
        size += free > start
    return found[0, :size], found[1, :size], found[2, :size]


def unstyled(tokens: Tokens, with_handles: np.ndarray | None = None) -> Tokens:
    """Make styled letters plain, by tokenising again the posts that hold some.

    So are the posts marked in `with_handles` (posts,), and these keep their handles spelt out.
    """
    styled = _holds_styled(*tokens[:2], tokens.spelling_starts, tokens.spellings, character_table(), unstyled_table())
    if with_handles is None:
        return _tokenized_again(tokens, styled, False)
    return _tokenized_again(_tokenized_again(tokens, styled & ~with_handles, False), with_handles, True)


def _tokenized_again(tokens: Tokens, chosen: np.ndarray, keep_handles: bool) -> Tokens:
    posts = np.flatnonzero(chosen & (np.diff(tokens.post_starts) > 0))
    if not len(posts):
        return tokens
    plain = tokenize(take(tokens.texts, posts), unstyled_table(), keep_handles)
    return replace_spans(tokens, tokens.post_starts[posts], tokens.post_starts[posts + 1], plain, np.arange(len(posts)))


def respelt(tokens: Tokens) -> Tokens:
    """Shorten stretched words of the lexicon ("looove"), and split into words each hashtag that holds an opinion."""
    is_hash = (np.diff(tokens.spelling_starts) == 1) & (tokens.spellings[tokens.spelling_starts[:-1]] == _HASH)
    places, choices, offsets, letters = _respell(
        tokens.post_starts, tokens.words, tokens.kinds, tokens.spelling_starts, tokens.spellings, is_hash, _trie()
    )
    texts = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(letters))
    return replace_spans(tokens, places, places + 1, tokenize(texts), choices)


def unknown_words(tokens: Tokens) -> np.ndarray:
    """A mask (words,) of the words that are not among the `dictionary_words`."""
    return (tokens.kinds == WORD) & (_dictionary().places(tokens) < 0)


@functools.cache
def dictionary_words() -> dict[str, int]:
    """The words that hashtags are split into: each is COMMON, has a role IN_LEXICON, or HAS_VALENCE."""
    words = dict.fromkeys(" ".join(data_lines("words.txt")).split(), COMMON)
    for word, entry in entries(2).items():
        if word.isascii() and word.isalpha() and (len(word) > 3 or word in words):
            words[word] = HAS_VALENCE if entry.valence else IN_LEXICON if any(entry) else COMMON
    return words


@functools.cache
def _dictionary() -> WordTable:
    return WordTable.of(dictionary_words(), np.int8)


@functools.cache
def _trie() -> np.ndarray:
    """Per prefix, the prefix that each letter leads to, and last its code as a word. Row 0 is a dead end."""
    words = dictionary_words()
    rows = {
        prefix: row
        for row, prefix in enumerate(sorted({word[:n] for word in words for n in range(len(word) + 1)}), _ROOT)
    }
    trie = np.zeros((len(rows) + _ROOT, _CODE + 1), np.uint16)
    longer = list(rows)[1:]
    trie[[rows[prefix[:-1]] for prefix in longer], [ord(prefix[-1]) - _A for prefix in longer]] = list(rows.values())[
        1:
    ]
    trie[[rows[word] for word in words], _CODE] = list(words.values())
    return trie


@compiled
def _holds_styled(
    post_starts: np.ndarray,
    words: np.ndarray,
    spelling_starts: np.ndarray,
    spellings: np.ndarray,
    usual: np.ndarray,
    plain: np.ndarray,
) -> np.ndarray:
    styled, word = np.zeros(len(spelling_starts) - 1, np.bool_), -1
    for place in range(len(spellings)):
        if 0x80 <= spellings[place] < TABLE_SIZE and usual[spellings[place]] != plain[spellings[place]]:
            while spelling_starts[word + 1] <= place:
                word += 1
            styled[word] = True
    found, post = np.zeros(len(post_starts) - 1, np.bool_), 0
    for token in range(len(words) if word >= 0 else 0):
        if styled[np.uint32(words[token])]:
            while post_starts[post + 1] <= token:
                post += 1
            found[post] = True
    return found


@compiled
def _letter(code: int) -> np.uint64:
    """A character's column in the trie. All but a to z share one that leads nowhere."""
    return min(np.uint64(code - _A), np.uint64(_CODE - 1))


@compiled
def _respell(
    post_starts: np.ndarray,
    words: np.ndarray,
    kinds: np.ndarray,
    spelling_starts: np.ndarray,
    spellings: np.ndarray,
    is_hash: np.ndarray,
    trie: np.ndarray,
) -> tuple:
    """The tokens that change, which new text each takes, and those texts as Arrow's offsets and bytes."""
    # Per word: its new text, and whether it takes that only in a hashtag (1) or everywhere (2).
    texts, changes, tagged = (
        np.empty(len(kinds), np.int32),
        np.zeros(len(kinds), np.int8),
        np.zeros(len(kinds), np.bool_),
    )
    for token in range(len(words) - 1):
        if is_hash[np.uint32(words[token])]:
            tagged[words[token + 1]] = True
    offsets, letters = np.empty(len(kinds) + 1, np.int64), np.empty(2 * len(spellings), np.uint8)
    scratch = np.empty((3, LONGEST_WORD + 1), np.int64)
    n_texts = offsets[0] = 0
    for word in range(len(kinds)):
        first, last, highest, doubles, previous = spelling_starts[word], spelling_starts[word + 1], 0, 0, -1
        for place in range(np.uint64(first), np.uint64(last)):
            highest, doubles = highest | spellings[place], doubles + (spellings[place] == previous)
            previous = spellings[place]
        if not (doubles or tagged[word]) or highest >= 0x80 or kinds[word] != WORD:
            continue
        spelling, at = spellings[first:last], offsets[n_texts]
        if _code_of(spelling, 0, trie):
            continue
        end, change = _shorten(spelling, doubles, trie, letters, at), 2
        if end == at and tagged[word]:
            end, change = _split(spelling, trie, scratch, letters, at), 1
        if end > at:
            texts[word], changes[word], offsets[n_texts + 1] = n_texts, change, end
            n_texts += 1
    places, size, post = np.empty(len(words), np.int64), 0, 0
    for token in range(len(words)):
        if changes[np.uint32(words[token])]:
            while post_starts[post + 1] <= token:
                post += 1
            places[size] = token
            size += changes[words[token]] == 2 or (token > post_starts[post] and is_hash[words[token - 1]])
    choices = np.empty(size, np.int64)
    for span in range(size):
        choices[span] = texts[words[places[span]]]
    return places[:size], choices, offsets[: n_texts + 1], letters[: offsets[n_texts]]


@compiled
def _code_of(spelling: np.ndarray, dropped: int, trie: np.ndarray) -> int:
    """A spelling's code in the dictionary, or 0. The bits of `dropped` say which double letters count as single."""
    row, previous = _ROOT, -1
    for code in spelling:
        if code != previous or not dropped & 1:
            row = trie[row, _letter(code)]
        dropped, previous = dropped >> (code == previous), code
    return trie[row, _CODE]


@compiled
def _shorten(spelling: np.ndarray, doubles: int, trie: np.ndarray, letters: np.ndarray, at: int) -> int:
    """Write at `at` the first word of the lexicon that making double letters single gives. Returns its end, or `at`."""
    for choice in range(1, 1 << doubles if doubles <= MOST_DOUBLES else 0):
        if _code_of(spelling, choice, trie) >= IN_LEXICON:
            end, previous, dropped = at, -1, choice
            for code in spelling:
                letters[end] = code
                end += code != previous or not dropped & 1
                dropped, previous = dropped >> (code == previous), code
            if end - at > 2:
                return end
    return at


@compiled
def _split(spelling: np.ndarray, trie: np.ndarray, scratch: np.ndarray, letters: np.ndarray, at: int) -> int:
    """Write at `at` the cheapest split, with spaces. Returns its end, or `at` if the word is best left whole."""
    # From each start: the cost of the rest, where its first piece ends, and that piece's code.
    costs, cuts, codes, length = scratch[0], scratch[1], scratch[2], len(spelling)
    costs[length], unknown_end = 0, length
    for start in range(length - 1, -1, -1):
        costs[start], cuts[start], codes[start], end = 1 << 20, length, 0, start + SHORTEST_UNKNOWN
        if end <= length:
            if costs[end] + LETTER_COST * end < costs[unknown_end] + LETTER_COST * unknown_end:
                unknown_end = end
            costs[start], cuts[start] = (
                UNKNOWN_COST + LETTER_COST * (unknown_end - start) + costs[unknown_end],
                unknown_end,
            )
        row = _ROOT
        for end in range(start + 1, length + 1):
            row = trie[row, _letter(spelling[end - 1])]
            if row == 0:
                break
            cost = costs[end] + (WORD_COST if end - start > 2 else SHORT_WORD_COST)
            if trie[row, _CODE] and cost <= costs[start]:
                costs[start], cuts[start], codes[start] = cost, end, trie[row, _CODE]
    start, end, telling = 0, at, codes[0] == IN_LEXICON
    while start < length:
        for place in range(start, cuts[start]):
            letters[end] = spelling[place]
            end += 1
        telling |= codes[start] == HAS_VALENCE
        letters[end], end, start = _SPACE, end + 1, cuts[start]
    # The words of a tag that only names a topic would drown those of the post.
    return end if telling and costs[0] < UNKNOWN_COST + LETTER_COST * length else at
