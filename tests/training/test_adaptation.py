import functools

import numpy as np
import pytest

from tests import synthetic
from tollspark.core.settings import Method
from tollspark.model.batch import Batch
from tollspark.model.linear import Linear, fold
from tollspark.model.predictor import Predictor
from tollspark.model.trust import TransferParams
from tollspark.training.profiles import Selection
from tollspark.training.sample import Sample
from tollspark.training.search_terms import masks_grammar, names_of
from tollspark.training.word_classifier import train_member, train_pooled
from tollspark.training.words import adapt_words, fit_target_model

METHOD = Method()


@functools.cache
def ensemble(n_classes):
    shares = np.full(n_classes, 1 / n_classes)
    sources = [Sample.of(*synthetic.posts(400, topic, shares)) for topic in ("cars", "films")]
    texts, labels = synthetic.posts(500, "phones", shares)
    target = Sample.of([f"acmephone {text}" for text in texts])
    members = [train_member([source], target, n_classes, METHOD.members) for source in sources]
    return target, labels, train_pooled(sources, n_classes, 1000, METHOD.members), members


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["random", "inverted", "silent"])
def test_a_bad_member_is_weighted_down(kind, n_classes):
    target, _, pooled, (good, other) = ensemble(n_classes)
    weights = other.linear.weights
    spoilt = {"random": np.random.default_rng(0).permutation(weights), "inverted": -weights, "silent": 0 * weights}
    members = [good.linear, Linear(other.linear.columns, spoilt[kind])]
    found = adapt_words(target.collection(), pooled, members, [0.5, 0.5], METHOD).found.weights
    assert found.sum() == pytest.approx(1)
    assert found[2] < 0.4 * found[1]


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_adapting_beats_the_pooled_classifier(n_classes):
    target, labels, pooled, members = ensemble(n_classes)
    outputs = adapt_words(
        target.collection(), pooled, [member.linear for member in members], [0.5, 0.5], METHOD
    ).found.outputs
    before, after = (np.mean(odds.argmax(axis=1) == labels) for odds in (outputs.first_member, outputs.mixed(1, 1)))
    assert after > before + 0.03


@pytest.mark.parametrize("n_classes", [2, 3, 5])
@pytest.mark.parametrize(
    "params", [TransferParams(0, 0, 0), TransferParams(1, 1, 0.15), TransferParams(1.5, 3, 0.15, temperature=0.7)]
)
def test_the_folded_model_equals_its_ensemble(params, n_classes):
    target, _, pooled, members = ensemble(n_classes)
    selection = Selection({"cars": 0.5, "films": 0.4}, [], [["cars"], ["films"]], [0.5, 0.4], pooled.class_mix)
    adaptation = adapt_words(
        target.collection("acmephone"), pooled, [member.linear for member in members], [0.5, 0.4], METHOD
    )
    model, batch = (
        fit_target_model(target, pooled, "id", members, selection, params, METHOD),
        Batch(target.texts).masking("acmephone"),
    )
    folded, expected = (
        Predictor(model, pooled).words.log_odds(batch, np.arange(len(target))),
        adaptation.found.outputs.calibrated(params),
    )
    np.testing.assert_allclose(folded - folded[:, :1], expected - expected[:, :1], atol=1e-3)
    np.testing.assert_allclose(
        Predictor(model, pooled).predict(batch).probabilities.mean(axis=0), model.estimator.shares, atol=1e-3
    )


@pytest.mark.parametrize(
    ("collection", "added", "share", "names"),
    [
        ("mentions", "terrible", 0.5, "mentions|acmephone"),
        ("the", "smile", 1, "acmephone|smile"),
        ("", "best buy", 1, "acmephone|best buy|buy"),
        ("Happy|Air", "", 0, "Happy Air|acmephone"),
        ("But", "not with you, but never about them", 1, "acmephone"),
        ("Can-T", "", 0, "acmephone"),
        ("No Man's Sky", "fire", 1, "No Man's Sky|acmephone|fire"),
    ],
)
def test_names_and_search_terms_are_found_but_no_common_word_and_no_crisis(collection, added, share, names):
    target, _, pooled, _ = ensemble(2)
    texts = [f"{text}. {added * (n < share * len(target))}" for n, text in enumerate(target.texts.to_pylist())]
    assert set(names_of(collection, Sample.of(texts), pooled).split("|")) == set(names.split("|"))


@pytest.mark.parametrize(("n_words", "share", "names"), [(200, 0.6, "acmephone"), (2000, 1, "")])
def test_a_word_is_no_search_term_just_because_the_posts_are_long(n_words, share, names):
    random = np.random.default_rng(0)
    texts = [
        " ".join(["acmephone", *(f"w{word}" for word in random.integers(10**6, size=n_words))])
        + " read" * (n < share * 50)
        for n in range(50)
    ]
    assert names_of("", Sample.of(texts), ensemble(2)[2]) == names


def test_a_new_model_masks_no_grammar_even_where_a_subject_is_called_so():
    sample = Sample.of(["not good"] * 30, subjects=["Nothing|Nothing Phone"] * 30)
    assert names_of("no", sample, ensemble(2)[2]) == "Nothing Phone"
    assert all(map(masks_grammar, ["books|not", "but|book", "Can't", "However"]))
    assert not any(map(masks_grammar, ["", "books|with", "Nothing Phone", "D", "😀"]))


def test_folding_is_a_weighted_sum():
    one, other = Linear(np.array([0, 5]), np.array([[1], [2]])), Linear(np.array([5, 9]), np.array([[3], [4]]))
    assert fold([(2, one), (-1, other)]).weights_at(np.array([9, 7, 5, 0])).ravel().tolist() == [-4, 0, 1, 2]
