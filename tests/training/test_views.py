import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.in_memory import learn_in_memory
from tests.encoder import tiny
from tollspark.core.errors import InputError
from tollspark.core.settings import Method
from tollspark.model.batch import OK, UNSUPPORTED_LANGUAGE, Batch
from tollspark.model.decisions import softmax
from tollspark.model.linear import Linear
from tollspark.model.predictor import Predictor
from tollspark.model.views import SCORERS, apply_head
from tollspark.training.combine import combine_views
from tollspark.training.encoder import Space, fit_dense
from tollspark.training.outside import Exported, on_scale, read_scores, score_table
from tollspark.training.profiles import Selection
from tollspark.training.sample import Answers, Sample

SOURCES = {topic: tiny.posts(150, topic) for topic in tiny.TOPICS[:3]}
TEXTS, LABELS = tiny.posts(500, "phones")
NOISE = np.random.default_rng(0).normal(size=len(TEXTS))


@pytest.fixture(scope="module")
def learn(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("cache"))

    def learn(texts=TEXTS, sources=SOURCES, given=None, **settings):
        labels = given and {"target": given}
        return learn_in_memory(sources, {"target": texts}, 3, Method(**settings), folder, labels, 1)["target"]

    return learn


def predict(predictor, texts=TEXTS, **options):
    found = predictor.predict(Batch(texts), **options)
    return found, np.array(SCORERS)[found.scored_by]


def accuracy(predictor):
    return np.mean(predict(predictor)[0].ranks == LABELS)


def joined(learn, *answers, exported=()):
    words, posts = learn(), Sample.of(TEXTS)
    selection = Selection({}, [], [], [], words.pooled.class_mix)
    model = combine_views(words.model, words.pooled, exported, None, answers, posts, len(posts), selection, Method())
    return Predictor(model, words.pooled)


def table(scores, n_posts=None):
    return score_table("vendor", [(text, "", score) for text, score in zip(TEXTS, scores, strict=True)][:n_posts], 0)


def test_the_dense_fit_matches_scikit_learn():
    generator = np.random.default_rng(0)
    vectors = (generator.normal(size=(300, 8)) @ generator.normal(size=(8, 8)) + 5).astype(np.float32)
    labels, space = (vectors[:, :3] + generator.normal(size=(300, 3))).argmax(axis=1), Space.of(vectors)
    rows = space.rows(vectors)
    head = space.head(fit_dense(rows, np.eye(3)[labels], 0.5, np.zeros((300, 3))))
    expected = LogisticRegression(C=2, fit_intercept=False, tol=1e-8).fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(softmax(apply_head(head, vectors)), expected, atol=0.01)


def test_an_encoder_beats_words_and_is_distilled_into_them(learn, encoder):
    predictor = learn(encoder={"model": encoder})
    assert accuracy(predictor) > accuracy(learn()) + 0.08
    assert set(predict(predictor)[1]) == {"encoder"}
    fresh, labels = tiny.posts(500, "phones", seed=1)
    distilled, plain = (
        np.mean(one.predict(Batch(fresh), words_only=True).ranks == labels) for one in (predictor, learn())
    )
    assert distilled > plain + 0.05


def test_the_budget_goes_to_the_posts_that_words_get_wrong(learn, encoder):
    predictor = learn(encoder={"model": encoder, "target_posts": 200, "budget": 0.25})
    fresh, labels = tiny.posts(800, "phones", seed=1)
    found, scorers = predict(predictor, fresh)
    read, right = scorers == "encoder", learn().predict(Batch(fresh)).ranks == labels
    assert read.mean() == pytest.approx(0.25, abs=0.08)
    assert right[read].mean() < right[~read].mean() - 0.1
    assert np.mean(found.ranks[read] == labels[read]) > right[read].mean() + 0.15
    np.testing.assert_array_equal(found.ranks[~read], predictor.predict(Batch(fresh), words_only=True).ranks[~read])
    np.testing.assert_array_equal(found.probabilities[:7], predict(predictor, fresh[:7])[0].probabilities)


def test_named_languages_are_scored_by_the_encoder_alone(learn, encoder):
    spanish = [f"el vuelo es muy {word} {word} {word} y no hay {word} {word}" for word in tiny.SPANISH]
    predictor = learn(encoder={"model": encoder, "languages": ["es"], "budget": 0})
    found, _ = predict(predictor, spanish)
    assert (found.ranks.tolist(), set(found.status)) == ([0, 1, 2], {OK})
    assert set(predict(learn(encoder={"model": encoder}), spanish)[0].status) == {UNSUPPORTED_LANGUAGE}


def test_given_labels_stand(learn, encoder):
    wrong = (LABELS[:30] + 1) % 3
    given = Answers(posts=Sample.of(TEXTS[:30], wrong), random=np.zeros(30, bool))
    found, scorers = predict(learn(given=given, encoder={"model": encoder, "target_posts": 100}))
    assert (found.ranks[:30].tolist(), set(scorers[:30])) == (wrong.tolist(), {"given"})


@pytest.mark.parametrize("texts", [TEXTS[:1], TEXTS[:5], ["https://example.com"]])
def test_tiny_targets_are_scored(learn, encoder, texts):
    found, _ = predict(learn(texts, encoder={"model": encoder}), texts)
    np.testing.assert_allclose(found.probabilities.sum(axis=1), 1)


def test_a_classifier_joins_in(learn, classifier):
    predictor = learn(outside={"classifiers": classifier})
    assert accuracy(predictor) > accuracy(learn()) + 0.04
    assert set(predict(predictor)[1]) == {"outside"}


def test_a_partial_table_helps_also_where_it_is_silent(learn):
    helped, plain = joined(learn, table(100 * (LABELS + 0.3 * NOISE), 250)), learn()
    found, scorers = predict(helped)
    assert np.mean((found.ranks == LABELS)[:250]) > np.mean((predict(plain)[0].ranks == LABELS)[:250]) + 0.03
    assert (set(scorers[:250]), set(scorers[250:])) == ({"outside"}, {"words"})
    fresh, labels = tiny.posts(3000, "phones", seed=1)
    assert np.mean(predict(helped, fresh)[0].ranks == labels) > np.mean(predict(plain, fresh)[0].ranks == labels) + 0.01


@pytest.mark.parametrize(
    ("scores", "n_posts", "code"),
    [(-LABELS, None, "inverted"), (NOISE, None, "useless"), (0 * NOISE, None, "useless"), (LABELS, 0, "unmatched")],
)
def test_a_bad_member_is_weighted_down_and_reported(learn, scores, n_posts, code):
    predictor = joined(learn, table(scores, n_posts))
    assert f"outside_member_{code}" in predictor.model.warnings
    assert predictor.model.diagnostics["other_members"][0]["final_weight"] == 0
    np.testing.assert_array_equal(predict(predictor)[0].ranks, predict(learn())[0].ranks)


def test_another_team_s_classifier_folds_into_the_word_model(learn):
    theirs = learn(sources={"phones": tiny.posts(300, "phones", seed=2)}).pooled.linear
    predictor = joined(learn, exported=[Exported("team", theirs)])
    assert predictor.model.ensemble is None
    assert accuracy(predictor) > accuracy(learn()) + 0.08
    inverted = joined(learn, exported=[Exported("team", Linear(theirs.columns, theirs.weights[:, ::-1]))])
    assert "outside_member_inverted" in inverted.model.warnings
    binary = Linear(np.zeros(1, np.int32), np.array([[-2, 2]], np.float32))
    np.testing.assert_allclose(on_scale(binary, 5).weights, [[-2, -1, 0, 1, 2]])


def test_score_tables_keep_ids_as_text(tmp_path):
    (tmp_path / "s.csv").write_text("\ufeffid,score,collection\n007,Positive,a\n8,-0.5,\n9,,a\n")
    assert read_scores(str(tmp_path / "s.csv")) == {("a", "007"): 1, ("", "8"): -0.5}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,value\n1,2\n", "needs the columns"),
        (b"id,score\n1,2\n1,3\n", "two scores"),
        (b"id,score\n1,splendid\n", "Record 1"),
        (b"id,score\n1,inf\n", "Record 1"),
        (b"id,score\n", "no score"),
        (b"PAR1 cut short", "Cannot read"),
    ],
)
def test_bad_tables_are_refused(tmp_path, content, cause):
    (tmp_path / "s.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_scores(str(tmp_path / "s.csv"))
