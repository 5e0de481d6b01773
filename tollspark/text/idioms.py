"""Idioms of the lexicon become one token each, so that "can't wait" is neither a negator nor a wait."""

import functools
from typing import NamedTuple

import numpy as np

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.lexicon import WordTable, find, lexicon
from tollspark.text.spans import replace_spans, single_tokens
from tollspark.text.tokens import WORD, Tokens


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
