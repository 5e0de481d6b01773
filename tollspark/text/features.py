"""The feature space: fixed, hashed, and additive per token.

Each token adds its word, the pair it ends, its word's character 3- to 5-grams and its lexicon valence, all
divided by the square root of the post's token count. No corpus changes the space, so any two models can be summed.

Version 1 reads the tokens as they are. Version 2 first makes spellings plain, joins idioms and marks names. It has
a larger lexicon, whose roles also turn on the finer rules of negation. Version 3 adds idioms.
"""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.lexicon import lexicon, read_scopes
from tollspark.text.names import BEFORE, N_ZONES, NEAR_BEFORE, focus_on_subjects, with_placeholders
from tollspark.text.spelling import respelt, unstyled, with_idioms
from tollspark.text.strings import Texts, as_arrow
from tollspark.text.tokens import WORD, Tokens, post_keys, tokenize

FEATURE_VERSION = 3
"""The version that new models use. Every earlier one can still be read."""

# Columns: the intercept, the post's brevity, sums of valence, then three hashed blocks.
INTERCEPT, BREVITY, FIRST_LEXICON = 0, 1, 2
FIRST_GRAM, FIRST_WORD, FIRST_PAIR, N_FEATURES = 16, 1 << 20, 1 << 21, 1 << 22

# Praise and blame come first, and version 1 sums them apart under negation. Then comes a signed sum per zone.
_FIRST_ZONE = FIRST_LEXICON + 4
# A word's column in a zone is rarer than its plain one, and this lets it take weight as freely.
ZONE_VALUE = 1.5


class Reading(NamedTuple):
    """A batch of posts, ready to become rows or scores.

    A sense is a distinct word, plain (2 * word) or negated (2 * word + 1). It holds all that a token adds except
    its pair, so scoring sums each sense once. `senses`, `pairs` and `emphasis` are (tokens,), cut into posts by
    `post_starts` (posts + 1,). `sense_starts` (senses + 1,) cuts `sense_columns` and `sense_values` into senses.

    In a post with a subject, a word also has a sense for each zone around the subject. Those follow all the others.
    """

    post_starts: np.ndarray
    senses: np.ndarray
    pairs: np.ndarray
    """Per token, the column of the pair that it ends; zero for a post's first token."""
    emphasis: np.ndarray
    sense_starts: np.ndarray
    sense_columns: np.ndarray
    sense_values: np.ndarray
    tokens: Tokens
    """The tokens that were read. After version 1 they are not always those that were given."""


def read(
    tokens: Tokens, version: int = FEATURE_VERSION, subjects: Texts | None = None, names: Texts | None = None
) -> Reading:
    """Find the sense, pair and weight of every token, and the columns of every sense that the batch uses.

    `subjects` (posts,) says what each post's label is about. `names` (posts,) lists other names, such as the
    collection's own or a rival's, whose words must not count. Both put "|" between aliases, and may be empty for any
    post. Version 1 ignores them.
    """
    if not 1 <= version <= FEATURE_VERSION:
        raise ValueError(f"Feature version {version} is unknown: this release reads 1 to {FEATURE_VERSION}.")
    if version > 1:
        tokens = _normalised(tokens, version, subjects, names)
    known = lexicon(version)
    entries = known.table.places(tokens)
    roles = known.roles[entries]
    senses, emphasis = read_scopes(tokens.post_starts, tokens.words, roles)
    if zoned := version > 1 and subjects is not None:
        focus_on_subjects(tokens, roles, senses, emphasis)
    used = np.zeros((N_ZONES if zoned else 1, 2 * len(tokens.hashes)), bool)
    pairs = _pair_columns(*tokens[:3], senses, used.reshape(-1))
    expanded = _expand_senses(used, *tokens[2:6], known.valences, entries, version == 1)
    return Reading._make((tokens.post_starts, senses, pairs, emphasis, *expanded, tokens))


def _normalised(tokens: Tokens, version: int, subjects: Texts | None, names: Texts | None) -> Tokens:
    for given in (subjects, names):
        if given is not None and len(given) != tokens.n_posts:
            raise ValueError(f"{tokens.n_posts} posts need as many subjects or names, but {len(given)} were given.")
    # A subject may be named by its handle, which the tokens do not spell.
    has_subject = None if subjects is None else pc.binary_length(as_arrow(subjects)).to_numpy() > 0
    tokens = respelt(unstyled(tokens, has_subject))
    if subjects is not None or names is not None:
        tokens = with_placeholders(tokens, subjects, names)
    return with_idioms(tokens, version)


def vectorize(
    texts: Texts, version: int = FEATURE_VERSION, subjects: Texts | None = None, names: Texts | None = None
) -> sparse.csr_matrix:
    """A matrix (len(texts), N_FEATURES) with one row of the feature space per text. See `read` for the rest."""
    return rows_of(read(tokenize(texts), version, subjects, names))


def rows_of(reading: Reading) -> sparse.csr_matrix:
    """Add up each post's tokens into its row of a matrix (posts, N_FEATURES), whose columns are not sorted."""
    return sparse.csr_matrix(_build_rows(*reading[:-1]), shape=(len(reading.post_starts) - 1, N_FEATURES))


def text_keys(texts: Texts) -> np.ndarray:
    """A hash of each normalised text: copies that differ in case, links, handles or `RT @handle:` share it."""
    return keys_of(tokenize(texts))


def keys_of(tokens: Tokens) -> np.ndarray:
    """The `text_keys` (posts,) of texts that are already tokenised."""
    return post_keys(tokens.post_starts, tokens.words, tokens.hashes)


def term_names(texts: Texts, columns: np.ndarray, version: int = FEATURE_VERSION) -> list[str]:
    """What the given word and pair columns stand for in these texts; `~word` is a negated word."""
    reading = read(tokenize(texts), version)
    tokens, names = reading.tokens, {}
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
def _pair_columns(
    post_starts: np.ndarray, words: np.ndarray, hashes: np.ndarray, senses: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """Each token's pair. The same pass marks the senses in `used`."""
    pairs, previous = np.empty(len(words), np.int32), HASH_START
    for token in range(len(words)):
        used[np.uint32(senses[token])] = True
        current = hashes[np.uint32(words[token])]
        state = mix(extend_hash(extend_hash(HASH_START, previous), current))
        pairs[token], previous = FIRST_PAIR + np.int64(state % np.uint64(N_FEATURES - FIRST_PAIR)), current
    for start in post_starts:
        if start < len(words):
            pairs[start] = 0
    return pairs


@compiled
def _word_column(word: np.uint64, variant: int) -> np.int64:
    return FIRST_WORD + np.int64(mix(extend_hash(word, variant)) % np.uint64(FIRST_PAIR - FIRST_WORD))


@compiled
def _expand_senses(
    used: np.ndarray,
    hashes: np.ndarray,
    kinds: np.ndarray,
    spelling_starts: np.ndarray,
    spellings: np.ndarray,
    valences: np.ndarray,
    entries: np.ndarray,
    negated_apart: bool,
) -> tuple:
    """The columns and values of each sense in `used` (zones, 2 * words). The word's own column comes first."""
    starts = np.zeros(used.size + 1, np.int64)
    room = 0
    for zone in range(len(used)):
        for sense in range(used.shape[1]):
            room += used[zone, sense] * (5 + 3 * (spelling_starts[(sense >> 1) + 1] - spelling_starts[sense >> 1]))
    columns, values, size = np.empty(room, np.int32), np.empty(room, np.float32), 0
    for zone in range(len(used)):
        for sense in range(used.shape[1]):
            word, negated = sense >> 1, sense & 1
            if used[zone, sense]:
                columns[size], values[size] = _word_column(hashes[word], negated), 1
                size += 1
                valence = valences[entries[word], negated]
                if valence != 0:
                    column = FIRST_LEXICON + 2 * negated * negated_apart + (valence < 0)
                    columns[size], values[size] = column, abs(valence)
                    size += 1
                if zone and valence != 0:
                    columns[size], values[size] = _FIRST_ZONE + zone - BEFORE, valence
                    size += 1
                # A word near the subject also counts as one on that side of it.
                for wider in range(zone, 0, BEFORE - NEAR_BEFORE):
                    columns[size], values[size] = _word_column(hashes[word], 2 * wider + negated), ZONE_VALUE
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
            starts[zone * used.shape[1] + sense + 1] = size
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
