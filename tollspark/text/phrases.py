"""Finding a user's words and phrases in posts, as text and never as patterns, and spelling tokens out again."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.text.compiled import HASH_START, compiled, extend_hash, mix
from tollspark.text.lexicon import WordTable, find, sequence_hashes
from tollspark.text.tokens import HANDLE, LINK, Tokens, tokenize

_ENDINGS = (
    *(("$", ending) for ending in ("s", "'s", "ing")),
    *(("(?<!e)$", "ed"), ("(?<=[^e]e)$", "d"), ("(?<=[^e])e$", "ing"), ("([sxzo]|[cs]h)$", r"\1es")),
    *((r"(?<=[^\Waeiou])y$", ending) for ending in ("ies", "ied")),
    *((r"(?<=[^\Waeiou][aeiou])([bdglmnpt])$", rf"\1\1{ending}") for ending in ("ed", "ing")),
)
# In Thai, Lao, Burmese, Khmer and Korean, a token holds several words.
_RUN_TOGETHER = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7af]")
_PLACEHOLDER_TEXTS = {HANDLE: "@user", LINK: "http://link"}


class Found(NamedTuple):
    """Each match's post, group, first token and the token after its last, all (n,) and in the order of the tokens.

    A match inside a token has no tokens of its own, and stands at the start of its post.
    """

    posts: np.ndarray
    groups: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def take(self, which: np.ndarray) -> "Found":
        """By indices or by a mask."""
        return Found(*(part[which] for part in self))


def inflected(phrase: str) -> list[str]:
    """The phrase, also with the usual endings of English words."""
    return [phrase.strip(), *(re.sub(end, ending, phrase.strip(), count=1) for end, ending in _ENDINGS)]


class Phrases:
    """Groups of phrases, searched for all at once. A phrase may be in several groups."""

    def __init__(self, groups: Iterable[Iterable[str]]) -> None:
        pairs = [(group, phrase) for group, phrases in enumerate(groups) for phrase in dict.fromkeys(phrases)]
        self._inside = [pair for pair in pairs if _RUN_TOGETHER.match(pair[1][-1:])]
        tokens = tokenize([phrase for _, phrase in pairs])
        items, lengths = tokens.hashes[tokens.words], np.diff(tokens.post_starts)
        hashes = sequence_hashes(tokens.post_starts, items)
        order = np.argsort(hashes, kind="stable")
        distinct, firsts = np.unique(hashes[order], return_index=True)
        self._table, self._cuts = WordTable(distinct, firsts), np.append(firsts, len(order))
        self._groups = np.array([group for group, _ in pairs], np.int64)[order]
        openers, which = np.unique(items[tokens.post_starts[:-1][lengths > 0]], return_inverse=True)
        longest = np.zeros(len(openers), np.int64)
        np.maximum.at(longest, which, lengths[lengths > 0])
        self._longest = WordTable(openers, longest)

    def find(self, tokens: Tokens, rows: np.ndarray) -> Found:
        """Every match in these posts, overlapping ones too. `Found.posts` are places in `rows`."""
        longest = self._longest.look_up(tokens)
        posts, phrases, starts, ends = _search(*tokens[:3], rows.astype(np.int64), longest, *self._table.index)
        which, places = spread(self._cuts[phrases], self._cuts[phrases + 1])
        found = [Found(posts[which], self._groups[places], starts[which], ends[which])]
        texts = tokens.texts.take(rows) if self._inside else None
        for group, phrase in self._inside:
            posts = pc.indices_nonzero(pc.match_substring(texts, phrase)).to_numpy().astype(np.int64)
            found.append(Found(posts, np.full(len(posts), group), *[tokens.post_starts[rows[posts]]] * 2))
        if len(found) == 1:
            return found[0]
        every = Found(*map(np.concatenate, zip(*found, strict=True)))
        return every.take(np.lexsort((every.starts, every.posts)))


@compiled
def _search(
    post_starts: np.ndarray,
    words: np.ndarray,
    hashes: np.ndarray,
    rows: np.ndarray,
    longest: np.ndarray,
    known: np.ndarray,
    buckets: np.ndarray,
    shift: np.uint64,
) -> tuple:
    room = 0
    for row in rows:
        for token in range(np.uint64(post_starts[row]), np.uint64(post_starts[row + 1])):
            room += longest[np.uint32(words[token])]
    found, size = np.empty((4, room), np.int64), 0
    for place in range(len(rows) if room else 0):
        last = post_starts[rows[place] + 1]
        for start in range(post_starts[rows[place]], last):
            state = HASH_START
            for token in range(start, min(start + longest[np.uint32(words[np.uint64(start)])], last)):
                state = extend_hash(state, hashes[words[token]])
                phrase = find(known, buckets, shift, mix(state))
                if phrase >= 0:
                    found[0, size], found[1, size], found[2, size], found[3, size] = place, phrase, start, token + 1
                    size += 1
    return found[0, :size], found[1, :size], found[2, :size], found[3, :size]


def spread(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of all these ranges (n,) in turn. Gives the range of each, and then the numbers."""
    lengths = ends - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + (ends - np.cumsum(lengths))[which]


def spelt(tokens: Tokens, words: np.ndarray, cuts: np.ndarray, extra: Sequence[str] = ()) -> pa.Array:
    """Texts whose tokens are the `words` between the `cuts` (texts + 1,). `extra` words follow the batch's own."""
    used = np.zeros(len(tokens.hashes) + len(extra), bool)
    used[words] = True
    letters, starts = tokens.spellings.astype("<u4").tobytes().decode("utf-32-le"), tokens.spelling_starts.tolist()
    own = (letters[starts[word] : starts[word + 1]] for word in np.flatnonzero(used[: len(tokens.hashes)]).tolist())
    spellings = [_PLACEHOLDER_TEXTS.get(one, one) for one in own]
    spellings += [one for one, is_used in zip(extra, used[len(tokens.hashes) :], strict=True) if is_used]
    each = pa.array(spellings, pa.string()).take(np.cumsum(used, dtype=np.int32)[words] - 1)
    return pc.binary_join(pa.LargeListArray.from_arrays(cuts, each), " ")
