import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC

from benchmarks.papers import tables
from benchmarks.papers import toll_baselines as baselines
from benchmarks.papers.msida_baselines import Thesaurus, svm_log_odds
from benchmarks.papers.protocol import MSIDA_ALONE, paper_method, run_missing, saved_rows
from benchmarks.papers.toll_grid import Domains
from tollspark.core.settings import MemberSettings
from tollspark.learn.pivots import terms_of
from tollspark.training.sample import Collection


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def test_the_papers_configuration_is_literal_and_serves_msida_alone():
    method = paper_method()
    assert (method.toll.class_sizes, method.toll.band) == ("equal", 0.4)
    assert not (method.members.pooled or method.transfer.validate_on_sources or method.transfer.class_mix)
    assert not paper_method(*MSIDA_ALONE).toll.enabled


def test_the_ordinal_svm_with_two_classes_is_a_plain_svm(generator):
    rows = generator.normal(size=(200, 5))
    ranks = (rows[:, 0] + generator.normal(size=200) > 0.5).astype(int)
    plain = LinearSVC(C=baselines.SVM_COST).fit(rows, ranks)
    assert baselines.OrdinalSVM(rows, ranks, 2).direction == pytest.approx(plain.coef_[0], abs=0.01)


def test_the_ordinal_svm_finds_uneven_thresholds(generator):
    rows = generator.normal(size=(800, 3))
    ranks = np.digitize(rows @ [1, -1, 0], [-1.5, 0, 0.6])
    svm = baselines.OrdinalSVM(rows[:400], ranks[:400], 4)
    assert np.mean(svm.predict(rows[400:]) == ranks[400:]) > 0.95


def test_recutting_makes_equal_classes_in_order():
    assert baselines.equal_classes(np.array([9, 1, 5, 3, 7, 2.0]), 3).tolist() == [2, 0, 1, 1, 2, 0]


def test_the_dense_equivalent_keeps_inner_products():
    rows = sparse.random(20, 500, 0.05, "csr", random_state=0)
    dense = baselines.dense_equivalent(rows)
    assert dense @ dense.T == pytest.approx((rows @ rows.T).toarray(), abs=1e-4)


def test_lg_mmc_finds_two_clusters_of_unequal_size(generator):
    truth = (np.arange(100) < 35).astype(int)
    points = 0.1 * generator.normal(size=(100, 10)) + np.eye(10)[truth]
    found = baselines.lg_mmc(sparse.csr_matrix(points), band=0.4, cost=2)
    assert np.mean(found == truth) in (0, 1)


def test_kmm_moves_the_sources_mean_to_the_targets(generator):
    pytest.importorskip("skada")
    source, target = generator.normal(size=(150, 2)), generator.normal(0.8, 1, size=(100, 2))
    both = np.column_stack([np.vstack([source, target]), np.ones(250)])
    weights = baselines.kmm_weights(both, 150)
    assert np.average(source, axis=0, weights=weights) == pytest.approx(target.mean(axis=0), abs=0.1)


def test_transfer_components_keep_the_classes_apart(generator):
    pytest.importorskip("skada")
    ranks = np.arange(160) % 2
    both = 0.05 * generator.normal(size=(160, 80)) + np.outer(ranks - 0.5, np.eye(80)[0])
    both[80:, 1] += 0.5
    projected = baselines.transfer_components(both, 80)
    svm = baselines.OrdinalSVM(projected[:80], ranks[:80], 2)
    assert np.mean(svm.predict(projected[80:]) == ranks[80:]) > 0.95


def test_the_thesaurus_links_a_target_word_to_the_source_word_of_its_sentiment():
    source = Collection.of(["good gripping"] * 20 + ["bad tedious"] * 20, [1] * 20 + [0] * 20)
    target = Collection.of(["good sturdy"] * 20 + ["bad flimsy"] * 20)
    thesaurus = Thesaurus([source], target, 2, n_added=4)
    gripping, tedious = (terms_of(Collection.of([word]).rows).indices[0] for word in ("gripping", "tedious"))
    post = Collection.of(["sturdy"])
    sturdy = np.searchsorted(thesaurus.columns, terms_of(post.rows).indices[0])
    related = dict(zip(thesaurus.columns, thesaurus.relatedness[sturdy], strict=True))
    assert related[gripping] > related[tedious] == 0
    assert (thesaurus.expand(post).rows - post.rows).sum() == pytest.approx(1 + 1 / 2 + 1 / 3 + 1 / 4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_both_kernels_learn_the_classes(generator, n_classes):
    ranks = np.arange(120) % n_classes
    texts = [f"{('alpha', 'beta', 'gamma')[rank]} " + " ".join(generator.choice(list("pqrst"), 2)) for rank in ranks]
    source, target = Collection.of(texts[:60], ranks[:60]), Collection.of(texts[60:])
    outputs = svm_log_odds(source, target, target.rows, n_classes, MemberSettings())
    assert {kernel: log_odds.argmax(axis=1).tolist() for kernel, log_odds in outputs.items()} == {
        "linear": ranks[60:].tolist(),
        "RBF": ranks[60:].tolist(),
    }


def test_a_draw_has_the_asked_class_ratio(generator):
    posts = pd.DataFrame({"collection": ["a"] * 400 + ["b"] * 400, "label": [1, 2, 4, 5] * 200})
    drawn = Domains("stars", posts).draw("b", 100, 0.3, generator)
    assert len(set(drawn)) == 100 and drawn.min() >= 400
    assert posts["label"][drawn].value_counts().to_dict() == {1: 35, 2: 35, 4: 15, 5: 15}


def test_a_saved_unit_is_not_computed_again(tmp_path):
    run_missing([("one / first", lambda: [{"value": 1}])], tmp_path)
    run_missing([("one / first", lambda: [{"value": 9}]), ("two", lambda: [{"value": 2}])], tmp_path)
    assert saved_rows(tmp_path)["value"].tolist() == [1, 2]


def test_the_comparison_gives_each_methods_distance_from_msida():
    place = {"corpus": "reviews", "target": "t", "truth": "01" * 50}
    answers = {"MSIDA": "01" * 40 + "10" * 10, "Twin": "01" * 40 + "10" * 10, "Perfect": "01" * 50}
    rows = pd.DataFrame([place | {"method": method, "predicted": labels} for method, labels in answers.items()])
    table = tables.msida_comparison(rows).set_index("Method")
    assert table["Reviews"].tolist() == [0.8, 0.8, 1.0]
    assert table.loc["Twin", "Reviews: points above MSIDA"] == "+0.0 (+0.0 to +0.0)"
    assert table.loc["Perfect", "Reviews: points above MSIDA"].startswith("+20.0 (+1")
