import numpy as np
import pytest

from tests.synthetic import posts_on_subjects
from tollspark.core.settings import RelevanceWords
from tollspark.training.relevance import fit_relevance
from tollspark.training.sample import Sample

TEXTS, SUBJECTS = posts_on_subjects(600, ["phone", "phone", "pie"])
IS_PIE = SUBJECTS == "pie"


def filtered(texts, labelled=(), is_off=IS_PIE, relevant=True, **words):
    sample, chosen = Sample.of(texts), np.isin(np.arange(len(texts)), labelled)
    irrelevant, others = sample.take(chosen & is_off), [sample.take(chosen & ~is_off)] * relevant
    found = fit_relevance(sample, irrelevant, others, RelevanceWords(**words), np.sort(irrelevant.keys))
    return found.off_topic(sample.batch(), np.arange(len(texts)), chosen & ~is_off)


def test_labels_carry_over_to_other_posts():
    assert np.mean(filtered(TEXTS, range(100)) == IS_PIE) > 0.97


def test_irrelevant_labels_alone_filter_no_good_post():
    off = filtered(TEXTS, range(100), relevant=False)
    assert off[:100].tolist() == IS_PIE[:100].tolist() and not off[~IS_PIE].any()


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_words_cannot_tell_apart_stand_alone(seed):
    noise = np.random.default_rng(seed).random(len(TEXTS)) < 0.5
    assert filtered(TEXTS, range(200), noise).tolist() == [*noise[:200], *[False] * 400]


def test_a_word_to_exclude_also_finds_posts_without_it():
    marked = IS_PIE & (np.arange(len(TEXTS)) % 10 < 8)
    off = filtered(
        [text + " Recipes" * has for text, has in zip(TEXTS, marked.tolist(), strict=True)], exclude="recipe"
    )
    assert off[marked].all() and off[IS_PIE & ~marked].mean() > 0.8 and not off[~IS_PIE].any()


def test_a_word_to_include_outranks_one_to_exclude_and_alone_is_required():
    texts, none = ["apple pie", "iphone pie", "iphone", "apple"], np.zeros(4, bool)
    assert filtered(texts, is_off=none, include="iphone", exclude="pie").tolist() == [True, False, False, False]
    assert filtered(texts, is_off=none, include="iphone").tolist() == [True, False, False, True]
