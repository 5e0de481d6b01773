"""Seeded collections with planted shifts. Every word is made up, so the lexicon gives nothing away."""

import functools

import numpy as np
from scipy import sparse


@functools.cache
def word(*name):
    """A pronounceable word that depends only on its name, and shares few character n-grams with others."""
    generator = np.random.default_rng(list(repr(name).encode()))
    return "".join(generator.choice(list(letters)) for letters in ("bdfgklmnprstvz", "aeiou") * 4)


def vocabulary(size, *name):
    return [word(*name, index) for index in range(size)]


def posts(n_posts, topic, shares=(0.5, 0.5), seed=0, shared=0.6, own=0.9):
    """Texts and label ranks. Classes have words that all topics share, and words that only one topic uses.

    `shared` and `own` are the chances that such a word comes from the post's class rather than a random one.
    """
    generator, n_classes = np.random.default_rng([seed, *topic.encode()]), len(shares)
    common = [vocabulary(5, "shared", rank) for rank in range(n_classes)]
    topical = [vocabulary(5, topic, rank) for rank in range(n_classes)]
    filler = vocabulary(20, "filler") + vocabulary(20, topic, "filler")
    labels, texts = generator.choice(n_classes, n_posts, p=shares), []
    for label in labels:
        words = ["the", *(filler[index] for index in generator.integers(len(filler), size=4))]
        for lists, chance in [(common, shared)] * 2 + [(topical, own)] * 3:
            rank = label if generator.random() < chance else generator.integers(n_classes)
            words.append(lists[rank][generator.integers(5)])
        texts.append(" ".join(generator.permutation(words)))
    return texts, labels


def calibrated_log_odds(n_posts, shares, separation, seed=0):
    """Labels, and the exact class-balanced log-odds of a Gaussian observation of them."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(len(shares), n_posts, p=shares)
    observed = separation * np.eye(len(shares))[labels] + generator.normal(size=(n_posts, len(shares)))
    return labels, separation * observed


def term_matrix(chances, seed=0):
    """Posts that hold each term with the given chances (posts, terms)."""
    return sparse.csr_matrix(np.random.default_rng(seed).random(chances.shape) < chances, dtype=np.float32)


def posts_on_subjects(n_posts, subjects, seed=0):
    """Texts of three words on one of the named subjects and three fillers, and each text's subject."""
    generator, filler = np.random.default_rng(seed), vocabulary(150, "chatter")
    chosen = generator.choice(subjects, n_posts)
    words = ([*generator.choice(vocabulary(8, "subject", str(one)), 3), *generator.choice(filler, 3)] for one in chosen)
    return [" ".join(generator.permutation(own)) for own in words], chosen
