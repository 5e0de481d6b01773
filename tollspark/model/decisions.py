"""From log-odds to probabilities and labels."""

import numpy as np


def decide(log_odds: np.ndarray) -> np.ndarray:
    """The most probable class on scales of up to three; on longer ones the median, which errs by the fewest steps."""
    if log_odds.shape[-1] <= 3:
        return log_odds.argmax(axis=-1)
    return (softmax(log_odds).cumsum(axis=-1)[..., :-1] < 0.5).sum(axis=-1)


def expected_rank(log_odds: np.ndarray) -> np.ndarray:
    """The mean rank (...) under the log-odds (..., K)."""
    return softmax(log_odds) @ np.arange(log_odds.shape[-1])


def class_shares(ranks: np.ndarray, n_classes: int) -> np.ndarray:
    """The share (K,) of each class among ranks (n,)."""
    return np.bincount(ranks, minlength=n_classes) / max(len(ranks), 1)


def class_signs(n_classes: int) -> np.ndarray:
    """Give each class's part in the net sentiment, (K,): -1 below the middle of the scale, 0 at it and 1 above it."""
    return np.sign(np.arange(n_classes) - (n_classes - 1) / 2)


def softmax(log_odds: np.ndarray) -> np.ndarray:
    """Probabilities (..., K) from log-odds (..., K)."""
    odds = np.exp(log_odds - log_odds.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def centred(log_odds: np.ndarray) -> np.ndarray:
    """Log-odds (..., K) shifted to a mean of zero, which changes no probability."""
    return log_odds - log_odds.mean(axis=-1, keepdims=True)


def polarity(ranks: np.ndarray, scores: np.ndarray, n_classes: int) -> np.ndarray:
    """A number (n,) from -1 to 1 that agrees with each label. Each class has an equal band, ordered by `scores`."""
    # The factor keeps a post off the ends of its band, where it would tie with the next class.
    return ((2 * ranks + 1 + 0.99 * scores) / n_classes - 1).astype(np.float32)
