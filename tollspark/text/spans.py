"""Replacing runs of tokens in a batch, which is how every step of normalisation makes its change."""

from collections.abc import Sequence

import numpy as np

from tollspark.text.compiled import compiled
from tollspark.text.lexicon import WordTable, sequence_hashes
from tollspark.text.strings import as_arrow
from tollspark.text.tokens import Tokens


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
