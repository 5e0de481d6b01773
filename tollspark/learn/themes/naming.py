"""Readable names for themes."""

from collections.abc import Collection

import numpy as np

from tollspark.learn.themes.terms import Terms

_WORDS_KEPT, _WORDS_IN_NAME = 10, 3
# A word of a name has this share of the first word's weight. Two form a phrase if most uses of the rarer are in it.
_MIN_WEIGHT, _PHRASE_SHARE = 0.15, 0.5


def describe(terms: Terms, columns: np.ndarray, merit: np.ndarray, taken: Collection[str]) -> tuple[str, list[str]]:
    """A name that is not `taken`, and the words, of a theme whose terms `columns` (d,) have this `merit` (d,)."""
    order = np.argsort(-merit, kind="stable")[: min(_WORDS_KEPT, max(np.count_nonzero(merit > 0), 1))]
    best, words = columns[order], terms.spell(columns[order])
    sequence = terms.term_of[terms.tokens.words]
    for length in range(int(np.sum(merit[order[:_WORDS_IN_NAME]] >= _MIN_WEIGHT * merit[order[0]])), len(words) + 1):
        if (name := _joined(sequence, best[:length], words[:length])) and name not in taken:
            return name, words
    return next(name for number in range(2, len(taken) + 3) if (name := f"{words[0]} {number}") not in taken), words


def _joined(sequence: np.ndarray, terms: np.ndarray, words: list[str]) -> str:
    """The words with commas between them, except within a phrase such as "customer service"."""
    uses, parts = [sequence == term for term in terms], [[place] for place in range(len(terms))]
    for first in range(len(terms)):
        for second in range(len(terms)):
            before = next((part for part in parts if part[-1] == first), None)
            after = next((part for part in parts if part[0] == second), None)
            adjacent = np.count_nonzero(uses[first][:-1] & uses[second][1:])
            is_phrase = adjacent > _PHRASE_SHARE * min(uses[first].sum(), uses[second].sum())
            if is_phrase and before and after and before is not after:
                parts.remove(after)
                before += after
    return ", ".join(" ".join(words[place] for place in part) for part in sorted(parts, key=min))
