"""Which posts are worth a teacher's answer, and what a classifier learns from the answers."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from tollspark.learn.logistic import fit_logistic
from tollspark.model.decisions import centred, softmax
from tollspark.model.linear import Pooled
from tollspark.model.shares import MIN_RANDOM_ANSWERS, Z_90, weigh_answers
from tollspark.text.features import FIRST_GRAM, FIRST_PAIR, FIRST_WORD
from tollspark.training.sample import Answers, Sample
from tollspark.training.word_classifier import ScaledRows, scaled_rows, vocabulary_of

PENALTY = 0.3
# Few answers meet few words twice, so grams count for more than in the sources. The lexicon has been learned there.
_BLOCK_FACTORS = np.array([0.25, 1.5, 1.0, 0.7], np.float32)
# How a classifier's log-odds are expected to shrink on a new target, and how far that varies.
_USUAL_FACTOR, _SPREAD = 0.8, 0.25
_LANGUAGE_ANSWERS, _FEW_KNOWN_WORDS = 30, 0.5


def spread_over(groups: Sequence[Hashable], evenly: bool = False) -> np.ndarray:
    """An order of the places in which every prefix holds each group in proportion to its size, or else `evenly`."""
    sizes, seen, turns = Counter(groups), Counter[Hashable](), []
    for place, group in enumerate(groups):
        # Each group has its own phase, or those of one size would all come at once, and small ones always late.
        turns.append((seen[group] + place * 0.618034 % 1) / (1 if evenly else sizes[group]))
        seen[group] += 1
    return np.argsort(turns, kind="stable")


def most_telling(
    rows: sparse.csr_matrix, log_odds: np.ndarray, known: np.ndarray, merit: np.ndarray, count: int
) -> np.ndarray:
    """The places of at most `count` posts whose two likeliest classes are closest, once the `known` (u,) are learned.

    `log_odds` is (u, K). `merit` (u,) is the number of each post's copies, or 0 if it is not to be chosen.
    """
    if (answered := ~np.isnan(known)).any():
        design, ranks = lesson_rows(rows), known[answered].astype(int)
        log_odds = log_odds * member_factors(log_odds[None, answered], ranks)
        truth = np.eye(log_odds.shape[1])[ranks]
        log_odds = log_odds + design.rows @ fit_logistic(design.rows[answered], truth, PENALTY, log_odds[answered])
    # Half of the class mix is taken out, as it is from labels, so that a rare class gets its part of the answers.
    ordered = np.sort(softmax(log_odds - np.log(softmax(log_odds).mean(axis=0)) / 2), axis=1)
    gain = merit * (1 - ordered[:, -1] + ordered[:, -2] + 1e-9)
    return np.argsort(-gain, kind="stable")[: min(count, np.count_nonzero(merit))]


def lesson_rows(rows: sparse.csr_matrix) -> ScaledRows:
    """A target's rows (u, N_FEATURES), as a correction from answers is fitted on them."""
    columns, scales, design = scaled_rows(rows)
    factors = _BLOCK_FACTORS[np.searchsorted([FIRST_GRAM, FIRST_WORD, FIRST_PAIR], columns, side="right")]
    design.data *= factors[design.indices]
    return ScaledRows(columns, scales * factors, design)


def member_factors(
    parts: np.ndarray, ranks: np.ndarray, usual: float = _USUAL_FACTOR, spread: float = _SPREAD
) -> np.ndarray:
    """A factor (members,) on each part (members, n, K) of some posts' log-odds, with which they best give `ranks` (n,).

    Before those are seen, each is expected to be `usual`, give or take `spread`.
    The intercepts are free, so the mix of the answers' classes does not matter.
    """
    n_members, truth, parts = len(parts), np.eye(parts.shape[2])[ranks], centred(parts)
    spreads = np.array([_SPREAD, *[spread * (n_members > 1)] * n_members, *[3] * truth.shape[1]])

    def unpacked(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, own, intercepts = np.split(spreads * point, [1, 1 + n_members])
        return usual + shared + own, intercepts

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        factors, intercepts = unpacked(point)
        probabilities = softmax(np.tensordot(factors, parts, axes=1) + intercepts)
        slopes = np.einsum("mnk,nk->m", parts, probabilities - truth)
        gradient = np.concatenate([[slopes.sum()], slopes, (probabilities - truth).sum(axis=0)])
        return point @ point / 2 - np.sum(truth * np.log(probabilities + 1e-12)), point + spreads * gradient

    return np.maximum(unpacked(minimize(objective, 0 * spreads, jac=True, method="L-BFGS-B").x)[0], 0)


def joined(people: Answers | None, model: Answers | None, n_classes: int) -> Answers | None:
    """People's labels, and a language model's answers on other posts. Random posts with both measure its bias."""
    if people is None or model is None:
        return people or model
    _, of_people, of_model = np.intersect1d(people.posts.keys, model.posts.keys, return_indices=True)
    others, random = np.delete(np.arange(len(model.posts)), of_model), np.array(people.random)
    paired, bias, shift = random[of_people], model.bias or 0, None
    if (n_pairs := paired.sum()) >= MIN_RANDOM_ANSWERS:
        gaps = (np.eye(n_classes)[people.posts.labels[of_people]] - np.eye(n_classes)[model.posts.labels[of_model]])[
            paired
        ]
        sampling = (gaps.var(axis=0) + 1 / n_pairs) / n_pairs
        weight = weigh_answers(gaps.mean(axis=0), np.full(n_classes, (bias / Z_90) ** 2), sampling)
        bias, shift = float(Z_90 * np.sqrt(np.mean(weight * sampling))), centred(weight * gaps.mean(axis=0))
    random[of_people] |= np.asarray(model.random)[of_model]
    labels, part = np.append(people.posts.labels, model.posts.labels[others]), len(others) / (len(others) + len(random))
    return Answers(
        posts=replace(Sample.joined([people.posts, model.posts.take(others)]), labels=labels),
        random=np.append(random, np.asarray(model.random)[others]),
        shares=people.shares,
        bias=part * bias,
        shift=None if shift is None else part * shift,
    )


def taught_language(sample: Sample, answers: Answers | None, pooled: Pooled) -> tuple[list[str], np.ndarray | None]:
    """The languages that the answers teach beyond the sources', and the words that count as known for that."""
    if answers is None or len(answers.posts) < _LANGUAGE_ANSWERS:
        return [], None
    # Only the sample knows the language that a file stated.
    parts = answers.posts, sample.take(np.isin(sample.keys, answers.posts.keys))
    counts = (pair for part in parts if len(part) for pair in part.post_languages().counts().items())
    languages = sorted({code for code, count in counts if count >= _LANGUAGE_ANSWERS}.difference(pooled.languages))
    is_foreign = languages or answers.posts.batch().known_word_share(pooled) < _FEW_KNOWN_WORDS
    return languages, vocabulary_of([sample, answers.posts]) if is_foreign else None
