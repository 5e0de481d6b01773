"""How a post's grammar changes its tokens: which are negated, and how much each counts.

Every rule is set off by a role in the lexicon, so a feature version without that role is without the rule.
"""

import numpy as np

from tollspark.text.compiled import compiled
from tollspark.text.lexicon import (
    CLAUSE_END,
    COMPLAINT,
    CONCESSION,
    CONTRAST,
    FILLER,
    NEGATOR,
    POLAR,
    SENTENCE_END,
    WEAK_BOUNDARY,
)

NEGATION_REACH = 4
# A long post's opening, often a review's title, tends to hold its verdict.
LONG_POST, OPENING, OPENING_WEIGHT = 48, 8, 2.0
# What comes before "but" or after "although", and what comes after "but".
CONCEDED_WEIGHT, ASSERTED_WEIGHT = 0.5, 1.3


@compiled
def read_scopes(post_starts: np.ndarray, words: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each token's sense and its weight, both (tokens,), from the `roles` (words,) of the distinct words.

    A negator reaches a few words on, not counting fillers, and stops just after a word with a valence.
    """
    senses, emphasis = np.empty(len(words), np.int32), np.empty(len(words), np.float32)
    for post in range(len(post_starts) - 1):
        first, last = post_starts[post], post_starts[post + 1]
        scale, reach, negator, listing, seen = 1 / np.sqrt(max(last - first, 1)), 0, first, False, 0
        for token in range(first, last):
            word = words[np.uint64(token)]
            role = roles[np.uint32(word)]
            seen |= role
            senses[np.uint64(token)], emphasis[np.uint64(token)] = 2 * word, scale
            if reach > 0:
                # A complaint that stands far from its negator is seldom what was denied.
                if role & CLAUSE_END or (role & COMPLAINT and reach < NEGATION_REACH - 1 and not listing):
                    reach = 0
                else:
                    senses[token] += 1
                    if role & COMPLAINT and not listing:
                        # Negators are learned as blame, which "no" in "no problems" is not.
                        for muted in range(negator, token):
                            emphasis[muted] = 0
                    listing |= role & POLAR != 0
                    reach = 1 if role & POLAR else reach - (role & FILLER == 0)
            if role & NEGATOR:
                reach, negator, listing = NEGATION_REACH, token, False
        if last - first >= LONG_POST:
            for token in range(first, first + OPENING):
                emphasis[token] *= OPENING_WEIGHT
        if seen & (CONTRAST | CONCESSION):
            _weigh_contrasts(words, roles, first, last, emphasis)
    return senses, emphasis


@compiled
def _weigh_contrasts(words: np.ndarray, roles: np.ndarray, first: int, last: int, emphasis: np.ndarray) -> None:
    start, weight, conceding = first, 1.0, False
    for token in range(first, last):
        role = roles[words[token]]
        if role & CONTRAST:
            for earlier in range(start, token):
                emphasis[earlier] *= CONCEDED_WEIGHT / weight
            start, weight, conceding = token, ASSERTED_WEIGHT, False
        elif role & SENTENCE_END and token + 1 < last and not roles[words[token + 1]] & CONTRAST:
            start, weight, conceding = token + 1, 1.0, False
        elif role & (CONCESSION | WEAK_BOUNDARY):
            conceding = role & CONCESSION != 0
        emphasis[token] *= weight * CONCEDED_WEIGHT if conceding else weight
