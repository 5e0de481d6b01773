import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from tests.text import reference, reference_2
from tollspark.model.linear import Linear
from tollspark.text.features import FIRST_WORD, keys_of, read, term_names, text_keys, vectorize
from tollspark.text.product import ColumnIndex
from tollspark.text.tokens import tokenize


def as_dict(row):
    assert len(set(row.indices)) == row.nnz
    return dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))


@settings(max_examples=150)
@given(reference.batches)
def test_rows_and_keys_agree_with_the_reference(texts):
    assert text_keys(texts).tolist() == [reference.key(text) for text in texts]
    for text, row in zip(texts, vectorize(texts, 1), strict=True):
        assert as_dict(row) == pytest.approx(reference.features_1(text), rel=1e-4)


@pytest.mark.parametrize("length", [47, 48, 400])
def test_long_posts_agree_with_the_reference(length):
    text = " ".join(f"word{place}" if place % 7 else "not" for place in range(length))
    assert as_dict(vectorize([text], 1)) == pytest.approx(reference.features_1(text), rel=1e-4)
    assert as_dict(vectorize([text], 2)) == pytest.approx(reference_2.features(text), rel=1e-4)


@settings(max_examples=300, deadline=None)
@given(reference_2.batches, st.booleans(), st.booleans())
def test_version_2_agrees_with_the_reference(posts, has_subjects, has_names):
    texts, subjects, names = ([post[field] for post in posts] for field in range(3))
    rows = vectorize(texts, 2, subjects if has_subjects else None, names if has_names else None)
    for (text, subject, name), row in zip(posts, rows, strict=True):
        expected = reference_2.features(text, subject * has_subjects, name * has_names)
        assert as_dict(row) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_version_1_ignores_subjects_and_names():
    texts = ["Best Buy is slow but Smile is great"]
    assert (vectorize(texts, 1, ["Smile"], ["Best Buy"]) != vectorize(texts, 1)).nnz == 0


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="version 4 is unknown"):
        vectorize(["a"], 4)
    with pytest.raises(ValueError, match="2 posts need as many subjects or names, but 1"):
        vectorize(["a", "b"], subjects=["a"])


@pytest.mark.parametrize("shape", [(3,), (4, 3)])
@settings(max_examples=50)
@given(batch=reference_2.batches, version=st.sampled_from([1, 2]))
def test_scoring_text_equals_rows_times_weights(shape, batch, version):
    texts, *given_names = ([post[field] for post in batch] for field in range(3))
    generator, tokens, rows = np.random.default_rng(0), tokenize(texts), vectorize(texts, version, *given_names)
    present = np.unique(rows.indices)
    columns = present[generator.random(len(present)) < 0.7]
    model = Linear(columns, generator.normal(size=(len(columns), *shape)).astype(np.float32))
    posts, keys = np.arange(len(texts))[::-2].copy(), keys_of(tokens)
    expected = np.zeros((len(texts), *shape))
    for post, row in enumerate(rows):
        for column, value in as_dict(row).items():
            expected[post] += value * model.weights[columns == column].sum(axis=0)
    np.testing.assert_allclose(model.log_odds(rows), expected, atol=2e-3)
    expected = expected[posts] if len(shape) == 1 else expected[posts, keys[posts] % 4]
    np.testing.assert_allclose(
        model.apply(read(tokens, version, *given_names), posts, keys[posts]), expected, atol=2e-3
    )


def test_selecting_columns_equals_indexing():
    rows = sparse.random(30, 200, 0.3, "csr", np.float32, 0)
    columns, scales = np.array([0, 1, 31, 32, 63, 64, 95, 199]), np.arange(1, 9)
    selected = ColumnIndex.of(columns, 200).select(rows, scales)
    np.testing.assert_allclose(selected.toarray(), rows.toarray()[:, columns] * scales, rtol=1e-6)


def test_copies_share_a_key():
    keys = text_keys(["Great phone http://a.b @ann", "RT @bob: GREAT  phone https://c.d @cy", "phone great"])
    assert keys[0] == keys[1] != keys[2]


def test_terms_can_be_named():
    columns = vectorize(["not good, ok"]).indices
    names = term_names(["first post", "not good, ok"], columns[columns >= FIRST_WORD])
    assert sorted(names) == sorted(["not", "~good", ",", "ok", "not good", "good ,", ", ok"])


def test_the_stored_format_is_pinned():
    """Saved models and given labels hold these numbers. A change needs a new FEATURE_VERSION."""
    assert sorted(vectorize(["ok, not bad 😀"], 1).indices.tolist()) == [
        0,
        1,
        2,
        4,
        5,
        5265,
        75241,
        83114,
        111593,
        332943,
        389506,
        484591,
        608417,
        852751,
        1091611,
        1135424,
        1157475,
        1560798,
        1743240,
        2188975,
        2580651,
        3003272,
        3819233,
    ]
    assert text_keys(["", "good", "@ann Café :) 😀"]).tolist() == [
        8529007325742898729,
        4314021056200898738,
        4632604161543655140,
    ]
