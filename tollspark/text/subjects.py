"""Where each token stands with respect to its post's subject, and how much it therefore counts.

The weights need no training, so they also work with sources that have no subjects. The zones give a classifier
columns from which to learn more, where the sources do have them.

A clause without the subject counts for little if it holds another name. So does one that has no pronoun to refer
back with, if it starts with an unknown word or borders on a turn such as "while". Any other counts in full.
"""

import numpy as np

from tollspark.text.compiled import compiled
from tollspark.text.lexicon import BOUNDARY, COMPARISON, POLAR, PRONOUN, TURN, WEAK_BOUNDARY
from tollspark.text.names import placeholders
from tollspark.text.spelling import unknown_words
from tollspark.text.tokens import Tokens

# Zone 0 is all that lies outside the subject's clauses.
BEFORE, AFTER, NEAR_BEFORE, NEAR_AFTER, N_ZONES = range(1, 6)
NEAR = 4
OTHER_TOPIC_WEIGHT = 0.1
# A comma, a colon or "and" ends a clause only after this many words or a valence, so a list of names stays in one.
SHORTEST_CLAUSE = 3
# An unknown word so early in a clause is taken for a name.
LEADING_WORDS = 2
_SUBJECT, _NAME, _UNKNOWN, _PRONOUN = 1, 2, 4, 8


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
