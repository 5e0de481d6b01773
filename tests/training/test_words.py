import numpy as np
import pytest

from benchmarks.in_memory import learn_in_memory
from tests import synthetic
from tollspark.core.settings import Method
from tollspark.learn import toll
from tollspark.model.batch import NO_KNOWN_WORDS, UNSUPPORTED_LANGUAGE, Batch
from tollspark.model.shares import Tally
from tollspark.model.views import GIVEN
from tollspark.training.sample import Answers, Sample
from tollspark.training.warm_up import warm_up

THIRDS = (1 / 3,) * 3
TEXTS, LABELS = synthetic.posts(300, "phones", THIRDS)
SPANISH = [f"el vuelo {number} es muy malo y no hay nada que hacer" for number in range(40)]


def sources_of(n_posts=200, shares=THIRDS, topics=("cars", "films", "games")):
    return {topic: synthetic.posts(n_posts, topic, shares) for topic in topics}


SOURCES = sources_of()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def score(folder, texts=TEXTS, sources=SOURCES, n_classes=3, others=(), given=None, **settings):
    targets, labels = {**dict(others), "target": texts}, given and {"target": given}
    predictor = learn_in_memory(sources, targets, n_classes, Method(**settings), str(folder), labels, 1)["target"]
    model, prediction = predictor.model, predictor.predict(Batch(texts))
    np.testing.assert_allclose(prediction.probabilities.sum(axis=1), np.ones(len(texts)))
    assert model.estimator.shares.sum() == pytest.approx(1)
    return model, prediction


def shares_of(model, prediction):
    weights, n_classes = np.ones(len(prediction.ranks)), len(model.label_offsets)
    return model.estimator.estimate(Tally.of(prediction.ranks, prediction.scored_by == GIVEN, weights, n_classes))


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_it_beats_the_pooled_classifier_on_a_planted_shift(cache, n_classes):
    shares = np.full(n_classes, 1 / n_classes)
    (texts, labels), sources = synthetic.posts(400, "phones", shares), sources_of(300, shares)
    model, adapted = score(cache, texts, sources, n_classes)
    _, plain = score(cache, texts, sources, n_classes, transfer={"adapt": False})
    assert np.mean(adapted.ranks == labels) > np.mean(plain.ranks == labels) + 0.05
    assert model.params.n_held_out == 3
    np.testing.assert_allclose(model.estimator.shares, np.bincount(labels) / 400, atol=0.08)


def test_the_warm_up_reaches_the_solver(monkeypatch):
    calls, solve = [], toll.solve_kernels
    monkeypatch.setattr(toll, "solve_kernels", lambda *arguments: calls.append(1) or solve(*arguments))
    warm_up()
    assert calls


def test_a_large_sibling_source_narrows_the_intervals_which_still_hold_the_truth(cache):
    sibling = {"more phones": synthetic.posts(1000, "phones", (0.6, 0.2, 0.2), seed=7)}
    (alone, _), (near, prediction) = score(cache), score(cache, sources=SOURCES | sibling)
    assert near.params.share_error < alone.params.share_error
    _, low, high = shares_of(near, prediction)
    assert np.all((low < np.bincount(LABELS) / len(LABELS)) & (np.bincount(LABELS) / len(LABELS) < high))


@pytest.mark.parametrize(
    "settings",
    [
        *({"members": {"representation": name}} for name in ("sfa", "mvpca", "common", "none")),
        {"selection": {"n_sources": 0}},
        {"toll": {"enabled": False}, "labels": {"decision": "most_probable"}},
        {"msida": {"enabled": False}},
        {
            "members": {"pooled": False, "combinations": True},
            "toll": {"class_sizes": "equal", "band": 0.4, "influence": 1},
            "msida": {"per_class": False, "residual": False, "folds": 1, "max_rounds": 30},
        },
    ],
    ids=str,
)
def test_other_settings_learn_too(cache, settings):
    _, prediction = score(cache, transfer={"validate_on_sources": False}, **settings)
    _, default = score(cache, transfer={"validate_on_sources": False})
    assert np.mean(prediction.ranks == LABELS) > 0.55
    assert np.abs(prediction.probabilities - default.probabilities).max() > 1e-3 or any(
        prediction.ranks != default.ranks
    )


def test_ordinal_members_rank_the_posts(cache):
    """Their thresholds suit the sources, so only the order carries over to a target with weaker evidence."""
    _, prediction = score(cache, transfer={"validate_on_sources": False}, members={"classifier": "ordinal"})
    assert np.corrcoef(prediction.score, LABELS)[0, 1] > 0.65


def test_sources_that_each_lack_a_class(cache):
    sources = {f"topic{k}": synthetic.posts(200, f"topic{k}", (1 - np.eye(3)[k]) / 2) for k in range(3)}
    assert np.mean(score(cache, sources=sources)[1].ranks == LABELS) > 0.6


def test_a_class_that_no_source_has_is_not_predicted(cache):
    texts, _ = synthetic.posts(200, "phones", (0.5, 0, 0.5))
    model, prediction = score(cache, texts, sources_of(shares=(0.5, 0, 0.5)))
    assert np.mean(prediction.ranks == 1) < 0.02
    assert model.estimator.shares[1] < 0.02


def test_thirty_posts_in_each(cache):
    assert np.mean(score(cache, TEXTS[:30], sources_of(30))[1].ranks == LABELS[:30]) > 0.5


def test_one_source_is_not_validated(cache):
    model, prediction = score(cache, sources={"cars": SOURCES["cars"]})
    assert "not_validated" in model.warnings
    assert np.mean(prediction.ranks == LABELS) > 0.65


@pytest.mark.slow
def test_two_hundred_sources(cache):
    texts, labels = synthetic.posts(4000, "cars", THIRDS)
    sources = {f"part{part}": (texts[part::200], labels[part::200]) for part in range(200)}
    model, prediction = score(cache, sources=sources, selection={"merge_below": 100})
    assert len(model.diagnostics["selection"]["similarities"]) == 200
    assert np.mean(prediction.ranks == LABELS) > 0.6


def test_a_target_of_one_post(cache):
    assert score(cache, [" ".join(synthetic.vocabulary(5, "shared", 2))])[1].ranks.tolist() == [2]


@pytest.mark.parametrize(
    "texts",
    [[f"https://t.co/{n}" for n in range(40)], ["https://t.co/x @ann " * n for n in range(40)], [""] * 40],
    ids=["one link", "many links", "empty"],
)
def test_a_target_without_words(cache, texts):
    model, prediction = score(cache, texts)
    assert set(prediction.status) == {NO_KNOWN_WORDS}
    assert "mostly_unknown_words" in model.warnings


def test_a_target_in_another_language(cache):
    assert set(score(cache, SPANISH)[1].status) == {UNSUPPORTED_LANGUAGE}


def test_posts_in_another_language_stay_out_of_the_shares(cache):
    (mixed, _), (plain, _) = score(cache, TEXTS + SPANISH), score(cache)
    np.testing.assert_allclose(mixed.estimator.shares, plain.estimator.shares, atol=0.02)


def test_wordless_posts_do_not_sway_the_shares(cache):
    """They say nothing of the target's class mix."""
    blanks = [synthetic.word("unknown", number) for number in range(300)]
    np.testing.assert_allclose(
        score(cache, TEXTS + blanks)[0].estimator.shares, score(cache)[0].estimator.shares, atol=0.1
    )


def test_adding_a_target_changes_no_other(cache, tmp_path):
    _, together = score(tmp_path, others={"another": synthetic.posts(100, "banks", THIRDS)[0]})
    np.testing.assert_array_equal(together.probabilities, score(cache)[1].probabilities)


def test_the_order_of_rows_and_sources_changes_nothing(cache, tmp_path):
    reversed_sources = {name: (texts[::-1], labels[::-1]) for name, (texts, labels) in reversed(SOURCES.items())}
    _, backwards = score(tmp_path, TEXTS[::-1], reversed_sources)
    np.testing.assert_array_equal(backwards.probabilities[::-1], score(cache)[1].probabilities)


def test_damaged_cache_files_are_rebuilt(tmp_path):
    _, first = score(tmp_path)
    files = {path: path.read_bytes() for path in sorted(tmp_path.rglob("*.npz"))}
    for number, (path, content) in enumerate(files.items()):
        middle = len(content) // 2
        path.write_bytes(content[:middle] + (b"damage" + content[middle + 6 :]) * (number % 2))
    np.testing.assert_array_equal(score(tmp_path)[1].probabilities, first.probabilities)
    assert len(files) > 10


@pytest.mark.parametrize("n_given", [0, 1, 60])
def test_given_labels_are_kept(cache, n_given):
    labels = LABELS[:n_given].copy()
    labels[:3] = (labels[:3] + 1) % 3
    _, prediction = score(cache, given=Answers(posts=Sample.of(TEXTS[:n_given], labels), random=np.ones(n_given, bool)))
    np.testing.assert_array_equal(prediction.ranks[:n_given], labels)
    np.testing.assert_array_equal(prediction.scored_by == GIVEN, np.arange(300) < n_given)
    assert np.mean(prediction.ranks[n_given:] == LABELS[n_given:]) > 0.7


def test_random_labels_narrow_the_shares(cache):
    model, found = score(cache, given=Answers(posts=Sample.of(TEXTS[:100], LABELS[:100]), random=np.ones(100, bool)))
    assert np.all(model.estimator.error < score(cache)[0].estimator.error / 2)
    np.testing.assert_allclose(shares_of(model, found).value, np.bincount(LABELS) / 300, atol=0.05)


def test_labels_that_are_all_complaints_do_not_tilt_the_shares(cache):
    complaints = [TEXTS[post] for post in np.flatnonzero(LABELS == 0)[:50]]
    given = Answers(posts=Sample.of(complaints, np.zeros(50, int)), random=np.zeros(50, bool))
    assert shares_of(*score(cache, given=given)).value[0] == pytest.approx(np.mean(LABELS == 0), abs=0.05)


@pytest.mark.parametrize("n_given", [60, 290, 300])
def test_stated_shares_are_those_of_all_the_posts_whichever_are_labelled(cache, n_given):
    true, posts = np.bincount(LABELS) / 300, Sample.of(TEXTS[:n_given], LABELS[:n_given])
    found = shares_of(*score(cache, given=Answers(posts=posts, random=np.zeros(n_given, bool), shares=true)))
    np.testing.assert_allclose(found.value, true, atol=0.01)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_labels_are_cut_at_stated_shares(cache, n_classes):
    even, shares = np.full(n_classes, 1 / n_classes), 3.0 ** np.arange(n_classes) / np.sum(3.0 ** np.arange(n_classes))
    (texts, labels), sources = synthetic.posts(400, "phones", shares, own=0.3), sources_of(300, even)
    true = np.bincount(labels, minlength=n_classes) / 400
    stated = Answers(posts=Sample.of([]), random=np.zeros(0, bool), shares=true)
    (_, free), (model, cut) = (score(cache, texts, sources, n_classes, given=one) for one in (None, stated))
    np.testing.assert_allclose(np.bincount(cut.ranks, minlength=n_classes) / 400, true, atol=0.01)
    np.testing.assert_allclose(model.estimator.shares, true)
    assert np.mean(cut.ranks == labels) > np.mean(free.ranks == labels) - 0.02


@pytest.mark.parametrize(("n_labels", "pinned"), [(50, False), (120, True)])
def test_only_many_random_labels_pin_the_shares(cache, n_labels, pinned):
    posts = Sample.of(TEXTS[:n_labels], LABELS[:n_labels])
    assert (
        score(cache, given=Answers(posts=posts, random=np.ones(n_labels, bool)))[0].pinned_shares is not None
    ) == pinned
    assert score(cache, given=Answers(posts=posts, random=np.zeros(n_labels, bool)))[0].pinned_shares is None


def test_a_source_with_random_labels_changes_nothing(cache):
    texts, labels = synthetic.posts(600, "phones", THIRDS, seed=9)
    _, spoiled = score(cache, sources=SOURCES | {"shuffled": (texts, np.random.default_rng(0).permutation(labels))})
    np.testing.assert_array_equal(spoiled.probabilities, score(cache)[1].probabilities)


def test_labels_from_calm_days_do_not_pin_a_model_that_is_fitted_in_a_crisis(cache):
    calm, (texts, labels) = (
        synthetic.posts(100, "phones", (0.1, 0.5, 0.4), 5),
        synthetic.posts(300, "phones", (0.9, 0.05, 0.05)),
    )
    model, _ = score(cache, texts, given=Answers(posts=Sample.of(*calm), random=np.ones(100, bool)))
    assert model.estimator.shares[0] == pytest.approx(np.mean(labels == 0), abs=0.12)
