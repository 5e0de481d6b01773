import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from tests.sample_run import QUICK, SOURCES, TRUTH, copy_of_run, read_csv, tollspark, write_csv
from tests.synthetic import posts
from tollspark.core.errors import InputError
from tollspark.core.settings import Method
from tollspark.model.batch import Batch
from tollspark.pipeline.evaluate import hold_out_groups, split_sources
from tollspark.pipeline.measures import in_domain, vader
from tollspark.store.cache import Cache
from tollspark.store.output import find_run
from tollspark.training.sample import Sample, Sampled
from tollspark.training.targets import Training
from tollspark.training.tasks import TaskScheduler


def test_few_collections_go_alone_and_many_in_folds():
    assert hold_out_groups({"a": 50, "b": 50, "tiny": 3}) == {"a": ["a"], "b": ["b"]}
    sizes = {f"c{number}": 50 for number in range(200)}
    for n_folds, expected in ((None, 5), (8, 8), (999, 200)):
        groups = hold_out_groups(sizes, n_folds=n_folds)
        assert len(groups) == expected
        assert sorted(name for group in groups.values() for name in group) == sorted(sizes)


@pytest.mark.parametrize(("globs", "cause"), [(["*"], "every"), (["x*"], "no source"), (["a*", "a1"], "more than one")])
def test_groups_by_glob(globs, cause):
    sizes = dict.fromkeys(["a1", "a2", "b"], 50)
    assert hold_out_groups(sizes, ["a*"]) == {"a*": ["a1", "a2"]}
    with pytest.raises(InputError, match=cause):
        hold_out_groups(sizes, globs)


def test_neither_held_out_labels_nor_twin_texts_reach_learning(tmp_path):
    cache = Cache(str(tmp_path))
    texts = {"held": ["so good", "so bad"], "other": ["RT @a: SO GOOD", "fine"], "twin": ["so bad", "So good"]}
    sources = {name: Sampled(cache.add_value(Sample.of(own, [1, 0])), 2) for name, own in texts.items()}
    rest, targets = split_sources(Training.of(TaskScheduler(cache, None, None), sources, 2, Method(), None), ["held"])
    assert {name: cache.load(one.ref).texts.to_pylist() for name, one in rest.items()} == {"other": ["fine"]}
    assert targets["held"].sources == rest
    assert len(cache.load(targets["held"].sample.ref).labels) == 0


def test_vader_is_cut_into_the_scale():
    texts = ["horrible awful terrible", "a bit sad", "a table", "ok", "wonderful superb love"]
    assert [vader(texts, n).tolist() for n in (2, 3, 5)] == [[0, 0, 1, 1, 1], [0, 0, 1, 2, 2], [0, 1, 2, 3, 4]]


def test_in_domain_training_learns_but_never_sees_the_post_it_is_tested_on():
    texts, labels = posts(150, "phones")
    noise = np.random.default_rng(0).integers(2, size=150)
    for truth, low, high in ((labels, 0.85, 1), (noise, 0.35, 0.65)):
        sample = Sample.of(texts * 2, np.tile(truth, 2))
        assert low <= np.mean(in_domain(sample, Batch(sample.texts), 2, Method()) == sample.labels) <= high


def test_a_run_against_later_labels_agrees_with_scikit_learn(tmp_path):
    output = copy_of_run(tmp_path / "out")
    result = tollspark("evaluate", "--run", output, "--labels", TRUTH, "--output", tmp_path / "e")
    assert result.code == 0, result.err
    run = find_run(str(output))
    measures, confusion = (pd.read_parquet(tmp_path / f"e/{name}.parquet") for name in ("measures", "confusion"))
    assert set(measures.method) == {"tollspark", "pooled", "vader", "in_domain"}
    assert set(measures.format_version) == {1}
    scores = pd.read_parquet(run.path("scores")).query("status != 'unsupported_language'")
    both = scores.merge(pd.read_csv(TRUTH, dtype=str), on=["collection", "id"], suffixes=("", "_true"))
    shares, scale = pd.read_parquet(run.path("shares")), run.manifest.scale
    for name, own in both.groupby("collection"):
        ours = f"collection == '{name}' and method == 'tollspark'"
        row, estimate = measures.query(ours).iloc[0], shares[shares.collection == name]
        truth = own.label_true.value_counts(normalize=True)[scale].to_numpy()
        assert row.accuracy == pytest.approx(accuracy_score(own.label_true, own.label))
        assert row.macro_f1 == pytest.approx(f1_score(own.label_true, own.label, average="macro"))
        assert row.share_error == pytest.approx(np.abs(np.cumsum(truth - estimate.share)).sum())
        assert row.interval_coverage == np.mean((estimate.low <= truth) & (truth <= estimate.high))
        expected = confusion_matrix(own.label_true, own.label, labels=scale)
        assert confusion.query(ours).n_posts.tolist() == expected.ravel().tolist()


def test_labels_that_name_no_post_are_refused(tmp_path):
    labels = write_csv(tmp_path / "l.csv", [{"id": "1", "label": "positive"}])
    result = tollspark("evaluate", "--run", copy_of_run(tmp_path / "out"), "--labels", labels)
    assert (result.code, "name no post" in result.err) == (2, True)


@pytest.mark.parametrize("arguments", [[], ["--run", "x"], ["--sources", SOURCES, "--folds", 2, "--hold-out", "a"]])
def test_unclear_requests_are_refused(arguments):
    assert tollspark("evaluate", *arguments).code == 2


def test_held_out_labels_are_only_used_for_measuring(tmp_path):
    swap, rows = {"positive": "negative", "negative": "positive"}, read_csv(SOURCES)
    for row in rows:
        row["label"] = swap.get(row["label"], row["label"]) if row["collection"] == "zelvo_phone" else row["label"]
    sources = write_csv(tmp_path / "sources.csv", rows)
    result = tollspark("evaluate", "--sources", sources, "--hold-out", "zelvo*", "--output", tmp_path / "e", *QUICK)
    assert result.code == 0, result.err
    assert sorted(path.stem for path in (tmp_path / "e").iterdir()) == ["confusion", "measures", "shares"]
    cells = pd.read_parquet(tmp_path / "e/confusion.parquet").query("method == 'tollspark'")
    assert cells.n_posts.sum() == 55
    polar = cells.query("label != 'neutral' and true_label != 'neutral'")
    assert polar.query("label != true_label").n_posts.sum() > 3 * polar.query("label == true_label").n_posts.sum()
