"""Recognising purged posts by hashes, which are all that a folder keeps of them.

The same test serves `purge`, on the tables that are stored, and every later ingest, before anything is written.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.core.schemas import ID_ENDINGS, ROW_KEY, Row
from tollspark.inputs.batches import MAX_RAW
from tollspark.inputs.fields import as_mask, changed, fits
from tollspark.inputs.ids import digests, is_short
from tollspark.text.strings import Texts

# What a hash stands for. These are the seeds of stored hashes.
_NAME, _ASKED, _OWN_ID, _ID_WITH_TEXT, _TEXT, _OPENING, _PIECE = range(1, 8)
# A retweet that was cut to 140 characters still has this many of its original's.
_OPENING_LENGTH, _OPENING_WORDS = 100, 5
# An id is a run of letters and digits, or whatever stands between a record's delimiters.
_PIECES = re.compile(r"[^\W_]+"), re.compile(r"""[^\s"',;|{}\[\]\\]+"""), re.compile(r'[^",;|\t]+')


def _hashed(texts: Texts, seeds: np.ndarray | int) -> np.ndarray:
    from tollspark.text.hashes import hash_texts

    return hash_texts(texts, seeds)


def _paired(collections: Texts, ids: Texts, text_keys: Texts) -> np.ndarray:
    return _hashed(text_keys, _hashed(ids, _hashed(collections, _ID_WITH_TEXT)))


def plain_id(post_id: str) -> str:
    """An id without the endings that tell apart rows with one id."""
    return re.sub(ID_ENDINGS, "", post_id) if "~" in post_id else post_id


def plain_ids(ids: pa.Array) -> pa.Array:
    """The same for a column."""
    return changed(ids, as_mask(pc.match_substring(ids, "~")), plain_id)


def _opening(text: str) -> str:
    return " ".join(re.sub(r"^RT @\w+:?", "", text).split())[:_OPENING_LENGTH]


def _words(text: str) -> list[str]:
    return _PIECES[0].findall(text.lower())


def keys_of_ids(ids: Sequence[str], collections: Sequence[str]) -> list[int]:
    """The hashes that keep out the posts with these real ids, each in its collection or, for "", all."""
    scopes = np.where([bool(name) for name in collections], _hashed(collections, _NAME), _NAME)
    # A Bluesky event holds its address in parts.
    pieces = [one.rsplit("/", 1)[1] if one.startswith("at://") else one for one in ids]
    return [*_hashed(ids, scopes).tolist(), *_hashed(pieces, _PIECE).tolist()]


def keys_of_requests(ids: Sequence[str]) -> np.ndarray:
    """The hashes (n,) that record that these ids were given to a purge."""
    return _hashed(ids, _ASKED)


def keys_of_posts(posts: Sequence[Row], have_real_ids: Sequence[bool], in_one_collection: bool) -> list[int]:
    """The hashes that keep out stored posts, their other versions, their retweets, and rejects that hold their text."""
    own, names, scopes = [plain_id(post["id"]) for post in posts], list[str](), list[str]()
    for post, post_id, is_real in zip(posts, own, have_real_ids, strict=True):
        former = post.get("former_id") or post_id
        for name in filter(
            None, [post_id * is_real, plain_id(post.get("post_key") or ""), former * (plain_id(former) != post_id)]
        ):
            names.append(name)
            scopes.append(post["collection"] if in_one_collection or is_short(name) else "")
    originals = [post for post in posts if not (post.get("is_repost") or (post.get("text") or "").startswith("RT @"))]
    texts = [post["text"] for post in originals if post.get("text")]
    starts = [
        " ".join(words[:_OPENING_WORDS]) if len(words) >= _OPENING_WORDS else max(words, key=len)
        for words in filter(None, map(_words, texts))
    ]
    hashes = [
        _hashed(own, _OWN_ID),
        _paired([post["collection"] for post in posts], own, [str(post["text_key"]) for post in posts]),
        _hashed([str(post["text_key"]) for post in originals], _TEXT),
        _hashed([opening for opening in map(_opening, texts) if len(opening) == _OPENING_LENGTH], _OPENING),
        _hashed(starts, _PIECE),
    ]
    return keys_of_ids(names, scopes) + np.concatenate(hashes).tolist()


@dataclass(frozen=True)
class PurgedPosts:
    """The sorted `keys` of some purged posts. It is sent to the executors."""

    keys: np.ndarray
    first_hashes: Sequence[str] = field(default=())
    """What the first two releases kept: a digest of each post's collection, id and text key."""

    @classmethod
    def of(cls, keys: Iterable[int], first_hashes: Iterable[str] = ()) -> "PurgedPosts":
        """From hashes in any order."""
        return cls(np.unique(np.fromiter(keys, np.int64)), list(first_hashes))

    def has(self, keys: np.ndarray) -> np.ndarray:
        """Mark, with shape (n,), those of these hashes that are among its keys."""
        if not len(self.keys):
            return np.zeros(len(keys), bool)
        return self.keys[np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)] == keys

    def marks(self, posts: Mapping[str, pa.Array] | pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Mark, each with shape (n,), the purged posts and the reposts of purged posts.

        Beside the columns of posts, `repost_of` gives the id of what was reposted. A null `text_key` is computed.
        """
        ids, post_keys = plain_ids(posts["id"]), plain_ids(posts["post_key"])
        scopes = _hashed(posts["collection"], _NAME)

        def named(names: pa.Array) -> np.ndarray:
            if names.null_count == len(names):
                return np.zeros(len(names), bool)
            return self.has(_hashed(names, _NAME)) | self.has(_hashed(names, scopes))

        real = ~as_mask(pc.starts_with(post_keys, ROW_KEY))
        purged = named(post_keys) | (real & (named(ids) | named(posts["id"])))
        if posts["former_id"].null_count < len(ids):  # It was purged under the name that an earlier reading gave it.
            former = plain_ids(posts["former_id"])
            is_derived = fits(former, "^h[0-9a-f]{20}$") & self.has(_hashed(former, _OWN_ID))
            purged |= named(former) & (is_derived | as_mask(pc.starts_with(former, ROW_KEY)))
        reposts = as_mask(posts["is_repost"])
        reposted = reposts & named(posts["repost_of"])
        # Making a text key takes as long as all the rest, so only these rows get one.
        rows = reposts | self.has(_hashed(ids, _OWN_ID)) | bool(self.first_hashes)
        if rows.any():
            own, texts, keys = (column.filter(rows) for column in (ids, posts["text"], posts["text_key"]))
            keys = (_text_keys(texts) if keys.null_count else keys).cast(pa.string())
            purged[rows] |= self.has(_paired(posts["collection"].filter(rows), own, keys))
            if self.first_hashes:
                hashes = digests(posts["collection"].filter(rows), own, keys)
                purged[rows] |= as_mask(pc.is_in(hashes, pa.array(self.first_hashes)))
            reposted[rows] |= reposts[rows] & self.has(_hashed(keys, _TEXT))
            openings = [_opening(text or "") for text in posts["text"].filter(reposts).to_pylist()]
            reposted[reposts] |= self.has(_hashed(openings, _OPENING))
        return purged, reposted & ~purged

    def is_in(self, raw: str | None) -> bool:
        """Whether an unusable record may hold a purged post. One that was cut short may have lost its id."""
        if raw is None:
            return False
        words = _words(raw)
        runs = (" ".join(words[start : start + _OPENING_WORDS]) for start in range(len(words) - _OPENING_WORDS + 1))
        pieces = [*words, *runs, *(piece for pattern in _PIECES for piece in pattern.findall(raw))]
        return len(raw) >= MAX_RAW or bool(self.has(_hashed(pieces, _PIECE)).any())


def _text_keys(texts: pa.Array) -> pa.Array:
    from tollspark.text.features import text_keys

    return pa.array(text_keys(texts))
