"""A batch of posts times a weight matrix, without building its rows: each distinct word is summed once."""

import numpy as np

from tollspark.text.columns import ColumnIndex, place_of
from tollspark.text.compiled import compiled
from tollspark.text.features import BREVITY, INTERCEPT, Reading


def multiply(
    reading: Reading, posts: np.ndarray, index: ColumnIndex, weights: np.ndarray, folds: np.ndarray | None = None
) -> np.ndarray:
    """Log-odds (len(posts), K). `weights` is (d, K), or (d, folds, K) with the fold of each of `posts`."""
    n_classes = weights.shape[-1]
    if index.size == 0:
        return np.zeros((len(posts), n_classes), np.float32)
    flat = np.ascontiguousarray(weights, np.float32).reshape(index.size, -1)
    firsts = np.zeros(len(posts), np.int64) if folds is None else folds * n_classes
    return _multiply(*reading, posts, firsts, index.blocks, flat, (0,) * flat.shape[1], (0,) * n_classes)


@compiled
def _multiply(
    post_starts: np.ndarray,
    senses: np.ndarray,
    pairs: np.ndarray,
    emphasis: np.ndarray,
    sense_starts: np.ndarray,
    sense_columns: np.ndarray,
    sense_values: np.ndarray,
    posts: np.ndarray,
    firsts: np.ndarray,
    blocks: np.ndarray,
    weights: np.ndarray,
    outputs: tuple,
    classes: tuple,
) -> np.ndarray:
    """The two tuples' lengths, folds × K and K, are constants to the compiler."""
    sums = np.empty((len(sense_starts), len(outputs)), np.float32)
    summed = np.zeros(len(sense_starts), np.bool_)
    result = np.zeros((len(posts), len(classes)), np.float32)
    intercept, brevity = place_of(blocks, INTERCEPT), place_of(blocks, BREVITY)
    for row in range(len(posts)):
        start, end, first = post_starts[posts[row]], post_starts[posts[row] + 1], np.uint64(firsts[row])
        for k in range(len(classes)):
            if intercept >= 0:
                result[row, k] += weights[intercept, first + np.uint64(k)]
            if brevity >= 0 and end > start:
                result[row, k] += weights[brevity, first + np.uint64(k)] / np.sqrt(end - start)
        for token in range(start, end):
            sense = np.uint32(senses[token])
            if not summed[sense]:
                summed[sense] = True
                for output in range(len(outputs)):
                    sums[sense, output] = 0
                for entry in range(sense_starts[sense], sense_starts[sense + 1]):
                    # A missing column adds row 0 times zero: a branch here would be mispredicted half the time.
                    place = place_of(blocks, sense_columns[entry])
                    value = sense_values[entry] * np.float32(place >= 0)
                    for output in range(len(outputs)):
                        sums[sense, output] += value * weights[np.uint64(max(place, 0)), output]
            place = place_of(blocks, pairs[token])
            value = np.float32((place >= 0) & (token > start))
            for k in range(len(classes)):
                output = first + np.uint64(k)
                result[row, k] += emphasis[token] * (
                    sums[sense, output] + value * weights[np.uint64(max(place, 0)), output]
                )
    return result


@compiled
def count_marked(post_starts: np.ndarray, words: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Per post, how many of its tokens are marked words."""
    counts = np.zeros(len(post_starts) - 1, np.int64)
    for post in range(len(counts)):
        for token in range(post_starts[post], post_starts[post + 1]):
            counts[post] += marked[words[token]]
    return counts
