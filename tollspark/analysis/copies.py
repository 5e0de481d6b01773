"""Copies and near-copies in a target's sample, and what they do to its shares."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tollspark.analysis.scored_target import ScoredTarget
from tollspark.model.shares import Tally
from tollspark.model.views import ANSWERED
from tollspark.text.tokens import WORD, tokenize

# MinHash: two posts that share 80% of their words meet in some band 9 times in 10, and are then compared.
_BANDS, _HASHES_PER_BAND, _MIN_WORDS, _SHARED_WORDS = 8, 6, 5, 0.75
# So many copies are no coincidence, and a share that they move this far is driven by them.
_MIN_COPIES, _LARGE_MOVE = 10, 0.05
# A day has few posts, so its copies must do more.
_LARGE_DAILY_MOVE = 0.15


def distinct_shares(target: ScoredTarget) -> np.ndarray | None:
    """The class shares (K,) if each text counted once. They are exact where the sample is the whole target."""
    if not len(posts := _readable(target)):
        return None
    _, firsts, copies = np.unique(posts["text_key"].to_numpy(), return_index=True, return_counts=True)
    # A text that was sampled once stands for the unsampled ones too. One that was sampled often is a viral one.
    weights = np.zeros(len(posts))
    weights[firsts] = np.where(copies == 1, target.aggregate.by_status["ok"] / len(posts), 1)
    return _estimated_shares(target, posts, weights)


def driven_by_copies(target: ScoredTarget) -> bool:
    """Whether one text, or one burst of near-copies, moves a share of the whole target or of one of its days."""
    posts = _readable(target)
    if target.aggregate.whole.informative.sum() < target.aggregate.by_status["ok"]:  # Exact copies already count once.
        posts = posts.take(np.unique(posts["text_key"].to_numpy(), return_index=True)[1])
    if len(posts) < _MIN_COPIES:
        return False
    bursts = near_copies(posts["text"].fill_null(""), posts["text_key"].to_numpy())
    days = posts["day"].cast(pa.int32()).fill_null(-1).to_numpy()
    in_bursts = np.bincount(bursts)[bursts] >= _MIN_COPIES
    parts = [(days == day, _LARGE_DAILY_MOVE) for day in np.unique(days[in_bursts & (days >= 0)])]
    return any(
        _largest_move(target, posts.filter(part), bursts[part]) >= limit
        for part, limit in [(np.ones(len(posts), bool), _LARGE_MOVE), *parts]
    )


def near_copies(texts: pa.ChunkedArray | list[str], keys: np.ndarray) -> np.ndarray:
    """A group number (n,) for each post. Posts share one if their text `keys` are equal, or most of their words."""
    posts, signatures = _min_hashes(texts)
    links = [(np.arange(len(keys)), _first_equal(keys))]
    for band in np.hsplit(signatures, _BANDS):
        firsts = _first_equal(band.sum(axis=1))
        alike = (signatures == signatures[firsts]).mean(axis=1) >= _SHARED_WORDS
        links.append((posts[alike], posts[firsts[alike]]))
    ends = tuple(map(np.concatenate, zip(*links, strict=True)))
    return connected_components(sparse.coo_matrix((np.ones(len(ends[0])), ends), (len(keys), len(keys))), False)[1]


def _min_hashes(texts: pa.ChunkedArray | list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The posts (m,) that are long enough to compare, and their signatures (m, hashes)."""
    tokens = tokenize(texts)
    is_word = tokens.kinds[tokens.words] == WORD
    owners = np.repeat(np.arange(tokens.n_posts), np.diff(tokens.post_starts))[is_word]
    posts, starts, lengths = np.unique(owners, return_index=True, return_counts=True)
    factors = 2 * np.random.default_rng(0).integers(2**63, size=_BANDS * _HASHES_PER_BAND, dtype=np.uint64) + 1
    hashes = tokens.hashes[tokens.words[is_word]]
    signatures = np.column_stack([np.minimum.reduceat(hashes * factor, starts) for factor in factors])
    return posts[lengths >= _MIN_WORDS], signatures[lengths >= _MIN_WORDS]


def _first_equal(values: np.ndarray) -> np.ndarray:
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return firsts[which]


def _readable(target: ScoredTarget) -> pa.Table:
    return target.sample().filter(pc.field("status") == "ok")


def _largest_move(target: ScoredTarget, posts: pa.Table, bursts: np.ndarray) -> float:
    """How far a share moves when the largest burst counts once. A burst that is most of the posts is the share."""
    largest = bursts == np.bincount(bursts).argmax()
    if largest.sum() < _MIN_COPIES or largest.mean() > 0.5:
        return float(largest.sum() >= _MIN_COPIES)
    once = np.where(largest, 1 / largest.sum(), 1)
    return float(
        np.abs(_estimated_shares(target, posts, np.ones(len(posts))) - _estimated_shares(target, posts, once)).max()
    )


def _estimated_shares(target: ScoredTarget, posts: pa.Table, weights: np.ndarray) -> np.ndarray:
    is_answered = pc.is_in(posts["scored_by"], pa.array(ANSWERED)).to_numpy()
    tally = Tally.of(posts["label_rank"].to_numpy(), is_answered, weights, len(target.scale))
    return target.model.estimator.estimate(tally).value
