"""The feature space: fixed, hashed, and additive per token.

Each token adds its word, the pair it ends, its word's character 3- to 5-grams and its lexicon valence, all
divided by the square root of the post's token count. No corpus changes the space, so any two models can be summed.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.lexicon import CLAUSE_END, NEGATOR, role_table, valence_table
from tollspark.text.tokens import WORD, Texts, Tokens, post_keys, tokenize

FEATURE_VERSION = 1

# Columns: the intercept, the post's brevity, four lexicon sums, then three hashed blocks.
INTERCEPT, BREVITY, FIRST_LEXICON = 0, 1, 2
FIRST_GRAM, FIRST_WORD, FIRST_PAIR, N_FEATURES = 16, 1 << 20, 1 << 21, 1 << 22

NEGATION_REACH = 4
# A long post's opening, often a review's title, tends to hold its verdict.
LONG_POST, OPENING, OPENING_WEIGHT = 48, 8, 2.0


class Reading(NamedTuple):
    """A batch of posts, ready to become rows or scores.

    A sense is a distinct word, plain (2 * word) or negated (2 * word + 1). It holds all that a token adds except
    its pair, so scoring sums each sense once. `senses`, `pairs` and `emphasis` are (tokens,), cut into posts by
    `post_starts` (posts + 1,). `sense_starts` (senses + 1,) cuts `sense_columns` and `sense_values` into senses.
    """

    post_starts: np.ndarray
    senses: np.ndarray
    pairs: np.ndarray
    """Per token, the column of the pair that it ends; zero for a post's first token."""
    emphasis: np.ndarray
    sense_starts: np.ndarray
    sense_columns: np.ndarray
    sense_values: np.ndarray


def read(tokens: Tokens) -> Reading:
    """Find the sense, pair and weight of every token, and the columns of every sense that the batch uses."""
    senses, pairs, emphasis, used = _read_tokens(
        tokens.post_starts, tokens.words, tokens.hashes, role_table().look_up(tokens)
    )
    valences = valence_table().look_up(tokens)
    expanded = _expand_senses(used, tokens.hashes, tokens.kinds, tokens.spelling_starts, tokens.spellings, valences)
    return Reading(tokens.post_starts, senses, pairs, emphasis, *expanded)


def vectorize(texts: Texts) -> sparse.csr_matrix:
    """A matrix (len(texts), N_FEATURES) with one row of the feature space per text."""
    return rows_of(read(tokenize(texts)))


def rows_of(reading: Reading) -> sparse.csr_matrix:
    """Add up each post's tokens into its row of a matrix (posts, N_FEATURES), whose columns are not sorted."""
    return sparse.csr_matrix(_build_rows(*reading), shape=(len(reading.post_starts) - 1, N_FEATURES))


def text_keys(texts: Texts) -> np.ndarray:
    """A hash of each normalised text: copies that differ in case, links, handles or `RT @handle:` share it."""
    return keys_of(tokenize(texts))


def keys_of(tokens: Tokens) -> np.ndarray:
    """The `text_keys` (posts,) of texts that are already tokenised."""
    return post_keys(tokens.post_starts, tokens.words, tokens.hashes)


def term_names(texts: Texts, columns: np.ndarray) -> list[str]:
    """What the given word and pair columns stand for in these texts; `~word` is a negated word."""
    tokens = tokenize(texts)
    reading = read(tokens)
    names = {}
    word_columns = reading.sense_columns[reading.sense_starts[reading.senses]]
    for token_columns in (reading.pairs, word_columns):
        places = np.flatnonzero(np.isin(token_columns, columns))
        for token in places[np.unique(token_columns[places], return_index=True)[1]]:
            word = tokens.spell(tokens.words[token])
            if token_columns is word_columns:
                names[token_columns[token]] = "~" * (reading.senses[token] & 1) + word
            else:
                names[token_columns[token]] = f"{tokens.spell(tokens.words[token - 1])} {word}"
    return [names.get(column, "") for column in columns]


@compiled
def _read_tokens(post_starts: np.ndarray, words: np.ndarray, hashes: np.ndarray, roles: np.ndarray) -> tuple:
    senses, pairs = np.empty(len(words), np.int32), np.zeros(len(words), np.int32)
    emphasis, used = np.empty(len(words), np.float32), np.zeros(2 * len(hashes), np.bool_)
    for post in range(len(post_starts) - 1):
        first, last = post_starts[post], post_starts[post + 1]
        scale, reach = 1 / np.sqrt(max(last - first, 1)), 0
        opening_end = first + OPENING if last - first >= LONG_POST else first
        for token in range(first, last):
            word = words[token]
            if roles[word] == CLAUSE_END:
                reach = 0
            senses[token] = 2 * word + (reach > 0)
            used[senses[token]] = True
            reach = NEGATION_REACH if roles[word] == NEGATOR else reach - 1
            emphasis[token] = scale * OPENING_WEIGHT if token < opening_end else scale
            if token > first:
                state = mix(extend_hash(extend_hash(HASH_START, hashes[words[token - 1]]), hashes[word]))
                pairs[token] = FIRST_PAIR + np.int64(state % np.uint64(N_FEATURES - FIRST_PAIR))
    return senses, pairs, emphasis, used


@compiled
def _expand_senses(
    used: np.ndarray,
    hashes: np.ndarray,
    kinds: np.ndarray,
    spelling_starts: np.ndarray,
    spellings: np.ndarray,
    valences: np.ndarray,
) -> tuple:
    """Each used sense's columns and values. The word's own column comes first."""
    starts = np.zeros(len(used) + 1, np.int64)
    room = 2 * len(used) + 3 * len(spellings)
    columns, values, size = np.empty(room, np.int32), np.empty(room, np.float32), 0
    for sense in range(len(used)):
        word, negated = sense >> 1, sense & 1
        if used[sense]:
            state = mix(extend_hash(hashes[word], negated))
            columns[size], values[size] = FIRST_WORD + np.int64(state % np.uint64(FIRST_PAIR - FIRST_WORD)), 1
            size += 1
            if valences[word] != 0:
                columns[size], values[size] = FIRST_LEXICON + 2 * negated + (valences[word] < 0), abs(valences[word])
                size += 1
            if kinds[word] == WORD and not negated:
                # The word has a space on each side, so that grams know its ends.
                before, after = spelling_starts[word] - 1, spelling_starts[word + 1]
                for start in range(before, after - 1):
                    state = HASH_START
                    for place in range(start, min(start + 5, after + 1)):
                        state = extend_hash(state, spellings[place] if before < place < after else 32)
                        if place - start >= 2:
                            gram = np.int64(mix(state) % np.uint64(FIRST_WORD - FIRST_GRAM))
                            columns[size], values[size] = FIRST_GRAM + gram, 1
                            size += 1
        starts[sense + 1] = size
    return starts, columns[:size], values[:size]


@compiled
def _build_rows(
    post_starts: np.ndarray,
    senses: np.ndarray,
    pairs: np.ndarray,
    emphasis: np.ndarray,
    sense_starts: np.ndarray,
    sense_columns: np.ndarray,
    sense_values: np.ndarray,
) -> tuple:
    room, n_slots = 0, 64
    for post in range(len(post_starts) - 1):
        entries = 2
        for token in range(post_starts[post], post_starts[post + 1]):
            entries += 1 + sense_starts[senses[token] + 1] - sense_starts[senses[token]]
        room += entries
        while n_slots < 4 * entries:
            n_slots *= 2
    starts = np.zeros(len(post_starts), np.int64)
    columns, values, size = np.empty(room, np.int32), np.empty(room, np.float32), 0
    # Where each column stands in the output. Entries from earlier rows count as free, so it is never cleared.
    slots = np.full(n_slots, -1, np.int64)
    for post in range(len(post_starts) - 1):
        first, last, row_start = post_starts[post], post_starts[post + 1], size
        columns[size], values[size] = INTERCEPT, 1
        size += 1
        if last > first:
            columns[size], values[size] = BREVITY, 1 / np.sqrt(last - first)
            size += 1
        for token in range(first, last):
            end = sense_starts[senses[token] + 1]
            for entry in range(sense_starts[senses[token]], end + (token > first)):
                column = sense_columns[entry] if entry < end else pairs[token]
                value = emphasis[token] * sense_values[entry] if entry < end else emphasis[token]
                slot = column & (n_slots - 1)
                while slots[slot] >= row_start and columns[slots[slot]] != column:
                    slot = (slot + 1) & (n_slots - 1)
                if slots[slot] >= row_start:
                    values[slots[slot]] += value
                else:
                    slots[slot], columns[size], values[size] = size, column, value
                    size += 1
        starts[post + 1] = size
    return values[:size], columns[:size], starts
